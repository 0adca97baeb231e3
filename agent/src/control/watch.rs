//! Wakes a policy before its interval, when a plugin says that one of its queries is worth reading early.

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use futures_util::{StreamExt, future::join_all};
use tidewright_decision::{Check, Policy};
use tidewright_sdk::Result;
use tokio::{
    sync::Notify,
    time::{Instant, sleep},
};

use crate::{
    host::{Host, Process, Wakes},
    plugin::PluginKind,
};

/// A stream that ends sooner, without a wake, is for a query that is never worth reading early.
const AT_ONCE: Duration = Duration::from_secs(5);

/// Returns once none of the queries is worth watching.
pub async fn keep_watching(host: &Host, policy: &Policy, woken: &Notify) {
    let mut checks: Vec<&Check> = policy.checks.iter().filter(|check| !check.query.is_empty()).collect();
    checks.sort_by_key(|check| (&check.source, &check.query));
    checks.dedup_by_key(|check| (&check.source, &check.query));
    let watch = |check| async move {
        let mut watch = Watch { host, policy, check, woken, watched: None };
        while watch.follow().await != Ok(false) {
            sleep(Duration::from_secs(1)).await;
        }
    };
    join_all(checks.into_iter().map(watch)).await;
}

struct Watch<'a> {
    host: &'a Host,
    policy: &'a Policy,
    check: &'a Check,
    woken: &'a Notify,
    /// The process of the last stream.
    watched: Option<Weak<dyn Process>>,
}

struct Opened {
    process: Arc<dyn Process>,
    configurations: u32,
    wakes: Wakes,
}

impl Watch<'_> {
    async fn open(&self) -> Result<Option<Opened>> {
        if self.check.asks_the_target {
            let process = self.host.process(PluginKind::Target, &self.policy.target.label).await?;
            let configurations = process.configurations();
            if let Some(wakes) = process.watch_pool(&self.check.query).await? {
                return Ok(Some(Opened { process, configurations, wakes }));
            }
        }
        let process = self.host.process(PluginKind::Apm, &self.check.source).await?;
        let configurations = process.configurations();
        Ok(process.watch(&self.check.query).await?.map(|wakes| Opened { process, configurations, wakes }))
    }

    /// Follows one stream to its end. Returns whether another is worth opening.
    async fn follow(&mut self) -> Result<bool> {
        let Some(Opened { process, configurations, mut wakes }) = self.open().await? else { return Ok(false) };
        let opened = Instant::now();
        let watched = Arc::downgrade(&process);
        drop(process);
        // A new process cannot say what changed while there was none, and has not been told the target's reach.
        if self.watched.replace(watched.clone()).is_some_and(|before| !before.ptr_eq(&watched)) {
            self.woken.notify_one();
        }
        let mut has_woken = false;
        while let Some(wake) = wakes.next().await {
            wake?;
            self.woken.notify_one();
            has_woken = true;
        }
        // A plugin may end its streams when it is configured again, even by a reload that then fails.
        let was_left_alone = watched.upgrade().is_some_and(|process| process.configurations() == configurations);
        Ok(has_woken || opened.elapsed() > AT_ONCE || !was_left_alone)
    }
}
