//! A census, as the status that the agent shows to people.

use std::collections::HashSet;

use jiff::Timestamp;
use tidewright_nomad::{Alloc, Cluster, Node, NodeStatus};
use tidewright_sdk::{
    duration::{self, between},
    target::{self, Reach, Status},
};

use crate::{
    Activities, Settings,
    census::Census,
    mark::Mark,
    member::{Counted, Member, Standing},
    memory::GroupMemory,
    plan::{Hold, Snapshot, scale::excess, some_of},
    retirement::Retirement,
    rule::{Terms, may_go},
};

pub fn status(snapshot: Snapshot, cluster: &Cluster, activities: &Activities) -> Status {
    let Snapshot { census, settings, memory, .. } = snapshot;
    let our_drains = cluster.nodes().filter(|node| Mark::on(node).is_some_and(|mark| mark.group == census.group.id));
    Status {
        not_ready: not_ready(census, cluster, activities, settings),
        serving: census.number(Counted::Serving),
        starting: census.number(Counted::Starting),
        leaving: census.number(Counted::Leaving),
        last_event: our_drains.filter_map(|node| drain_start(node)).chain(activities.last_event).max(),
        retirements: census.retirements.iter().map(|each| retirement(each, memory)).collect(),
        warnings: warnings(snapshot, cluster, activities),
        reach: reach(census, cluster, settings),
        ..Status::default()
    }
}

fn reach(census: &Census, cluster: &Cluster, settings: &Settings) -> Reach {
    let with_nodes = || census.members.iter().filter_map(|member| Some((member.node.as_ref()?, member)));
    let own: HashSet<&String> = with_nodes().map(|(node, _)| &node.id).chain(&census.doomed).collect();
    let was_retired = |node| Mark::on(node).is_some_and(|mark| mark.group == census.group.id);
    let foreign = settings.pool.nodes(cluster).filter(|node| !own.contains(&node.id) && !was_retired(node));
    let kept = with_nodes().filter(|(node, member)| {
        let terms = Terms::of_drain(member, settings, None);
        member.standing == Standing::Serving && may_go(node, cluster.allocs_on(&node.id), terms).is_err()
    });
    Reach {
        group: census.group.id.clone(),
        foreign: foreign.map(|node| node.id.clone()).collect(),
        kept: kept.map(|(node, _)| node.id.clone()).collect(),
        doomed: census.doomed.clone(),
        unseen_from: cluster.nodes().map(|node| node.create_index).max().unwrap_or(0).saturating_add(1),
    }
}

fn not_ready(census: &Census, cluster: &Cluster, activities: &Activities, settings: &Settings) -> Option<String> {
    let strict = settings.strict;
    let unsettled = |node: &&Node| {
        (strict.draining && node.draining) || (strict.initializing && node.status == NodeStatus::Initializing)
    };
    let node =
        settings.pool.nodes(cluster).find(unsettled).map(|node| format!("{} is draining or initializing", node.name));
    let activity =
        activities.unfinished.first().filter(|_| strict.activities).map(|what| format!("\"{what}\" is unfinished"));
    census.group.unusable.clone().or(node.or(activity).map(|why| format!("{why}, and node_readiness is \"strict\"")))
}

fn drain_start(node: &Node) -> Option<Timestamp> {
    node.last_drain.as_ref()?.started_at.parse().ok()
}

fn retirement(retirement: &Retirement, memory: &GroupMemory) -> target::Retirement {
    let copies = memory.disk_copies.get(&retirement.node.id);
    let copying = copies.iter().flat_map(|copies| &copies.allocs).map(|alloc| format!("{alloc} to copy its disk"));
    target::Retirement {
        node: retirement.node.id.clone(),
        instance: retirement.mark.instance.clone(),
        state: retirement.stage.to_string(),
        waiting_for: retirement.waiting_for.iter().map(Alloc::label).chain(copying).collect(),
        since: drain_start(&retirement.node),
        deadline: copies.map(|copies| copies.limit).or(retirement.node.drain_deadline.parse().ok()),
    }
}

fn why(member: &Member, settings: &Settings) -> String {
    let timeout = duration::format(settings.join_timeout);
    match member.standing {
        Standing::Serving => String::new(),
        Standing::NotJoined => "has not joined Nomad yet".into(),
        Standing::NeverJoined => format!("has not joined Nomad in {timeout}"),
        Standing::Forgotten => {
            "Nomad no longer lists its node; check the machine, and terminate it if it is dead".into()
        }
        Standing::Initializing => "its node is initializing".into(),
        Standing::NeverEligible => "its node joined ineligible, and waits for someone to make it eligible".into(),
        Standing::Reused => "it is back from the warm pool, and its node is being made eligible".into(),
        Standing::Retained => "the cloud has given up its termination and keeps it running; terminate it again".into(),
        Standing::Down => "its node is down".into(),
        Standing::OutsidePool => member.node.as_ref().and_then(|node| mismatch(node, settings)).unwrap_or_default(),
        Standing::Retiring => "we are retiring it".into(),
        Standing::InDoubt => {
            "we drained its node, but someone may have taken it over; make it eligible or terminate it".into()
        }
        Standing::Cordoned => "someone else drained or cordoned its node".into(),
        Standing::LongDown => format!("its node has been down for over {timeout}"),
        Standing::Terminating => "it is being terminated".into(),
        Standing::SetAside => "it is on standby or being detached".into(),
    }
}

fn mismatch(node: &Node, settings: &Settings) -> Option<String> {
    settings.pool.mismatch(node).map(|(key, wanted, has)| format!("it has {key} {has:?}, not {wanted:?}"))
}

fn warnings(
    Snapshot { census, settings, memory, now }: Snapshot,
    cluster: &Cluster,
    activities: &Activities,
) -> Vec<String> {
    let mut warnings = Vec::new();
    warnings.extend(
        activities
            .launch_failure
            .as_ref()
            .filter(|_| census.unfilled > 0)
            .map(|why| format!("{} launches are unfilled: {why}", census.unfilled)),
    );
    for standing in [
        Standing::NeverJoined,
        Standing::Forgotten,
        Standing::OutsidePool,
        Standing::InDoubt,
        Standing::LongDown,
        Standing::Retained,
    ] {
        let members: Vec<_> = census.members.iter().filter(|member| member.standing == standing).collect();
        let ids: Vec<_> = members.iter().map(|member| member.instance.id.clone()).collect();
        warnings.extend(members.first().map(|member| format!("{}: {}", some_of(&ids, ", "), why(member, settings))));
    }
    for Retirement { mark: Mark { instance, .. }, .. } in &census.retirements {
        let Some(attempts) = memory.attempts.get(instance) else { continue };
        let error = attempts.last_error.as_ref().map(|error| format!(": {error}")).unwrap_or_default();
        match settings.patience.filter(|patience| between(attempts.first, now) > *patience) {
            Some(patience) => warnings.push(format!(
                "retry_attempts ran out: {instance} is still in the group after {}, and is still being retired{error}",
                duration::format(patience)
            )),
            None => warnings.extend(
                attempts.last_error.as_ref().map(|_| format!("terminating {instance} will be tried again{error}")),
            ),
        }
    }
    warnings.extend(
        memory
            .recent_refusal(now)
            .map(|why| format!("a node was taken back because its termination was refused: {why}")),
    );
    warnings.extend(memory.trouble.as_ref().map(|why| format!("retirements are waiting: {why}")));
    let unseen = census.too_many_unseen().filter(|_| settings.replace_never_joined).map(Hold::TooManyUnseen);
    let holds = census.outage().map(Hold::Outage).or(unseen).into_iter().chain(excess(census, "the group"));
    warnings.extend(holds.map(|hold| hold.to_string()));
    warnings.extend(cost_of_the_deadline(census, cluster, settings));
    warnings.extend(unjudged_nodes(cluster, settings));
    warnings.extend(census.group.warnings.iter().cloned());
    warnings
}

fn cost_of_the_deadline(census: &Census, cluster: &Cluster, settings: &Settings) -> Option<String> {
    let deadline = settings.drain.deadline;
    let applies = settings.deadline_is_set && !deadline.is_zero() && !settings.selector.takes_only_empty();
    if !applies || !cluster.loses_batch_work_at_a_deadline() {
        return None;
    }
    let nodes = census.members.iter().filter_map(|member| member.node.as_ref());
    let batch =
        nodes.flat_map(|node| cluster.allocs_on(&node.id)).filter(|alloc| alloc.is_batch() && alloc.is_wanted());
    let batch: Vec<_> = batch.map(|alloc| alloc.label()).collect();
    (!batch.is_empty()).then(|| {
        format!(
            "batch work that outlasts node_drain_deadline ({}) is stopped, and this Nomad never runs it again: {}; \
             remove the key to let it finish",
            duration::format(deadline),
            some_of(&batch, ", ")
        )
    })
}

fn unjudged_nodes(cluster: &Cluster, settings: &Settings) -> Option<String> {
    let serving = settings.pool.nodes(cluster).filter(|node| node.is_serving());
    let nodes: Vec<_> =
        serving.filter_map(|node| Some(format!("{} ({})", node.name, node.unjudged.as_ref()?))).collect();
    (!nodes.is_empty())
        .then(|| format!("nodes that cannot be judged are not counted on as room: {}", some_of(&nodes, ", ")))
}

/// Every instance of the group, and then every other live node with the reason that it is left out.
pub fn members(census: &Census, cluster: &Cluster, settings: &Settings) -> Vec<target::Member> {
    let attribute = census.attribute;
    let own = census.members.iter().map(|member| target::Member {
        node: member.node.as_ref().map(|node| node.id.clone()).unwrap_or_default(),
        instance: member.instance.id.clone(),
        state: member.standing.counted().to_string(),
        why: why(member, settings),
    });
    let matched: HashSet<&str> =
        census.members.iter().filter_map(|member| Some(member.node.as_ref()?.id.as_str())).collect();
    let others = cluster
        .nodes()
        .filter(|node| node.status != NodeStatus::Down && !matched.contains(node.id.as_str()))
        .map(|node| {
            let instance = node.attributes.get(attribute);
            let stranger = || {
                if instance.is_some() {
                    format!("its instance is not in {}", settings.group)
                } else {
                    format!("it has no attribute {attribute}")
                }
            };
            let why = mismatch(node, settings).unwrap_or_else(stranger);
            target::Member {
                node: node.id.clone(),
                instance: instance.unwrap_or_default().into(),
                state: Counted::LeftOut.to_string(),
                why,
            }
        });
    own.chain(others).collect()
}
