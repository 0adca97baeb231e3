//! A policy's groups as places to buy from: each one's shape, its price, and how much it can launch.

use std::sync::Arc;

use tidewright_nomad::{Cluster, Node, Resources};

use super::{
    estimate::{Likeness, Usable, estimate},
    order::{launchable, returnable},
    snapshot::Snapshot,
};
use crate::{
    fit::{Basis, Fleet, Shape, Source, Sourcing},
    learned::Learned,
    lineup::GroupChoice,
    mark::Mark,
    member::{Counted, Standing},
};

pub fn sourcing(groups: &[Snapshot], choice: GroupChoice, cluster: &Cluster) -> Sourcing {
    let mut sources: Vec<Source> = groups.iter().map(|group| source(*group, groups, cluster)).collect();
    let by_price = choice == GroupChoice::Cheapest && sources.iter().all(|source| source.price.is_some());
    if by_price {
        sources.sort_by(|a, b| a.price.unwrap_or_default().total_cmp(&b.price.unwrap_or_default()));
    }
    Sourcing { sources, by_price }
}

fn source(group: Snapshot, all: &[Snapshot], cluster: &Cluster) -> Source {
    let Snapshot { census, settings, .. } = group;
    let serving = census.members.iter().filter(|member| member.standing == Standing::Serving);
    let newest_create_index = serving.filter_map(|member| Some(member.node.as_ref()?.create_index)).max().unwrap_or(0);
    let starting = census.number(Counted::Starting);
    let duds = census.members.iter().filter(|member| member.is_a_dud()).count() as u32;
    let Shapes { shapes, basis } = shapes(group, all, cluster);
    Source {
        name: settings.group.clone(),
        edition: format!("{:?}", (&settings.group, &census.present, &census.blueprint, &census.hints.shape)),
        shapes,
        basis,
        price: census.price(),
        fleet: Fleet { serving: census.number(Counted::Serving) as usize, newest_create_index },
        starting,
        // With no other group to turn to, nothing is ordered twice, and it is for `Scale` to say why it declines.
        coming: if settings.is_one_of_several { starting.saturating_sub(duds) } else { starting },
        headroom: if settings.is_one_of_several {
            returnable(group).len() as u32 + launchable(group)
        } else {
            u32::MAX
        },
    }
}

struct Shapes {
    shapes: Arc<[Shape]>,
    basis: Basis,
}

fn valid<'a>(group: &Snapshot<'a>) -> Option<&'a Learned> {
    group.memory.learned.as_ref().filter(|learned| learned.still_holds(group.census))
}

fn shapes(group: Snapshot, all: &[Snapshot], cluster: &Cluster) -> Shapes {
    let Snapshot { census, settings, memory, .. } = group;
    let usable = usable(all);
    if let Some(learned) = valid(&group) {
        // A look-up is cheaper than a node on trial, so it comes first.
        let basis = match (learned.is_live, learned.is_confirmed(census) || !census.is_looked_up) {
            (true, _) => Basis::Nodes,
            (false, true) => Basis::Remembered,
            (false, false) => Basis::Unconfirmed,
        };
        return Shapes { shapes: smallest_first(learned, group, usable), basis };
    }

    let was_retired = |node: &&Node| Mark::on(node).is_some_and(|mark| mark.group == census.group.id);
    let retired = Shape::all_of(settings.pool.nodes(cluster).filter(was_retired), cluster);
    let own = memory.learned.as_ref().and_then(|learned| learned.shapes.first()).or(retired.first());
    let others = all.iter().find_map(|other| other.memory.learned.as_ref()?.shapes.first());
    let likeness = own.or(others).map(|shape| Likeness { shape, is_own: own.is_some() });
    let estimate = |usable| estimate(census, usable, likeness, &settings.pool, cluster);
    let is_tagged = census.hints.shape.cpu.is_some() && census.hints.shape.memory.is_some();
    match estimate(usable) {
        Some(shape) if is_tagged => Shapes { shapes: [shape].into(), basis: Basis::Tags },
        // Work that would fit only if the node had the whole machine is worth a trial.
        Some(shape) => {
            Shapes { shapes: [shape].into_iter().chain(estimate(Usable::ALL)).collect(), basis: Basis::MachineType }
        }
        None if memory.learned.is_none() && !retired.is_empty() => {
            Shapes { shapes: retired.into(), basis: Basis::Unconfirmed }
        }
        None => Shapes { shapes: [].into(), basis: Basis::Unknown },
    }
}

fn usable(all: &[Snapshot]) -> Usable {
    Usable::seen(all.iter().filter_map(|group| {
        let machine = group.census.offer.machine_type.as_ref()?;
        let learned = valid(group).filter(|learned| learned.machine_types.iter().eq([&machine.name]))?;
        Some((machine, learned.shapes.first()?.node.capacity))
    }))
}

/// A group of several machine types counts as its smallest.
fn smallest_first(learned: &Learned, Snapshot { census, .. }: Snapshot, usable: Usable) -> Arc<[Shape]> {
    let is_mixed = census.blueprint.machine_types.len() > 1;
    let Some(mut smallest) = learned.shapes.first().filter(|_| is_mixed).cloned() else {
        return learned.shapes.clone();
    };
    let has = &mut smallest.node.capacity;
    learned.shapes.iter().for_each(|shape| *has = has.zip(shape.node.capacity, u64::min));
    if let Some(unseen) =
        census.offer.machine_type.as_ref().filter(|machine| !learned.machine_types.contains(&machine.name))
    {
        let of_the_type =
            Resources { cpu: usable.cpu_of(unseen), memory: usable.memory_of(unseen), cores: unseen.cores, ..*has };
        *has = has.zip(of_the_type, u64::min);
    }
    [smallest].into_iter().chain(learned.shapes.iter().cloned()).collect()
}
