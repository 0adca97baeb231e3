//! One node, bought for work that the model cannot judge.

use std::{collections::BTreeSet, time::Duration};

use jiff::Timestamp;
use tidewright_sdk::duration::between;

/// How long the scheduler gets to use the node.
const PATIENCE: Duration = Duration::from_secs(30);

/// How a blocked group stands.
#[derive(Clone, Copy)]
pub struct Progress {
    pub job_modify_index: u64,
    pub live_allocs: usize,
}

/// A group's serving nodes.
#[derive(Clone, Copy, Default)]
pub struct Fleet {
    pub serving: usize,
    pub newest_create_index: u64,
}

/// What has been tried for one blocked group. Sources go by their editions.
#[derive(Clone)]
pub struct Trials {
    /// As it was when they began.
    progress: Progress,
    /// A new node of these did not help.
    pub failed: BTreeSet<String>,
    /// The nodes of these were seen, and could not run it.
    pub ruled_out: BTreeSet<String>,
    pub under_way: Option<Trial>,
}

#[derive(Clone)]
pub struct Trial {
    pub edition: String,
    /// As it was when it began.
    fleet: Fleet,
    arrived: Option<Timestamp>,
}

impl Trials {
    /// If the job changes or some of it places, it may try again.
    pub fn resume(before: Option<Self>, progress: Progress) -> Self {
        let still_apply = |before: &Self| {
            before.progress.job_modify_index == progress.job_modify_index
                && before.progress.live_allocs >= progress.live_allocs
        };
        let none = Self { progress, failed: BTreeSet::new(), ruled_out: BTreeSet::new(), under_way: None };
        before.filter(still_apply).unwrap_or(none)
    }

    /// `fleet` is that of the source on trial.
    pub fn update(&mut self, fleet: Fleet, now: Timestamp) {
        let Some(trial) = &mut self.under_way else { return };
        if fleet.serving > trial.fleet.serving || fleet.newest_create_index > trial.fleet.newest_create_index {
            trial.arrived.get_or_insert(now);
        }
        let has_failed = |trial: &mut Trial| trial.arrived.is_some_and(|arrived| between(arrived, now) > PATIENCE);
        self.failed.extend(self.under_way.take_if(has_failed).map(|trial| trial.edition));
    }
}

impl Trial {
    pub fn begin(edition: &str, fleet: Fleet) -> Self {
        Self { edition: edition.into(), fleet, arrived: None }
    }

    pub fn awaits_its_node(&self) -> bool {
        self.arrived.is_none()
    }
}
