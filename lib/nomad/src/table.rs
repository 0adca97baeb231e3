//! Follows the index of one of Nomad's tables, for the changes that the event stream does not tell of.

use std::time::Duration;

use serde::de::IgnoredAny;
use tokio::{sync::watch, time::sleep};
use tokio_util::task::AbortOnDropHandle;

use crate::Client;

/// Nomad keeps a blocking query's connection until this is over, even if the caller has gone.
const WAIT: Duration = Duration::from_secs(120);
const PAUSE: Duration = Duration::from_millis(100);
const RETRY: Duration = Duration::from_secs(5);

/// It holds one connection, and should outlive the streams that rely on it.
pub struct Table {
    /// None while it cannot be read. It is sent again after every failure, since anything may have changed.
    pub index: watch::Receiver<Option<u64>>,
    _task: AbortOnDropHandle<()>,
}

impl Table {
    /// `list` is the route that lists the table, such as `nodes`.
    pub fn watch(client: Client, list: &'static str) -> Self {
        let (sender, index) = watch::channel(None);
        Self { index, _task: AbortOnDropHandle::new(tokio::spawn(follow(client, list, sender))) }
    }
}

async fn follow(client: Client, list: &str, index: watch::Sender<Option<u64>>) {
    loop {
        let known = *index.borrow();
        match client.wait::<IgnoredAny>(&[list], &[("per_page", "1")], known.unwrap_or(0), WAIT).await {
            Ok(listed) => {
                let newest = Some(listed.index.max(1));
                index.send_if_modified(|index| std::mem::replace(index, newest) != newest);
                sleep(PAUSE).await;
            }
            Err(_) => {
                index.send_replace(None);
                sleep(RETRY).await;
            }
        }
    }
}
