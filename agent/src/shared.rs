//! Locking, for the few stores that guard their own state: the plugins, the history and the metrics.

use std::sync::{Mutex, MutexGuard, PoisonError};

pub trait Locked<T> {
    /// One policy's panic must not stop the others, so poisoning is ignored.
    fn locked(&self) -> MutexGuard<'_, T>;
}

impl<T> Locked<T> for Mutex<T> {
    fn locked(&self) -> MutexGuard<'_, T> {
        self.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
