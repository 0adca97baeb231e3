//! Hands the cloud's notices to the policies that they concern. A message is deleted only once nothing is left to do for it.

use std::{collections::BTreeSet, time::Duration};

use jiff::Timestamp;
use tidewright_nomad::NodeStatus;
use tidewright_sdk::{Result, duration::between};

use super::{PoolTarget, Provider, background::Task, lock};
use crate::{Message, Notice, Threat, identity::Identity, permits::Mandate};

/// A message about a node that no policy has claimed is kept so long, for a policy that has yet to start.
const UNCLAIMED: Duration = Duration::from_secs(600);
const AFTER_A_FAILURE: Duration = Duration::from_secs(5);

/// By instance.
#[derive(Default)]
struct Outcome {
    failed: BTreeSet<String>,
    unclaimed: BTreeSet<String>,
}

impl<C: Provider> PoolTarget<C> {
    /// Returns whether there was any message.
    pub(super) async fn read_the_queue(&self) -> bool {
        let read = self.read_once().await;
        let trouble = read.as_ref().err().map(|error| format!("notices are not being followed: {error}"));
        let before = std::mem::replace(&mut *lock(&self.queue_trouble), trouble.clone());
        if let Some(trouble) = trouble {
            if before.is_none() {
                tracing::warn!("{trouble}");
            }
            tokio::time::sleep(AFTER_A_FAILURE).await;
        }
        read == Ok(true)
    }

    async fn read_once(&self) -> Result<bool> {
        let messages = self.cloud.receive().await?;
        let notices: Vec<Notice> = messages.iter().flat_map(|message| message.notices.clone()).collect();
        let outcome = self.hand_out(&notices).await?;
        let must_stay = |message: &Message| {
            let is_young = between(message.sent_at, Timestamp::now()) < UNCLAIMED;
            let is_open =
                |instance| outcome.failed.contains(instance) || (is_young && outcome.unclaimed.contains(instance));
            message.notices.iter().any(|notice| is_open(&notice.instance))
        };
        for message in &messages {
            if !must_stay(message) && self.is_permitted(&Task::Queue) {
                self.cloud.delete(message).await?;
            }
        }
        Ok(!messages.is_empty())
    }

    async fn hand_out(&self, notices: &[Notice]) -> Result<Outcome> {
        let nodes = self.queries.view.read(|cluster| {
            let named = cluster.nodes().filter_map(|node| {
                let instance = Identity::on::<C>().instance_of(node)?.into_owned();
                notices.iter().any(|notice| notice.instance == instance).then(|| (instance, node.clone()))
            });
            named.filter(|(_, node)| node.status != NodeStatus::Down).collect::<Vec<_>>()
        });
        let nodes = if notices.is_empty() { Vec::new() } else { nodes.await? };
        let mut outcome =
            Outcome { unclaimed: nodes.iter().map(|(instance, _)| instance.clone()).collect(), ..Outcome::default() };
        let tasks: Vec<Task> =
            lock(&self.permits).keys().filter(|task| matches!(task, Task::Lineup(_))).cloned().collect();
        for task in tasks {
            let Some(Mandate { lineup, intent }) = self.mandate(&task) else { continue };
            // An instance with no node may be one of its own that is still booting.
            let may_be_its = |notice: &&Notice| match nodes.iter().find(|(instance, _)| *instance == notice.instance) {
                Some((instance, node)) => outcome.unclaimed.contains(instance) && lineup.settings.pool.has(node),
                None => notice.threat != Threat::Stopped,
            };
            let its: Vec<Notice> = notices.iter().filter(may_be_its).cloned().collect();
            if its.is_empty() {
                continue;
            }
            match self.engine(&lineup, &|| self.is_permitted(&task)).heed(&its, intent).await {
                Ok(heeded) => {
                    outcome.unclaimed.retain(|instance| !heeded.done.contains(instance));
                    outcome.failed.extend(heeded.failed);
                }
                Err(error) => {
                    tracing::warn!("the notices for {} will be tried again: {error}", lineup.naming);
                    outcome.failed.extend(its.into_iter().map(|notice| notice.instance));
                }
            }
        }
        Ok(outcome)
    }
}
