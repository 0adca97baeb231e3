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
/// Checks that take longer give up their ticket, so that a hung source cannot stop the policies that do not use it.
const LONGEST_CHECKS: Duration = Duration::from_millis(250);

#[derive(Default)]
pub struct Queues(Mutex<HashMap<String, Arc<Semaphore>>>);

pub struct Ticket {
    _permit: Option<OwnedSemaphorePermit>,
}

impl Queues {
    pub async fn ticket(&self, label: &str) -> Ticket {
        let queue = self.0.locked().entry(label.into()).or_insert_with(|| Arc::new(Semaphore::new(AT_ONCE))).clone();
        Ticket { _permit: queue.acquire_owned().await.ok() }
    }
}

impl Ticket {
    /// Runs the checks, and keeps its place in the queue for as long as they are prompt.
    pub async fn hold_for<T>(self, checks: impl Future<Output = T>) -> T {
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
    let mut tickets = join_all((0..AT_ONCE).map(|_| queues.ticket("a"))).await;
    tokio::task::yield_now().await;
    assert!(queues.ticket("a").now_or_never().is_none() && queues.ticket("b").now_or_never().is_some());
    tokio::spawn(tickets.remove(0).hold_for(std::future::pending::<()>()));
    assert!(timeout(Duration::from_secs(30), queues.ticket("a")).await.is_ok());
}
