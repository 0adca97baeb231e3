//! What a process remembers of a policy's replacements. If it is lost, their new nodes are ordinary capacity.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;
use tidewright_sdk::{duration::after, target::Cause};

use super::hold::Hold;
use crate::offer::Present;

/// A node that could not be replaced after all, or that was taken back, is left alone for this long.
pub const REST: Duration = Duration::from_secs(15 * 60);

/// By node ID.
pub type Causes = BTreeMap<String, Cause>;

#[derive(Default)]
pub struct Renewal {
    /// The nodes whose replacements have been ordered.
    pub batch: Causes,
    /// By node ID.
    pub resting: BTreeMap<String, Rest>,
    pub halt: Option<Halt>,
    /// What the last pass waited for.
    pub hold: Option<Hold>,
    pub next_pass: Timestamp,
    pub next_search: Timestamp,
    /// The pool's serving nodes and open requests, as the last pass saw them.
    pub seen: [usize; 2],
}

/// A group's new instances were outdated themselves. No node is replaced until it launches something else, or `until`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Halt {
    pub group: String,
    pub present: Present,
    pub until: Timestamp,
}

pub struct Rest {
    pub until: Timestamp,
    pub why: Hold,
}

impl Renewal {
    pub fn give_up(&mut self, why: Hold, now: Timestamp) {
        for node in std::mem::take(&mut self.batch).into_keys() {
            self.resting.insert(node, Rest { until: after(now, REST), why: why.clone() });
        }
    }
}
