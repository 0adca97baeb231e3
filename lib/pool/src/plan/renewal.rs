//! What a process remembers of a policy's replacements. If it is lost, their new nodes are ordinary capacity.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;
use tidewright_sdk::{duration::after, target::Cause};

use super::hold::Hold;
use crate::offer::Present;

/// A node that could not be replaced after all, or that was taken back, is left alone for this long.
pub const REST: Duration = Duration::from_secs(15 * 60);
/// How long a costly node is left alone after its move has failed. The next search would only find that move again.
const REST_FROM_SAVING: Duration = Duration::from_secs(24 * 3600);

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
    /// Of the replacement that was given up.
    cause: Cause,
}

impl Rest {
    /// Whether it holds back a replacement for this cause. A failed saving holds back nothing more pressing.
    pub fn holds(&self, cause: Cause, now: Timestamp) -> bool {
        now < self.until && (self.cause != Cause::Costly || cause == Cause::Costly)
    }
}

impl Renewal {
    pub fn give_up(&mut self, why: Hold, now: Timestamp) {
        for (node, cause) in std::mem::take(&mut self.batch) {
            let length = if cause == Cause::Costly { REST_FROM_SAVING } else { REST };
            self.resting.insert(node, Rest { until: after(now, length), why: why.clone(), cause });
        }
    }
}

#[test]
fn a_failed_saving_waits_a_day_and_holds_back_no_other_cause() {
    let batch = [("dear".into(), Cause::Costly), ("old".into(), Cause::Aged)].into();
    let mut renewal = Renewal { batch, ..Renewal::default() };
    renewal.give_up(Hold::Late, Timestamp::UNIX_EPOCH);
    let holds = |node: &str, cause, minute: u64| {
        renewal.resting[node].holds(cause, after(Timestamp::UNIX_EPOCH, Duration::from_secs(minute * 60)))
    };
    assert!(holds("dear", Cause::Costly, 1439) && !holds("dear", Cause::Costly, 1440));
    assert!(!holds("dear", Cause::Outdated, 0));
    assert!(holds("old", Cause::Costly, 14) && !holds("old", Cause::Aged, 15));
}
