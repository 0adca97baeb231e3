//! One writer for each job. Nomad accepts scale calls that overlap, even for different groups, and keeps only one.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, PoisonError, Weak},
};

use tidewright_nomad::JobId;
use tokio::sync::OwnedMutexGuard;

#[derive(Default)]
pub struct Writers(Mutex<HashMap<JobId, Weak<tokio::sync::Mutex<()>>>>);

impl Writers {
    /// Waits until nobody else writes the job.
    pub async fn lock(&self, job: &JobId) -> OwnedMutexGuard<()> {
        self.lock_of(job).lock_owned().await
    }

    fn lock_of(&self, job: &JobId) -> Arc<tokio::sync::Mutex<()>> {
        let mut locks = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        locks.retain(|_, lock| lock.strong_count() > 0);
        let lock = locks.get(job).and_then(Weak::upgrade).unwrap_or_default();
        locks.insert(job.clone(), Arc::downgrade(&lock));
        lock
    }
}
