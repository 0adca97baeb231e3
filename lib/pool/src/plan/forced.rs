//! Machines that go whatever we do: on a notice, or through a termination hook. No fit, budget or pause holds these.

use std::time::Duration;

use jiff::Timestamp;
use tidewright_nomad::{Alloc, DrainStatus, NodeStatus};
use tidewright_sdk::{
    duration::{after, between},
    target::Cause,
};

use super::{
    drains::{deadline_for, new_mark},
    snapshot::{FreshNode, Snapshot},
    step::Step,
};
use crate::{
    Drain, HookAnswer, Lifecycle, Notice, Threat,
    mark::{Claim, claim},
    member::Member,
};

/// AWS's shortest hook waits three times as long.
pub const HEARTBEAT: Duration = Duration::from_secs(10);
/// A drain ends so long before the machine does, for its tasks to stop in.
const MARGIN: Duration = Duration::from_secs(20);
const AT_ONCE: Duration = Duration::from_secs(1);
/// News of a stop that is older than this is of an earlier life, if the machine is well now.
const STALE: Duration = Duration::from_secs(600);
/// Nomad can miss the end of a drain's work, and then stops system jobs only at the deadline.
const FOR_SYSTEM_JOBS: Duration = Duration::from_secs(30);

/// How the node is to be drained for the notice. None if it need not be.
pub fn on_notice(
    snapshot: Snapshot,
    member: &Member,
    notice: &Notice,
    fresh: FreshNode,
    loses_batch_work: bool,
) -> Option<Step> {
    let Snapshot { census, settings, now, .. } = snapshot;
    let FreshNode { node, work } = fresh;
    let is_well = member.instance.lifecycle == Lifecycle::InService && member.instance.healthy;
    let time_left = match notice.threat {
        Threat::Stopped if is_well && between(notice.at, now) > STALE => return None,
        Threat::Stopped => Some(AT_ONCE),
        Threat::Coming(within) => {
            within.map(|within| between(now, after(notice.at.min(now), within)).saturating_sub(MARGIN).max(AT_ONCE))
        }
    };
    let usual = Some(deadline_for(&work, loses_batch_work, settings)).filter(|deadline| !deadline.is_zero());
    let deadline = time_left.into_iter().chain(usual).min();
    let ends_in_time = || {
        let set = node.drain_deadline.parse::<Timestamp>().ok();
        time_left.is_none_or(|left| set.is_some_and(|set| set <= after(now, left + MARGIN / 2)))
    };

    let mut mark = new_mark(census, settings, &node, &member.instance.id, Cause::Interrupted);
    let has_work = work.allocs.iter().any(|alloc| !alloc.is_system());
    match claim(&node, &census.group.id) {
        _ if node.status == NodeStatus::Down => return None,
        Claim::Ours(ours) if ours.cause.is_forced() && (!node.draining || ends_in_time()) => return None,
        Claim::Ours(_) if member.instance.lifecycle == Lifecycle::Terminating && !has_work => return None,
        Claim::Ours(ours) => mark.refill = ours.refill,
        // It is its owner's, unless work on it would be lost.
        _ if !node.is_serving() && (!has_work || (node.draining && ends_in_time())) => return None,
        _ => {}
    }
    mark.repeated = node.draining;
    Some(Step::StartDrain { node, drain: Drain { deadline: deadline.unwrap_or_default(), ..settings.drain }, mark })
}

/// The fresh reads that an answer to the hook rests on.
pub struct HookEvidence {
    /// None if the instance has no node that is up.
    pub fresh: Option<FreshNode>,
    /// Whether the token sees all the work.
    pub is_sighted: bool,
    pub loses_batch_work: bool,
}

pub fn has_only_system_jobs(fresh: &FreshNode) -> bool {
    fresh.work.allocs.iter().all(Alloc::is_system)
}

/// The next step for an instance that our hook holds.
pub fn on_hook(snapshot: Snapshot, instance: &str, evidence: HookEvidence) -> Option<Step> {
    let Snapshot { census, settings, memory, now } = snapshot;
    let held = memory.hooks.held.get(instance).cloned().unwrap_or_default();
    let answer = |answer| Some(Step::Hook { hook: settings.hook.clone()?, instance: instance.into(), answer });
    let Some(fresh) = evidence.fresh.filter(|fresh| fresh.node.status != NodeStatus::Down) else {
        return answer(HookAnswer::Release);
    };
    let node = &fresh.node;
    let has_drained =
        node.ineligible && node.last_drain.as_ref().is_some_and(|drain| drain.status == DrainStatus::Complete);
    let is_empty = has_only_system_jobs(&fresh) && (evidence.is_sighted || has_drained);
    let is_ending = has_drained && fresh.work.allocs.iter().all(|alloc| alloc.is_system() || alloc.stopping);
    if !node.draining && (!node.ineligible || !(is_empty || is_ending)) {
        let deadline = deadline_for(&fresh.work, evidence.loses_batch_work, settings);
        let mark = new_mark(census, settings, node, instance, Cause::Terminating);
        return Some(Step::StartDrain { node: fresh.node, drain: Drain { deadline, ..settings.drain }, mark });
    }

    let is_stopping = |alloc: &Alloc| alloc.stopping || (node.draining && !settings.drain.ignore_system_jobs);
    let awaits_system_jobs = fresh.work.allocs.iter().any(is_stopping)
        && held.idle_since.is_none_or(|since| between(since, now) < FOR_SYSTEM_JOBS);
    let is_copying = memory.disk_copies.get(&node.id).is_some_and(|copies| now < copies.limit);
    if is_empty && !awaits_system_jobs && !is_copying {
        answer(HookAnswer::Release)
    } else if held.last_heartbeat.is_none_or(|last| between(last, now) >= HEARTBEAT) {
        answer(HookAnswer::KeepWaiting)
    } else {
        None
    }
}
