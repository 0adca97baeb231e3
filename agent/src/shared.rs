//! Two helpers for state and tasks that are shared within the agent.

use std::sync::{Mutex, MutexGuard, PoisonError};

use tokio_util::task::AbortOnDropHandle;

pub trait Locked<T> {
    /// One policy's panic must not stop the others, so poisoning is ignored.
    fn locked(&self) -> MutexGuard<'_, T>;
}

impl<T> Locked<T> for Mutex<T> {
    fn locked(&self) -> MutexGuard<'_, T> {
        self.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A task that ends when its owner does.
pub type Task = AbortOnDropHandle<()>;

pub fn task(work: impl Future<Output = ()> + Send + 'static) -> Task {
    AbortOnDropHandle::new(tokio::spawn(work))
}
