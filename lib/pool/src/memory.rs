//! What a process remembers about a group. Losing it makes timers start again.

use std::{
    collections::{HashMap, HashSet},
    time::Duration,
};

use jiff::Timestamp;
use tidewright_sdk::duration::{after, between};

/// How long a terminate call that got no answer may still take effect unseen.
const UNSURE: Duration = Duration::from_secs(5);

/// Our attempts to terminate one instance.
#[derive(Clone, Debug)]
pub(crate) struct Attempts {
    pub first: Timestamp,
    /// The cloud took the call, so it is never repeated, even if a lagging read still shows the instance.
    pub accepted: bool,
    pub not_before: Timestamp,
    /// Until `not_before`, the last call may yet take effect.
    pub unsure: bool,
    pub last_error: Option<String>,
    /// The cloud will not do it. Unless a fresh read shows the instance going after all, its node is taken back.
    pub refused: Option<String>,
    failures: u32,
}

impl Attempts {
    pub fn new(now: Timestamp) -> Self {
        Self {
            first: now,
            accepted: false,
            not_before: now,
            unsure: false,
            last_error: None,
            refused: None,
            failures: 0,
        }
    }

    /// Backs off from a second up to `interval`, with jitter.
    pub fn failed(&mut self, error: String, unsure: bool, interval: Duration, now: Timestamp) {
        let wait = Duration::from_secs(1 << self.failures.min(12)).min(interval).mul_f64(0.5 + fastrand::f64());
        self.not_before = after(now, if unsure { wait.max(UNSURE) } else { wait });
        (self.unsure, self.last_error, self.failures) = (unsure, Some(error), self.failures.saturating_add(1));
    }

    pub fn may_take_effect(&self, now: Timestamp) -> bool {
        self.accepted || (self.unsure && now < self.not_before)
    }
}

/// The cloud's refusal to terminate an instance.
#[derive(Clone, Debug)]
pub(crate) struct Refusal {
    pub at: Timestamp,
    pub instance: String,
    pub why: String,
}

/// Replacements that have yet to copy their `ephemeral_disk` from an empty node.
#[derive(Clone, Debug)]
pub(crate) struct DiskCopies {
    pub allocs: Vec<String>,
    /// When the node's instance is terminated all the same.
    pub limit: Timestamp,
}

#[derive(Debug, Default)]
pub struct Memory {
    /// By node.
    pub(crate) disk_copies: HashMap<String, DiskCopies>,
    /// For instances that are not in the group but have a node: whether they are known to have been in it.
    pub(crate) was_member: HashMap<String, bool>,
    /// When each instance was first seen without a node.
    pub(crate) nodeless_since: HashMap<String, Timestamp>,
    /// The instances that have been seen with a node.
    pub(crate) joined: HashSet<String>,
    /// Instances that have left the group, while their nodes still serve.
    pub(crate) departed: HashSet<String>,
    /// By instance.
    pub(crate) attempts: HashMap<String, Attempts>,
    /// When to send each idle drain again, by node.
    pub(crate) repeat_at: HashMap<String, Timestamp>,
    pub(crate) refusal: Option<Refusal>,
    /// Why the last background pass failed.
    pub(crate) trouble: Option<String>,
    /// The group's ID, once it has been read.
    pub(crate) group: Option<String>,
    /// When the background work next reads the cloud, unless a node is ready sooner.
    pub(crate) next_poll: Timestamp,
    /// The marked nodes as the last background pass saw them.
    pub(crate) seen: Vec<(String, u64, usize)>,
}

impl Memory {
    /// A refusal holds scale-in for this long. Otherwise each cooldown would drain a node only to take it back.
    pub(crate) fn recent_refusal(&self, now: Timestamp) -> Option<&str> {
        let is_recent = |refusal: &&Refusal| between(refusal.at, now) < Duration::from_secs(15 * 60);
        self.refusal.as_ref().filter(is_recent).map(|refusal| refusal.why.as_str())
    }

    /// The limit runs from the first time that any copy is seen.
    pub(crate) fn note_disk_copies(&mut self, node: &str, allocs: Vec<String>, limit: Timestamp) {
        let known = self.disk_copies.remove(node);
        if !allocs.is_empty() {
            let limit = known.map_or(limit, |known| known.limit);
            self.disk_copies.insert(node.into(), DiskCopies { allocs, limit });
        }
    }
}
