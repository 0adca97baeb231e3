//! When evaluations fall behind, they wait here, where they take no memory. Each target plugin has its own queue.

use std::{
    collections::HashMap,
    pin::pin,
    sync::{Arc, Mutex},
    time::Duration,
};

use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::timeout,
};

use crate::shared::Locked;

const AT_ONCE: usize = 128;
/// Checks that take longer give up their turn, so that a hung source cannot stop the policies that do not use it.
const LONGEST_CHECKS: Duration = Duration::from_millis(250);

#[derive(Default)]
pub struct Queues(Mutex<HashMap<String, Arc<Semaphore>>>);

pub struct Turn {
    _permit: Option<OwnedSemaphorePermit>,
}

impl Queues {
    pub async fn turn(&self, label: &str) -> Turn {
        let queue = self.0.locked().entry(label.into()).or_insert_with(|| Arc::new(Semaphore::new(AT_ONCE))).clone();
        Turn { _permit: queue.acquire_owned().await.ok() }
    }
}

impl Turn {
    pub async fn end_with<T>(self, checks: impl Future<Output = T>) -> T {
        let mut checks = pin!(checks);
        let in_time = timeout(LONGEST_CHECKS, &mut checks).await;
        drop(self);
        match in_time {
            Ok(findings) => findings,
            Err(_) => checks.await,
        }
    }
}

#[tokio::test]
async fn a_full_queue_holds_only_its_own_plugin_and_hung_checks_leave_it() {
    use futures_util::{FutureExt, future::join_all};

    let queues = Queues::default();
    let mut turns = join_all((0..AT_ONCE).map(|_| queues.turn("a"))).await;
    tokio::task::yield_now().await;
    assert!(queues.turn("a").now_or_never().is_none() && queues.turn("b").now_or_never().is_some());
    tokio::spawn(turns.remove(0).end_with(std::future::pending::<()>()));
    assert!(timeout(Duration::from_secs(30), queues.turn("a")).await.is_ok());
}
