//! What an operator should know of a group.

use tidewright_nomad::Cluster;
use tidewright_sdk::{
    duration::{self, between},
    number::counted,
};

use super::members::why;
use crate::{
    Settings,
    census::Census,
    mark::Mark,
    member::Standing,
    plan::{
        Hold, Snapshot,
        scale::excess,
        some_of,
        upkeep::can_end,
        withdraw::{Stands, withdrawal},
    },
    retirement::{Retirement, Stage},
};

/// In the cloud's words.
fn failed_launches(snapshot: Snapshot, cluster: &Cluster) -> Option<String> {
    let Snapshot { census, memory, now, .. } = snapshot;
    let Some(why) = memory.launches.failure.as_ref().filter(|_| census.stalled > 0) else {
        let backoff = memory.launches.backoff(now)?;
        return Some(format!("the group is backed off until {:.0}, since {}", backoff.until, backoff.why));
    };
    let stands = match withdrawal(snapshot, cluster) {
        Err(Stands::WorkAtRisk { instance }) => {
            format!(
                "; the order stands, since to withdraw it could end {instance}, which is not protected from scale-in"
            )
        }
        Err(Stands::AtItsMinimum) => "; the order stands, since the group's minimum size needs it".into(),
        Err(Stands::Unsettled) | Ok(_) => String::new(),
    };
    Some(format!("{} unfilled: {why}{stands}", counted(census.stalled, "launch is", "launches are")))
}

pub fn of_a_group(snapshot: Snapshot, cluster: &Cluster) -> Vec<String> {
    let Snapshot { census, settings, memory, now } = snapshot;
    let mut warnings = Vec::from_iter(failed_launches(snapshot, cluster));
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
    warnings.extend(settings.hook.as_ref().zip(memory.hooks.exists.as_ref()).and_then(|(hook, exists)| match exists {
        Ok(true) => None,
        Ok(false) => Some(format!("the group has no termination hook named {hook:?}; add it")),
        Err(why) => {
            Some(format!("the hook {hook:?} is answered, but not relied on, since it cannot be checked: {why}"))
        }
    }));
    for retirement in census.retirements.iter().filter(|it| it.mark.cause.is_forced() && it.stage == Stage::Empty) {
        let why_not = can_end(snapshot, retirement).err();
        warnings.extend(
            why_not.map(|why| {
                format!("{} has drained, and is left for the cloud to end: {why}", retirement.mark.instance)
            }),
        );
    }
    warnings.extend(census.hints.problems.iter().cloned());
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

pub fn unjudged_nodes(cluster: &Cluster, settings: &Settings) -> Option<String> {
    let serving = settings.pool.nodes(cluster).filter(|node| node.is_serving());
    let nodes: Vec<_> =
        serving.filter_map(|node| Some(format!("{} ({})", node.name, node.unjudged.as_ref()?))).collect();
    (!nodes.is_empty())
        .then(|| format!("nodes that cannot be judged are not counted on as room: {}", some_of(&nodes, ", ")))
}
