//! Where one retirement stands, and its next step. Both are derived from present state, so any process can carry on.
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
    Group, Lifecycle, Memory, Settings,
    census::{Census, Member, Standing},
    mark::{Claim, Mark, claim},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    Draining,
    Empty,
    Terminating,
    Gone,
    Returning,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    Wait,
    RepeatDrain,
    TakeBack(String),
    /// Look whether the copies of its ephemeral disks have ended.
    AwaitDiskCopies,
    Terminate,
    /// Record that its instance is in a warm pool.
    Park,
    Purge,
}

#[derive(Clone, Debug)]
pub struct Retirement {
    pub node: Arc<Node>,
    pub mark: Mark,
    pub stage: Stage,
    /// None once the instance has left the group.
    pub member: Option<Member>,
    /// The allocations that must end before the instance may.
    pub waiting_for: Vec<String>,
    /// Nomad still drains the node, though only system jobs are left. It can miss the end of the work, and always does if that
    /// was already stopping when the drain began. It then waits for the deadline, or for the drain to be sent again.
    pub is_idle: bool,
    has_work: bool,
}

impl Retirement {
    /// None if the node is not ours to retire, or nothing is left to do.
    pub fn of<'a>(
        node: &Arc<Node>,
        allocs: impl Iterator<Item = &'a Alloc>,
        group: &Group,
        members: &[Member],
        attribute: &str,
    ) -> Option<Self> {
        let Claim::Ours(mark) = claim(node, &group.id) else { return None };
        let member = members.iter().find(|member| member.instance.id == mark.instance);
        // A client's state can move to another machine, and a machine can get new state.
        let superseded = member.and_then(|member| member.node.as_ref()).is_some_and(|current| current.id != node.id);
        if superseded || node.attributes.get(attribute) != Some(&mark.instance) {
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
            waiting_for: left.iter().map(|alloc| alloc.label()).collect(),
            has_work: left.iter().any(|alloc| alloc.is_wanted() && !alloc.is_system()),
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
    pub fn is_committed(&self, memory: &Memory, now: Timestamp) -> bool {
        match self.stage {
            Stage::Terminating | Stage::Gone => true,
            Stage::Draining | Stage::Empty | Stage::Returning => {
                memory.attempts.get(&self.mark.instance).is_some_and(|attempts| attempts.may_take_effect(now))
            }
        }
    }

    pub fn next_step(&self, census: &Census, settings: &Settings, memory: &Memory, now: Timestamp) -> Step {
        let attempts = memory.attempts.get(&self.mark.instance);
        let backing_off = attempts.is_some_and(|attempts| now < attempts.not_before);
        let refused = attempts.and_then(|attempts| attempts.refused.clone());
        let copies = memory.disk_copies.get(&self.node.id);
        let may_live_on = census.group.reuses_instances && self.node.status != NodeStatus::Down;
        match self.stage {
            Stage::Gone if may_live_on => Step::Park,
            Stage::Gone if census.outage().is_none() => Step::Purge,
            Stage::Gone | Stage::Terminating => Step::Wait,
            Stage::Returning if self.mark.parked => Step::TakeBack("its instance is back from the warm pool".into()),
            Stage::Returning => Step::TakeBack("it was being taken back".into()),
            Stage::Draining | Stage::Empty if backing_off => Step::Wait,
            Stage::Draining | Stage::Empty => match refused.or_else(|| self.obstacle(&census.group, settings)) {
                Some(why) => Step::TakeBack(why),
                None if self.stage == Stage::Empty && copies.is_some_and(|copies| now < copies.limit) => {
                    Step::AwaitDiskCopies
                }
                None if self.stage == Stage::Empty && census.outage().is_none() => Step::Terminate,
                None if self.is_idle && memory.repeat_at.get(&self.node.id).is_some_and(|time| now >= *time) => {
                    Step::RepeatDrain
                }
                None => Step::Wait,
            },
        }
    }

    /// Why this retirement cannot end in a termination.
    fn obstacle(&self, group: &Group, settings: &Settings) -> Option<String> {
        let member = self.member.as_ref()?;
        let obstacles = [
            (self.mark.only_if_empty && self.has_work, "work landed on it after it was chosen as empty"),
            (member.instance.lifecycle == Lifecycle::SetAside, "its instance was set aside"),
            (member.shared, "a second node runs on its instance"),
            (member.instance.protected && settings.respect_protection, "its instance became protected from scale-in"),
            (crate::select::is_protected(&self.node), "it became protected"),
            (group.desired <= group.min, "the group is at its minimum size"),
        ];
        obstacles
            .into_iter()
            .find(|(applies, _)| *applies)
            .map(|(_, why)| why.into())
            .or_else(|| group.no_terminations.clone())
    }
}
