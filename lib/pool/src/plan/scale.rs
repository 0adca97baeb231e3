//! What it takes to bring a group to a count.

use std::{cmp::Reverse, time::Duration};

use tidewright_nomad::NodeStatus;
use tidewright_sdk::{duration::between, target::Action};

use super::{hold::Hold, snapshot::Snapshot, step::Step};
use crate::{
    Lifecycle,
    census::Census,
    member::Counted,
    retirement::{Retirement, Stage},
};

/// A `required_nodes` query this recent is taken to be behind the action.
const RECENT: Duration = Duration::from_secs(120);

pub enum Course {
    /// Take these nodes back, and then [`raise`] by what is still missing.
    Out {
        take_back: Vec<String>,
    },
    In(Shrink),
}

#[derive(Clone)]
pub struct Shrink {
    pub nodes: u32,
    /// Whether their services must be sure of a place on the nodes that stay.
    pub must_fit: bool,
    /// Why that is fewer nodes than were asked for, if it is.
    pub limit: Option<Hold>,
}

pub struct Raise {
    pub step: Option<Step>,
    /// The count after that step.
    pub count: u32,
    pub shortfall: Option<Hold>,
}

pub fn course(snapshot: Snapshot, action: &Action, wanted: u32) -> Result<Course, Hold> {
    let census = snapshot.census;
    let count = census.count();
    if let Some(why) = &census.group.unusable {
        return Err(Hold::Cloud(why.clone()));
    } else if let Some(then) = action.decided_on.filter(|then| *then != count) {
        return Err(Hold::CountChanged { then, now: count });
    } else if wanted == count {
        return Err(Hold::CountIsReached(count));
    } else if wanted > count {
        return Ok(Course::Out { take_back: to_take_back(snapshot, wanted - count) });
    }
    // A node that goes down still counts, as starting.
    let serving = census.number(Counted::Serving);
    if let Some(then) = action.serving.filter(|then| *then > serving) {
        return Err(Hold::ServingFell { then, now: serving });
    }
    allow(snapshot, shrink(snapshot, count, wanted, action.max)).map(Course::In)
}

fn shrink(Snapshot { settings, memory, now, .. }: Snapshot, count: u32, wanted: u32, max: Option<u32>) -> Shrink {
    // A pool that is sent to 0 is meant to stop its work. But `required_nodes` says 0 only of nodes that nobody needs, and
    // another group of the pool may have come to need them since.
    let goes_by_fit = memory.asked_what_fits.is_some_and(|asked| between(asked, now) < RECENT) && max != Some(0);
    match max {
        Some(max) if count > max && wanted > 0 => {
            let limit = (wanted < max).then_some(Hold::DownToMax(max));
            Shrink { nodes: count - wanted.max(max), must_fit: false, limit }
        }
        _ => Shrink { nodes: count - wanted, must_fit: settings.fit_check && (wanted > 0 || goes_by_fit), limit: None },
    }
}

/// Cuts a scale-in down to the nodes that may be drained now.
pub fn allow(Snapshot { census, settings, memory, now }: Snapshot, mut shrink: Shrink) -> Result<Shrink, Hold> {
    let refused = memory.recent_refusal(now).map(|why| Hold::Refused(why.into()));
    let suspended = census.group.no_terminations.clone().map(Hold::Cloud);
    if let Some(hold) = suspended.or(census.outage().map(Hold::Outage)).or(excess(census, "the group")).or(refused) {
        return Err(hold);
    }
    let at = |stage| census.retirements.iter().filter(|retirement| retirement.stage == stage).count() as u32;
    let draining = at(Stage::Draining);
    let above_min = census.group.desired.saturating_sub(draining + at(Stage::Empty)).saturating_sub(census.group.min);
    let most = settings.max_parallel_drains;
    let limits = [
        (above_min, Hold::MinimumSize(census.group.min)),
        (most.saturating_sub(draining), Hold::ParallelDrains { draining: draining.max(most), most }),
    ];
    for (allowed, hold) in limits {
        if allowed == 0 {
            return Err(hold);
        } else if allowed < shrink.nodes {
            shrink = Shrink { nodes: allowed, limit: Some(hold), ..shrink };
        }
    }
    Ok(shrink)
}

/// `name` is what the sentence calls the group.
pub fn excess(census: &Census, name: &str) -> Option<Hold> {
    (census.excess > 0).then(|| Hold::Excess {
        group: name.into(),
        excess: census.excess,
        desired: census.group.desired,
    })
}

fn to_take_back(Snapshot { census, memory, now, .. }: Snapshot, missing: u32) -> Vec<String> {
    let could_serve_again = |retirement: &&Retirement| {
        let is_in_service =
            retirement.member.as_ref().is_some_and(|member| member.instance.lifecycle == Lifecycle::InService);
        // A parked node that is back counts as starting already.
        is_in_service
            && !retirement.mark.parked
            && retirement.node.status == NodeStatus::Ready
            && !retirement.is_committed(memory, now)
    };
    let mut returnable: Vec<_> = census.retirements.iter().filter(could_serve_again).collect();
    // The busiest first: that spares the most work a move.
    returnable.sort_by_key(|retirement| Reverse(retirement.waiting_for.len()));
    returnable.into_iter().take(missing as usize).map(|retirement| retirement.node.id.clone()).collect()
}

/// `max` is the policy's.
pub fn raise(Snapshot { census, settings, .. }: Snapshot, wanted: u32, max: u32) -> Raise {
    let group = &census.group;
    let missing = wanted.saturating_sub(census.count());
    let ceiling = max.saturating_add(settings.max_surge).min(group.max);
    let desired = group.desired.saturating_add(missing).min(ceiling).max(group.desired);
    let short = missing - (desired - group.desired);
    let is_the_groups = ceiling == group.max;
    Raise {
        step: (desired > group.desired).then(|| Step::Raise {
            group: settings.group.clone(),
            from: group.desired,
            to: desired,
        }),
        count: wanted - short,
        shortfall: (short > 0).then_some(Hold::Ceiling { short, wanted, desired, ceiling, is_the_groups }),
    }
}
