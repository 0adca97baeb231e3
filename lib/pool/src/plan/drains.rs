//! Which nodes go in a scale-in, and how each is drained.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashMap, VecDeque},
    sync::Arc,
    time::Duration,
};

use tidewright_nomad::{Alloc, Cluster, Node, NodeStatus, Work};
use tidewright_sdk::target::Cause;

use super::{
    hold::{Hold, Kept},
    scale::{Shrink, excess},
    snapshot::{FreshNode, Snapshot},
    step::Step,
};
use crate::{
    Drain, Settings,
    census::Census,
    fit::{DrainCheck, Misfit},
    mark::{Found, Mark, open_request, request},
    member::{Member, Standing},
    rule::{Stay, Terms, may_go},
};

/// What a choice of nodes must heed, beyond its own group.
#[derive(Clone, Copy)]
pub struct Surroundings<'a> {
    pub cluster: &'a Cluster,
    /// The pool's groups that other policies scale.
    pub neighbours: &'a [Census],
    /// The agent's.
    pub own_node: Option<&'a str>,
}

pub struct Choice {
    /// Its index among the groups.
    pub group: usize,
    pub node: Arc<Node>,
    member: Member,
    cause: Cause,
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

#[derive(Clone, Copy)]
struct Candidate<'a> {
    group: usize,
    member: &'a Member,
    node: &'a Arc<Node>,
    cause: Cause,
}

/// Lower goes first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    may_stay: bool,
    /// How many services a costly node runs, and 0 for any other cause. The fit of many is harder to show, so the node
    /// with most goes while the new nodes are still empty.
    costly_services: Reverse<usize>,
    work_for_its_price: u64,
    price: Reverse<u64>,
    by_selector: [u64; 3],
    /// A list names the groups that are liked best first.
    group: Reverse<usize>,
}

pub fn choose(groups: &[Snapshot], around: Surroundings, shrink: &Shrink) -> Result<Choices, Hold> {
    let mut candidates = Vec::new();
    let mut kept = Vec::new();
    for (group, Snapshot { census, settings, .. }) in groups.iter().enumerate() {
        for member in census.members.iter().filter(|member| member.standing == Standing::Serving) {
            let Some(node) = &member.node else { continue };
            let cause = shrink.only.as_ref().map_or(Some(Cause::Surplus), |only| only.get(&node.id).copied());
            let Some(cause) = cause.filter(|_| !member.is_surge) else { continue };
            let terms = Terms::of_replacement(member, settings, around.own_node, cause);
            match may_go(node, around.cluster.allocs_on(&node.id), terms) {
                Ok(()) => candidates.push(Candidate { group, member, node, cause }),
                Err(why) => kept.push(Kept { instance: member.instance.id.clone(), why }),
            }
        }
    }
    let candidates = in_order(candidates, groups, around.cluster);
    let verdicts = match shrink.must_fit {
        true => fitting(candidates, groups, around, shrink)?,
        false => within_quotas(candidates, shrink, |most, nodes| vec![Ok(()); most.min(nodes.len())]),
    };

    let mut chosen = Vec::new();
    let mut misfits = Vec::new();
    for (Candidate { group, member, node, cause }, verdict) in verdicts {
        let services = around.cluster.allocs_on(&node.id).filter(|alloc| alloc.must_move());
        match verdict {
            Err(why) => misfits.push(Kept { instance: member.instance.id.clone(), why: Stay::Misfit(why) }),
            Ok(()) => chosen.push(Choice {
                group,
                node: node.clone(),
                member: member.clone(),
                cause,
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

fn rank(candidate: &Candidate, groups: &[Snapshot], is_priced: bool, cluster: &Cluster) -> Rank {
    let Snapshot { census, settings, now, .. } = groups[candidate.group];
    let is_due = candidate.member.due(&settings.replacing, now).is_some();
    let price = census.price().filter(|_| is_priced);
    let work = cluster.allocs_on(&candidate.node.id).filter(|alloc| alloc.is_wanted() && !alloc.is_system());
    let work_for =
        |price: f64| work.map(|alloc| alloc.resources.cpu + alloc.resources.memory).sum::<u64>() as f64 / price;
    let services = cluster.allocs_on(&candidate.node.id).filter(|alloc| alloc.must_move());
    Rank {
        may_stay: !(is_due || (settings.is_one_of_several && candidate.member.is_outdated)),
        costly_services: Reverse(if candidate.cause == Cause::Costly { services.count() } else { 0 }),
        work_for_its_price: price.map_or(0, |price| (work_for(price.max(1e-6)) * 1000.0) as u64),
        price: Reverse(price.map_or(0, |price| (price * 1e6) as u64)),
        by_selector: settings.selector.rank(cluster, candidate.node),
        group: Reverse(candidate.group),
    }
}

/// By rank. Among equals: from the fullest zone, and then the newest.
fn in_order<'a>(candidates: Vec<Candidate<'a>>, groups: &[Snapshot<'a>], cluster: &Cluster) -> Vec<Candidate<'a>> {
    let mut serving_in: HashMap<&str, u32> = HashMap::new();
    let members = groups.iter().flat_map(|group| &group.census.members);
    for member in members.filter(|member| member.standing == Standing::Serving) {
        *serving_in.entry(&member.instance.zone).or_default() += 1;
    }
    let is_priced = groups.len() > 1 && groups.iter().all(|group| group.census.price().is_some());
    let mut ranked: Vec<_> =
        candidates.into_iter().map(|candidate| (rank(&candidate, groups, is_priced, cluster), candidate)).collect();
    ranked.sort_by_key(|(rank, candidate)| (*rank, Reverse(candidate.node.create_index)));
    let mut queues: BTreeMap<&str, VecDeque<_>> = BTreeMap::new();
    for (rank, candidate) in ranked {
        queues.entry(&candidate.member.instance.zone).or_default().push_back((rank, candidate));
    }
    let next = || {
        let key = |zone: &str, (rank, first): &(Rank, Candidate)| {
            (*rank, Reverse(serving_in.get(zone).copied()), Reverse(first.node.create_index))
        };
        let heads = queues.iter().filter_map(|(zone, queue)| Some((key(zone, queue.front()?), *zone)));
        let (_, zone) = heads.min()?;
        *serving_in.get_mut(zone)? -= 1;
        queues.get_mut(zone)?.pop_front().map(|(_, candidate)| candidate)
    };
    std::iter::from_fn(next).collect()
}

type Verdicts<'a> = Vec<(Candidate<'a>, Result<(), Misfit>)>;

/// `remove` is like [`DrainCheck::remove_up_to`]. It is never asked for more than any one group may give.
fn within_quotas<'a>(
    mut pending: Vec<Candidate<'a>>,
    shrink: &Shrink,
    mut remove: impl FnMut(usize, &[&str]) -> Vec<Result<(), Misfit>>,
) -> Verdicts<'a> {
    let mut quotas = shrink.quotas.clone();
    let mut wanted = shrink.nodes;
    let mut verdicts = Vec::new();
    loop {
        pending.retain(|candidate| quotas[candidate.group] > 0);
        let most = pending.iter().map(|candidate| quotas[candidate.group]).fold(wanted, u32::min);
        let ids: Vec<&str> = pending.iter().map(|candidate| candidate.node.id.as_str()).collect();
        let judged = remove(most as usize, &ids);
        if judged.is_empty() {
            return verdicts;
        }
        for (candidate, verdict) in pending.drain(..judged.len()).zip(judged) {
            quotas[candidate.group] -= u32::from(verdict.is_ok());
            wanted -= u32::from(verdict.is_ok());
            verdicts.push((candidate, verdict));
        }
    }
}

/// There is one account of room for the whole pool, so what any of its groups is losing is not counted on.
fn fitting<'a>(
    candidates: Vec<Candidate<'a>>,
    groups: &[Snapshot],
    around: Surroundings,
    shrink: &Shrink,
) -> Result<Verdicts<'a>, Hold> {
    let everyone = || groups.iter().map(|group| group.census).chain(around.neighbours);
    if let Some(hold) = everyone().find_map(|census| excess(census, &census.group.id)) {
        return Err(hold);
    }
    let doomed = everyone().flat_map(Census::unsafe_room).collect();
    let Some(pool) = groups.first().map(|group| &group.settings.pool) else { return Ok(Vec::new()) };
    Ok(DrainCheck::with(pool, around.cluster, &doomed, |mut check| {
        within_quotas(candidates, shrink, |most, nodes| check.remove_up_to(most, nodes))
    }))
}

/// None if the node is no longer as it was when it was chosen.
pub fn start(Snapshot { census, settings, .. }: Snapshot, choice: &Choice, fresh: FreshNode) -> Option<Step> {
    let FreshNode { node, work } = fresh;
    may_go(&node, work.allocs.iter(), Terms::of_replacement(&choice.member, settings, None, choice.cause)).ok()?;
    let is_unjudged =
        |alloc: &Alloc| alloc.must_move() && choice.judged.as_ref().is_some_and(|ids| !ids.contains(&alloc.id));
    if !node.is_serving() || work.allocs.iter().any(is_unjudged) {
        return None;
    }
    let only_if_empty = choice.cause == Cause::Surplus && settings.selector.takes_only_empty();
    // With no deadline, work that lands on an empty node at the last moment is never killed.
    let deadline = if only_if_empty { Duration::ZERO } else { deadline_for(&work, choice.loses_batch_work, settings) };
    let mark = Mark { only_if_empty, ..new_mark(census, settings, &node, &choice.member.instance.id, choice.cause) };
    Some(Step::StartDrain { node, drain: Drain { deadline, ..settings.drain }, mark })
}

/// Zero for none. `loses_batch_work` says that this Nomad never runs batch work again that a deadline has stopped.
pub fn deadline_for(work: &Work, loses_batch_work: bool, settings: &Settings) -> Duration {
    let would_lose_work = loses_batch_work && work.allocs.iter().any(|alloc| alloc.is_batch() && alloc.is_wanted());
    if would_lose_work && !settings.deadline_is_set { Duration::ZERO } else { settings.drain.deadline }
}

pub fn new_mark(census: &Census, settings: &Settings, node: &Node, instance: &str, cause: Cause) -> Mark {
    Mark {
        group: census.group.id.clone(),
        instance: instance.into(),
        after: node.modify_index,
        purge: settings.purge,
        ignore_system_jobs: settings.drain.ignore_system_jobs,
        found: settings.found_by.clone().map(|by| Found { by, name: settings.group.clone() }),
        cause,
        request: request(node).map(Into::into),
        ..Mark::default()
    }
}

/// Takes over a node that an operator has drained by hand, and then asked us to retire.
pub fn adopt(
    Snapshot { census, settings, .. }: Snapshot,
    member: &Member,
    fresh: FreshNode,
    own_node: Option<&str>,
) -> Option<Step> {
    let FreshNode { node, work } = fresh;
    may_go(&node, work.allocs.iter(), Terms::of_replacement(member, settings, own_node, Cause::Operator)).ok()?;
    let mark = new_mark(census, settings, &node, &member.instance.id, Cause::Operator);
    (is_ready_to_adopt(&node) && work.allocs.iter().all(Alloc::is_system)).then_some(Step::StartDrain {
        node,
        drain: settings.drain,
        mark,
    })
}

pub fn is_ready_to_adopt(node: &Node) -> bool {
    open_request(node).is_some() && node.ineligible && !node.draining && node.status == NodeStatus::Ready
}
