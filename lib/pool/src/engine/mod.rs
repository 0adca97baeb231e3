//! The shell around the pure parts: it reads, asks them, and writes. Every write comes straight after a permit check.
//!
//! The caller runs at most one of [`Engine::scale`] and [`Engine::advance`] at a time for a group. Either may be cut
//! off between any two calls; nothing that it needs to carry on lives only in memory.

mod advance;
mod scale;

use std::sync::{Mutex, MutexGuard, PoisonError};

use jiff::Timestamp;
use tidewright_nomad::Sight;
use tidewright_sdk::{
    Error, Result,
    duration::after,
    target::{Ask, Status},
};

use crate::{
    Cloud, Memory, Nomad, Settings,
    census::Census,
    mark::{Claim, Mark, claim},
    report,
};

pub struct Engine<'a, C, N> {
    pub cloud: &'a C,
    pub nomad: &'a N,
    pub settings: &'a Settings,
    pub memory: &'a Mutex<Memory>,
    pub now: &'a (dyn Fn() -> Timestamp + Sync),
    pub permitted: &'a (dyn Fn() -> bool + Sync),
}

impl<C: Cloud, N: Nomad> Engine<'_, C, N> {
    /// Changes nothing, and needs no permit.
    pub async fn status(&self, ask: Ask) -> Result<Status> {
        let group = self.cloud.survey(&self.settings.group).await?;
        // Activities explain; only a strict pool depends on them.
        let (activities, unread) = match self.cloud.activities(&self.settings.group).await {
            Ok(activities) => (activities, None),
            Err(error) if self.settings.strict.activities => return Err(error.into()),
            Err(error) => (Default::default(), Some(error.to_string())),
        };
        let status = self.nomad.read(|cluster| {
            let (mut memory, now) = (self.memory(), (self.now)());
            let census = Census::take(group, cluster, C::INSTANCE_ATTRIBUTE, self.settings, &mut memory, now);
            // Nothing in Nomad shows that a parked node's instance is back.
            if !census.retirements.is_empty() {
                memory.next_poll = memory.next_poll.min(after(now, self.settings.retry_interval));
            }
            let mut status = report::status(&census, cluster, &activities, self.settings, &memory, now);
            // The last event is unknown, so it may have been just now. A plain host would start a cooldown at every call.
            status.last_event = status.last_event.max((unread.is_some() && ask != Ask::Plain).then_some(now));
            status.warnings.extend(unread);
            if ask == Ask::Members {
                status.members = report::members(&census, cluster, C::INSTANCE_ATTRIBUTE, self.settings);
            }
            status
        });
        Ok(status.await?)
    }

    fn memory(&self) -> MutexGuard<'_, Memory> {
        self.memory.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// A fresh read of the group, joined with the watched nodes.
    async fn census(&self) -> Result<Census> {
        let group = self.cloud.survey(&self.settings.group).await?;
        let census = self.nomad.read(|cluster| {
            Census::take(group, cluster, C::INSTANCE_ATTRIBUTE, self.settings, &mut self.memory(), (self.now)())
        });
        Ok(census.await?)
    }

    fn check_permit(&self) -> Result<()> {
        if (self.permitted)() { Ok(()) } else { Err(Error::declined("its permit has run out")) }
    }

    /// Nomad shows a busy node as empty to a token that may not read its allocations.
    async fn check_sight(&self) -> Result<()> {
        let gap = match self.nomad.sight().await? {
            Sight::Everything => return Ok(()),
            Sight::KnownNamespaces if self.settings.trust_token => return Ok(()),
            Sight::KnownNamespaces => "every namespace".into(),
            Sight::Blind(namespace) => format!("the namespace {namespace}"),
        };
        Err(Error::declined(format!(
            "the Nomad token cannot see allocations in {gap}, so a busy node could look empty; grant read-job on namespace \"*\""
        )))
    }

    /// Undoes a retirement, unless someone else has taken the node over. Returns whether it did.
    ///
    /// It takes two writes, because only the eligibility call makes Nomad retry blocked work. The first leaves a mark
    /// that says so, in case we die between them.
    async fn take_back(&self, node: &str, group: &str, why: &str) -> Result<bool> {
        for _ in 0..2 {
            let Some(fresh) = self.nomad.node(node).await? else { break };
            let Claim::Ours(mark) = claim(&fresh, group) else { break };
            self.check_permit()?;
            if fresh.draining {
                self.nomad.drain(node, None, Mark { returning: true, ..mark }.to_meta()).await?;
            } else {
                self.nomad.make_eligible(node).await?;
                self.memory().attempts.remove(&mark.instance);
                tracing::info!("took back {} ({}): {why}", fresh.name, mark.instance);
                return Ok(true);
            }
        }
        Ok(false)
    }
}
