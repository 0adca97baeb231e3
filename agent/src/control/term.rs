//! What the tasks of one term as leader have in common.

use std::sync::Arc;

use tidewright_decision::PolicyKind;
use tokio::sync::Semaphore;

use super::{authority::Authority, messages::Control, queue::Queues, services::Services};
use crate::config::Workers;

pub struct Term {
    pub services: Arc<Services>,
    pub control: Control,
    pub authority: Authority,
    pub queues: Queues,
    cluster_workers: WorkerPool,
    horizontal_workers: WorkerPool,
}

/// A `Scale` call takes one worker.
pub struct WorkerPool {
    pub free: Semaphore,
    pub size: usize,
}

impl WorkerPool {
    fn new(size: usize) -> Self {
        Self { free: Semaphore::new(size), size }
    }

    fn busy(&self) -> usize {
        self.size - self.free.available_permits()
    }
}

impl Term {
    pub fn new(services: Arc<Services>, control: Control, authority: Authority, workers: Workers) -> Self {
        Self {
            services,
            control,
            authority,
            queues: Queues::default(),
            cluster_workers: WorkerPool::new(workers.cluster),
            horizontal_workers: WorkerPool::new(workers.horizontal),
        }
    }

    pub fn workers_for(&self, kind: PolicyKind) -> &WorkerPool {
        match kind {
            PolicyKind::Cluster => &self.cluster_workers,
            PolicyKind::Horizontal => &self.horizontal_workers,
        }
    }

    pub fn busy_workers(&self) -> Workers {
        Workers { cluster: self.cluster_workers.busy(), horizontal: self.horizontal_workers.busy() }
    }
}
