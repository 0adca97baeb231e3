//! Where one retirement stands. That is derived from present state, so any process can carry on.
//!
//! ```text
//! draining -> empty -> terminating -> gone -> purged
//!     \---------\--> returning <-- parked <-/
//!                       \--> taken back
//! ```

use std::sync::Arc;

use jiff::Timestamp;
use tidewright_nomad::{Alloc, ClientStatus, Node, NodeStatus};

use crate::{
    Group, Lifecycle,
    identity::Identity,
    mark::{Claim, Mark, claim},
    member::{Member, Standing},
    memory::GroupMemory,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "snake_case")]
pub enum Stage {
    Draining,
    Empty,
    Terminating,
    Gone,
    Returning,
}

#[derive(Clone, Debug)]
pub struct Retirement {
    pub node: Arc<Node>,
    pub mark: Mark,
    pub stage: Stage,
    /// None once the instance has left the group.
    pub member: Option<Member>,
    /// The allocations that must end before the instance may.
    pub waiting_for: Vec<Alloc>,
    /// Nomad still drains the node, though only system jobs are left. It can miss the end of the work, and always does if that
    /// was already stopping when the drain began. It then waits for the deadline, or for the drain to be sent again.
    pub is_idle: bool,
}

impl Retirement {
    /// None if the node is not ours to retire, or nothing is left to do.
    pub fn of<'a>(
        node: &Arc<Node>,
        allocs: impl Iterator<Item = &'a Alloc>,
        group: &Group,
        members: &[Member],
        identity: Identity,
    ) -> Option<Self> {
        let Claim::Ours(mark) = claim(node, &group.id) else { return None };
        let member = members.iter().find(|member| member.instance.id == mark.instance);
        let member = member.filter(|member| !member.origin.is_after_the_drain_of(node));
        // A client's state can move to another machine, and a machine can get new state.
        let superseded = member.and_then(|member| member.node.as_ref()).is_some_and(|current| current.id != node.id);
        if superseded || identity.instance_of(node).as_deref() != Some(&mark.instance) {
            return None;
        }
        // A drain ends at its deadline while allocations are still running, so they are what counts.
        let left: Vec<&Alloc> = allocs
            .filter(|alloc| alloc.status != ClientStatus::Ended && !(alloc.is_system() && mark.ignore_system_jobs))
            .collect();
        let stage = match member {
            // It waits in the warm pool. To purge it would make it register again, as eligible.
            None if mark.parked && node.status != NodeStatus::Down => return None,
            // A reused instance would come back as this ineligible, marked node.
            None if mark.purge || group.reuses_instances => Stage::Gone,
            None => return None,
            Some(member) if member.standing == Standing::Retained => return None,
            Some(member) if member.standing == Standing::Terminating => Stage::Terminating,
            Some(member) if mark.parked && member.instance.lifecycle != Lifecycle::InService => return None,
            Some(_) if mark.returning || mark.parked => Stage::Returning,
            Some(_) if node.draining || !left.is_empty() => Stage::Draining,
            Some(_) => Stage::Empty,
        };
        Some(Self {
            waiting_for: left.iter().copied().cloned().collect(),
            is_idle: stage == Stage::Draining
                && node.draining
                && !mark.repeated
                && left.iter().all(|alloc| alloc.is_system()),
            node: node.clone(),
            member: member.cloned(),
            mark,
            stage,
        })
    }

    /// Whether a terminate call of ours is, or may be, under way.
    pub fn is_committed(&self, memory: &GroupMemory, now: Timestamp) -> bool {
        match self.stage {
            Stage::Terminating | Stage::Gone => true,
            Stage::Draining | Stage::Empty | Stage::Returning => {
                memory.attempts.get(&self.mark.instance).is_some_and(|attempts| attempts.may_take_effect(now))
            }
        }
    }
}
