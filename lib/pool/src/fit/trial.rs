//! One node, bought for work that the model cannot judge.

use std::time::Duration;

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
#[derive(Clone, Copy)]
pub struct Fleet {
    pub serving: usize,
    pub newest_create_index: u64,
}

#[derive(Clone, Copy)]
pub struct Trial {
    /// Both as they were when it began.
    progress: Progress,
    fleet: Fleet,
    arrived: Option<Timestamp>,
    pub has_failed: bool,
}

impl Trial {
    pub fn begin(progress: Progress, fleet: Fleet) -> Self {
        Self { progress, fleet, arrived: None, has_failed: false }
    }

    /// If the job changes or some of it places, it may try again.
    pub fn still_applies(&self, now: Progress) -> bool {
        self.progress.job_modify_index == now.job_modify_index && self.progress.live_allocs >= now.live_allocs
    }

    pub fn awaits_its_node(&self) -> bool {
        self.arrived.is_none()
    }

    pub fn update(&mut self, fleet: Fleet, now: Timestamp) {
        if fleet.serving > self.fleet.serving || fleet.newest_create_index > self.fleet.newest_create_index {
            self.arrived.get_or_insert(now);
        }
        self.has_failed = self.arrived.is_some_and(|arrived| between(arrived, now) > PATIENCE);
    }
}
