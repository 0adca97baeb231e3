//! Which nodes go in a scale-in, and how each is drained.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashMap, VecDeque},
    sync::Arc,
    time::Duration,
};

use tidewright_nomad::{Alloc, Cluster, Node};

use super::{
    hold::{Hold, Kept},
    scale::{Shrink, excess},
    snapshot::{FreshNode, Snapshot},
    step::Step,
};
use crate::{
    Drain,
    census::Census,
    fit::DrainCheck,
    mark::Mark,
    member::{Member, Standing},
    rule::{Stay, Terms, may_go},
};

/// What a choice of nodes must heed, beyond its own group.
#[derive(Clone, Copy)]
pub struct Surroundings<'a> {
    pub cluster: &'a Cluster,
    /// The other groups of the pool.
    pub neighbours: &'a [Census],
    /// The agent's.
    pub own_node: Option<&'a str>,
}

pub struct Choice {
    pub node: Arc<Node>,
    member: Member,
    /// The allocations whose move was judged. None if no fit is needed.
    judged: Option<Vec<Box<str>>>,
    /// Whether this Nomad never runs batch work again that a deadline has stopped.
    loses_batch_work: bool,
}

pub struct Choices {
    pub chosen: Vec<Choice>,
    /// Why no more were chosen, if more were asked for.
    pub limit: Option<Hold>,
}

struct Candidate<'a> {
    member: &'a Member,
    node: &'a Arc<Node>,
}

pub fn choose(snapshot: Snapshot, around: Surroundings, shrink: &Shrink) -> Result<Choices, Hold> {
    let Snapshot { census, settings, .. } = snapshot;
    let mut candidates = Vec::new();
    let mut kept = Vec::new();
    for member in census.members.iter().filter(|member| member.standing == Standing::Serving) {
        let Some(node) = &member.node else { continue };
        match may_go(node, around.cluster.allocs_on(&node.id), Terms::of_drain(member, settings, around.own_node)) {
            Ok(()) => candidates.push(Candidate { member, node }),
            Err(why) => kept.push(Kept { instance: member.instance.id.clone(), why }),
        }
    }
    let candidates = in_order(candidates, snapshot, around.cluster);
    let verdicts = match shrink.must_fit {
        true => fitting(&candidates, snapshot, around, shrink.nodes as usize)?,
        false => vec![Ok(()); shrink.nodes as usize],
    };

    let mut chosen = Vec::new();
    let mut misfits = Vec::new();
    for (Candidate { member, node }, verdict) in candidates.into_iter().zip(verdicts) {
        let services = around.cluster.allocs_on(&node.id).filter(|alloc| alloc.must_move());
        match verdict {
            Err(why) => misfits.push(Kept { instance: member.instance.id.clone(), why }),
            Ok(()) => chosen.push(Choice {
                node: node.clone(),
                member: member.clone(),
                judged: shrink.must_fit.then(|| services.map(|alloc| alloc.id.clone()).collect()),
                loses_batch_work: around.cluster.loses_batch_work_at_a_deadline(),
            }),
        }
    }
    misfits.extend(kept);
    match chosen.len() as u32 {
        0 => Err(Hold::NoNodeCanGo(misfits)),
        all if all == shrink.nodes => Ok(Choices { chosen, limit: shrink.limit.clone() }),
        _ => Ok(Choices { chosen, limit: Some(Hold::NoNodeCanGo(misfits)) }),
    }
}

/// By the selector. Among equals: from the fullest zone, and then the newest.
fn in_order<'a>(candidates: Vec<Candidate<'a>>, snapshot: Snapshot<'a>, cluster: &Cluster) -> Vec<Candidate<'a>> {
    let mut serving_in: HashMap<&str, u32> = HashMap::new();
    for member in snapshot.census.members.iter().filter(|member| member.standing == Standing::Serving) {
        *serving_in.entry(&member.instance.zone).or_default() += 1;
    }
    let rank = |candidate: &Candidate| snapshot.settings.selector.rank(cluster, candidate.node);
    let mut ranked: Vec<_> = candidates.into_iter().map(|candidate| (rank(&candidate), candidate)).collect();
    ranked.sort_by_key(|(rank, candidate)| (*rank, Reverse(candidate.node.create_index)));
    let mut queues: BTreeMap<&str, VecDeque<_>> = BTreeMap::new();
    for (rank, candidate) in ranked {
        queues.entry(&candidate.member.instance.zone).or_default().push_back((rank, candidate));
    }
    let next = || {
        let key = |zone: &str, (rank, first): &([u64; 3], Candidate)| {
            (*rank, Reverse(serving_in.get(zone).copied()), Reverse(first.node.create_index))
        };
        let heads = queues.iter().filter_map(|(zone, queue)| Some((key(zone, queue.front()?), *zone)));
        let (_, zone) = heads.min()?;
        *serving_in.get_mut(zone)? -= 1;
        queues.get_mut(zone)?.pop_front().map(|(_, candidate)| candidate)
    };
    std::iter::from_fn(next).collect()
}

/// There is one account of room for the whole pool, so what any of its groups is losing is not counted on.
fn fitting(
    candidates: &[Candidate],
    snapshot: Snapshot,
    around: Surroundings,
    most: usize,
) -> Result<Vec<Result<(), Stay>>, Hold> {
    if let Some(hold) = around.neighbours.iter().find_map(|other| excess(other, &other.group.id)) {
        return Err(hold);
    }
    let groups = around.neighbours.iter().chain([snapshot.census]);
    let doomed = groups.flat_map(Census::unsafe_room).collect();
    let ids: Vec<&str> = candidates.iter().map(|candidate| candidate.node.id.as_str()).collect();
    let verdicts =
        DrainCheck::with(&snapshot.settings.pool, around.cluster, &doomed, |mut check| check.remove_up_to(most, &ids));
    Ok(verdicts.into_iter().map(|verdict| verdict.map_err(Stay::Misfit)).collect())
}

/// None if the node is no longer as it was when it was chosen.
pub fn start(Snapshot { census, settings, .. }: Snapshot, choice: &Choice, fresh: FreshNode) -> Option<Step> {
    let FreshNode { node, work } = fresh;
    may_go(&node, work.allocs.iter(), Terms::of_drain(&choice.member, settings, None)).ok()?;
    let is_unjudged =
        |alloc: &Alloc| alloc.must_move() && choice.judged.as_ref().is_some_and(|ids| !ids.contains(&alloc.id));
    if !node.is_serving() || work.allocs.iter().any(is_unjudged) {
        return None;
    }
    let only_if_empty = settings.selector.takes_only_empty();
    let would_lose_work =
        choice.loses_batch_work && work.allocs.iter().any(|alloc| alloc.is_batch() && alloc.is_wanted());
    // With no deadline, work that lands on an empty node at the last moment is never killed.
    let has_no_deadline = only_if_empty || (would_lose_work && !settings.deadline_is_set);
    let drain =
        Drain { deadline: if has_no_deadline { Duration::ZERO } else { settings.drain.deadline }, ..settings.drain };
    let mark = Mark {
        group: census.group.id.clone(),
        instance: choice.member.instance.id.clone(),
        after: node.modify_index,
        purge: settings.purge,
        ignore_system_jobs: drain.ignore_system_jobs,
        only_if_empty,
        ..Mark::default()
    };
    Some(Step::StartDrain { node, drain, mark })
}
