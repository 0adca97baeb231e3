//! Whether nodes can be emptied without leaving a service unplaced.
//!
//! That *some* arrangement fits is not enough: Nomad places one allocation at a time, in no set order, on nodes of its
//! own choosing, and never repacks. So each group must be sure of a place however all the others have landed.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use tidewright_nomad::{Cluster, GroupId, Node, NodeStatus, Resources};

use super::{
    ask::{Ask, Obstacle, blocked_groups},
    room::{Room, size},
};
use crate::Pool;

/// Roughly, the nodes and groups that one check may look at. It then refuses, and a later evaluation takes more.
const EFFORT: usize = 1_500_000;

/// The allocations of one group that need a place.
#[derive(Clone, Default)]
struct Moving<'a> {
    count: u64,
    size: Resources,
    /// Where they are now. Blocked ones are nowhere.
    from: Vec<&'a Node>,
    /// Whether the nodes that we remove bear on it. If not, it only competes for room.
    ours: bool,
}

pub struct DrainCheck<'a> {
    cluster: &'a Cluster,
    staying: Vec<Room<'a>>,
    asks: BTreeMap<&'a GroupId, Ask<'a>>,
    moving: BTreeMap<&'a GroupId, Moving<'a>>,
    mhz_per_core: u64,
    effort: usize,
}

impl<'a> DrainCheck<'a> {
    /// Runs `check` on the pool's serving nodes. Work that is blocked, or on a draining or `doomed` node, is already on
    /// the move.
    pub fn with<T>(
        pool: &Pool,
        cluster: &Cluster,
        doomed: &BTreeSet<String>,
        check: impl FnOnce(DrainCheck) -> T,
    ) -> T {
        let blocked = blocked_groups(cluster);
        // A stopping allocation keeps its room until it has ended.
        let staying = pool.nodes(cluster).filter(|node| node.is_serving() && !doomed.contains(&node.id));
        let staying = Room::of(staying, cluster, |_| true);
        let mhz_per_core = staying.iter().map(|room| room.node.mhz_per_core).max().unwrap_or(0);
        let mut this =
            DrainCheck { cluster, staying, asks: BTreeMap::new(), moving: BTreeMap::new(), mhz_per_core, effort: 0 };
        for (id, count) in &blocked {
            this.add(id, u64::from(*count), Resources::default(), None);
        }
        let is_emptying =
            |node: &&Node| (node.draining || doomed.contains(&node.id)) && node.status == NodeStatus::Ready;
        for node in pool.nodes(cluster).filter(is_emptying) {
            for alloc in cluster.allocs_on(&node.id).filter(|alloc| alloc.must_move()) {
                this.add(&alloc.group, 1, alloc.resources, Some(node));
            }
        }
        this.moving
            .retain(|id, _| this.asks.get(id).is_none_or(|ask| this.staying.iter().any(|room| might_fit(ask, room))));
        check(this)
    }

    /// Adds the node to those that go, if that is safe. Otherwise it says why not, and nothing changes.
    pub fn remove(&mut self, node: &str) -> Result<(), String> {
        let index = self.staying.iter().position(|room| room.node.id == node).ok_or("it is not serving")?;
        let (room, before) = (self.staying.swap_remove(index), self.moving.clone());
        // It bears on what could have moved there, and on all that its own services compete with.
        let competes = self.cluster.allocs_on(node).any(|alloc| alloc.must_move());
        for (id, moving) in &mut self.moving {
            moving.ours |= competes || self.asks.get(id).is_some_and(|ask| might_fit(ask, &room));
        }
        for alloc in self.cluster.allocs_on(node).filter(|alloc| alloc.must_move()) {
            self.add(&alloc.group, 1, alloc.resources, Some(room.node)).ours = true;
        }
        let ours: Vec<_> = self.moving.iter().filter(|(_, moving)| moving.ours).map(|(id, _)| *id).collect();
        let verdict = ours.into_iter().try_for_each(|id| self.sure_of_a_place(id).map_err(|why| format!("{id} {why}")));
        if verdict.is_err() {
            self.moving = before;
            self.staying.push(room);
        }
        verdict
    }

    pub fn is_exhausted(&self) -> bool {
        self.effort > EFFORT
    }

    fn add(&mut self, id: &'a GroupId, count: u64, has: Resources, from: Option<&'a Node>) -> &mut Moving<'a> {
        if !self.asks.contains_key(id) {
            self.asks.extend(Ask::new(id, self.cluster).map(|ask| (id, ask)));
        }
        let asked = self.asks.get(id).map(|ask| size(ask.group, self.mhz_per_core)).unwrap_or_default();
        let moving = self.moving.entry(id).or_default();
        moving.count += count;
        moving.size = moving.size.max(has).max(asked);
        moving.from.extend(from);
        moving
    }

    fn sure_of_a_place(&mut self, id: &'a GroupId) -> Result<(), String> {
        self.effort += self.moving.len() * 8;
        if self.is_exhausted() {
            return Err("is more than one evaluation can check".into());
        }
        let mut ask = self.asks.remove(id).ok_or("has a job that cannot be read")?;
        // Its own place is freed as it moves. Its siblings may not have moved yet.
        let alone =
            self.moving.iter().filter(|(other, _)| other.job == id.job).map(|(_, moving)| moving.count).sum::<u64>()
                == 1;
        let freed = self.moving.get(id).and_then(|moving| moving.from.first().copied()).filter(|_| alone);
        freed.into_iter().for_each(|node| ask.tally(id, node, -1));
        let (verdict, looked_at) = self.contest(&ask);
        freed.into_iter().for_each(|node| ask.tally(id, node, 1));
        self.effort += looked_at;
        self.asks.insert(id, ask);
        verdict
    }

    /// The verdict for the last allocation of `ask` to be placed, and the number of rooms that it took.
    fn contest(&self, ask: &Ask<'a>) -> (Result<(), String>, usize) {
        let size = self.moving.get(ask.id).map(|moving| moving.size).unwrap_or_default();
        let rivals = Rivals::of(ask, &self.moving, &self.asks);
        let mut properties = ask.spreads.iter().filter(|spread| !spread.is_by_host());
        let property = properties.next().filter(|_| rivals.spoilers > 0);
        if property.is_some() && properties.next().is_some() {
            return (Err("has several distinct_property constraints, which cannot be judged together".into()), 0);
        }

        let (mut spare, mut values, mut obstacle) = (Vec::new(), HashSet::new(), None);
        let (mut unfillable, mut needed) = (0, 0);
        for (index, room) in self.staying.iter().enumerate() {
            match ask.fits(room) {
                Err(found @ Obstacle::Unjudged(..)) => obstacle = Some(found),
                Err(found) => obstacle = obstacle.or(Some(found)),
                // One sibling can use up a property's value, so each value is worth one room.
                Ok(())
                    if room.free.covers(size)
                        && property.is_none_or(|spread| values.insert(spread.value(room.node))) =>
                {
                    let left = room.free.less(size);
                    match rivals.needed_to_fill(left) {
                        None => unfillable += 1,
                        Some(count) => needed += count,
                    }
                    if unfillable > rivals.spoilers || (rivals.spoilers == 0 && needed > rivals.count) {
                        return (Ok(()), index);
                    }
                    spare.push(left);
                }
                Ok(()) => {}
            }
        }
        let verdict = match obstacle {
            _ if rivals.cannot_fill(&spare) => Ok(()),
            _ if !spare.is_empty() => Err("might find the nodes that stay filled by the other work that moves".into()),
            Some(obstacle) => Err(format!("would not fit on the nodes that stay: {obstacle}")),
            None => Err("would have no node to move to".into()),
        };
        (verdict, self.staying.len() + spare.len() * 4)
    }
}

fn might_fit<'a>(ask: &Ask<'a>, room: &Room<'a>) -> bool {
    room.free.covers(ask.group.ask) && matches!(ask.fits(room), Ok(()) | Err(Obstacle::Unjudged(..)))
}

/// Everything else that moves, seen as an opponent who tries to leave no room for one allocation.
struct Rivals {
    /// Those that can each spoil a whole node: by a port, a device or a `distinct_*` constraint.
    spoilers: u64,
    /// The rest, which only take room.
    count: u64,
    sizes: Vec<(Resources, u64)>,
    /// For each resource, largest first: a size, and the number and sum of all that come before it.
    largest_first: [Vec<(u64, u64, u64)>; 4],
    total: Resources,
}

impl Rivals {
    fn of<'a>(ask: &Ask<'a>, moving: &BTreeMap<&GroupId, Moving>, asks: &BTreeMap<&GroupId, Ask<'a>>) -> Self {
        let (mut spoilers, mut sizes) = (0, Vec::new());
        for (id, other) in moving {
            let (count, theirs) =
                if *id == ask.id { (other.count - 1, Some(ask)) } else { (other.count, asks.get(id)) };
            let ours = ask.group;
            let clashes = theirs.is_none_or(|Ask { group: theirs, .. }| {
                theirs.static_ports.iter().any(|port| ours.static_ports.contains(port))
                    || !(theirs.devices.is_empty() || ours.devices.is_empty())
            });
            if clashes || ask.spreads.iter().any(|spread| spread.covers(ask.id, id)) {
                spoilers += count;
            } else if count > 0 {
                sizes.push((other.size, count));
            }
        }
        let largest_first = [0, 1, 2, 3].map(|part| {
            sizes.sort_unstable_by_key(|(size, _)| std::cmp::Reverse(size.parts()[part]));
            let running = |(number, sum): &mut (u64, u64), (size, count): &(Resources, u64)| {
                let entry = (size.parts()[part], *number, *sum);
                (*number, *sum) = (*number + count, sum.saturating_add(entry.0.saturating_mul(*count)));
                Some(entry)
            };
            sizes.iter().scan((0, 0), running).collect()
        });
        let (count, total) =
            (sizes.iter().map(|(_, count)| count).sum(), sizes.iter().map(|(size, count)| size.times(*count)).sum());
        Self { spoilers, count, sizes, largest_first, total }
    }

    /// The fewest rivals that take more than `spare` of something. None if all of them together do not.
    fn needed_to_fill(&self, spare: Resources) -> Option<u64> {
        let fillable = (0..4).filter(|part| self.total.parts()[*part] > spare.parts()[*part]);
        let needed = |part: usize| {
            let (steps, spare) = (&self.largest_first[part], spare.parts()[part]);
            let (size, number, sum) = *steps.get(steps.partition_point(|(_, _, sum)| *sum <= spare).checked_sub(1)?)?;
            Some(number + (spare - sum).checked_div(size)? + 1)
        };
        fillable.filter_map(needed).min()
    }

    /// Whether one of these rooms must stay open, going by the rivals' number or by their bulk. The spoilers are taken
    /// to spoil the best ones.
    fn cannot_fill(&self, spare: &[Resources]) -> bool {
        let kept = spare.len().saturating_sub(self.spoilers as usize);
        let sum_of_worst = |mut costs: Vec<f64>| {
            costs.sort_by(f64::total_cmp);
            costs.iter().take(kept).sum::<f64>()
        };
        let by_number = sum_of_worst(
            spare.iter().map(|room| self.needed_to_fill(*room).map_or(f64::INFINITY, |count| count as f64)).collect(),
        );

        // Bulk is measured in shares of all the spare room, over the resources that can run out somewhere.
        let (all, total) = (spare.iter().copied().sum::<Resources>().parts(), self.total.parts());
        let scarce: Vec<usize> =
            (0..4).filter(|part| spare.iter().any(|room| room.parts()[*part] < total[*part])).collect();
        let shares =
            |amount: Resources| scarce.iter().map(move |part| amount.parts()[*part] as f64 / all[*part].max(1) as f64);
        let bulk: f64 = self.sizes.iter().map(|(size, count)| shares(*size).fold(0.0, f64::max) * *count as f64).sum();
        let by_bulk = sum_of_worst(spare.iter().map(|room| shares(*room).fold(f64::INFINITY, f64::min)).collect());

        kept > 0 && (by_number > self.count as f64 || by_bulk >= bulk)
    }
}
