//! Background work: moves each retirement on by a step, and replaces instances that never joined.

use std::{sync::Arc, time::Duration};

use tidewright_nomad::{Alloc, ClientStatus, NodeStatus};
use tidewright_sdk::{Result, duration::after};

use super::Engine;
use crate::{
    Cloud, CloudError, Drain, Lifecycle, Nomad, Vacancy,
    census::{Census, Standing},
    mark::Mark,
    memory::{Attempts, Refusal},
    retirement::{Retirement, Stage, Step},
};

/// How soon to look again after a write.
const SOON: Duration = Duration::from_secs(2);
/// A pass starts no more steps after this long, since a `Scale` may be waiting for its turn.
const LONGEST_PASS: Duration = Duration::from_secs(5);
/// How long Nomad gets to end a drain that has nothing left to wait for.
const IDLE_DRAIN: Duration = Duration::from_secs(5);
/// Nomad looks at a drain again only if its deadline changes, so a repeat always has one. No work is left for it to stop.
const REPEAT_DEADLINE: Duration = Duration::from_secs(60);

impl<C: Cloud, N: Nomad> Engine<'_, C, N> {
    /// One pass. It is cheap to call often: the cloud is read only when a marked node has changed or a poll is due.
    pub async fn advance(&self) {
        let trouble = match self.is_due().await {
            Ok(false) => return,
            Ok(true) => self.pass().await.err().map(|error| error.to_string()),
            // The view reports its own outages.
            Err(_) => return,
        };
        if let Some(trouble) = &trouble {
            self.poll_by(after((self.now)(), self.settings.retry_interval.mul_f64(0.5 + fastrand::f64())));
            if self.memory().trouble.is_none() {
                tracing::warn!("the retirements of {} are waiting: {trouble}", self.settings.group);
            }
        }
        self.memory().trouble = trouble;
    }

    async fn is_due(&self) -> Result<bool> {
        let group = self.memory().group.clone();
        let marked = self.nomad.read(|cluster| {
            let marked = cluster.nodes().filter(|node| {
                let is_marked =
                    Mark::on(node).is_some_and(|mark| group.as_ref().is_none_or(|group| *group == mark.group));
                is_marked || (node.has_drained_itself() && self.settings.pool.has(node))
            });
            let running =
                |node: &str| cluster.allocs_on(node).filter(|alloc| alloc.status != ClientStatus::Ended).count();
            marked.map(|node| (node.id.clone(), node.modify_index, running(&node.id))).collect::<Vec<_>>()
        });
        let marked = marked.await?;
        let (mut memory, now) = (self.memory(), (self.now)());
        let waits_for_a_join = self.settings.replace_never_joined && !memory.nodeless_since.is_empty();
        if waits_for_a_join {
            memory.next_poll = memory.next_poll.min(after(now, self.settings.retry_interval));
        }
        let due = marked != memory.seen || now >= memory.next_poll;
        if due {
            (memory.seen, memory.next_poll) = (marked, jiff::Timestamp::MAX);
        }
        Ok(due)
    }

    fn poll_by(&self, time: jiff::Timestamp) {
        let mut memory = self.memory();
        memory.next_poll = memory.next_poll.min(time);
    }

    async fn pass(&self) -> Result<()> {
        let census = self.census().await?;
        let ends = after((self.now)(), LONGEST_PASS);
        if census.awaits_the_cloud() {
            self.poll_by(after((self.now)(), self.settings.retry_interval));
        }
        self.time_idle_drains(&census);
        // One node's trouble must not hold up the others.
        let (mut outcome, mut retirements) = (Ok(()), Vec::from_iter(&census.retirements));
        fastrand::shuffle(&mut retirements);
        for retirement in retirements {
            if (self.now)() >= ends {
                self.poll_by(ends);
                return outcome;
            }
            let retry = self.memory().attempts.get(&retirement.mark.instance).map(|attempts| attempts.not_before);
            retry.into_iter().filter(|time| *time > (self.now)()).for_each(|time| self.poll_by(time));
            if self.step_of(retirement, &census) != Step::Wait {
                outcome = outcome.and(self.step(&retirement.node.id).await);
            }
        }
        outcome = outcome.and(self.purge_shut_down(&census).await);
        if self.settings.replace_never_joined
            && census.members.iter().any(|member| member.standing == Standing::NeverJoined)
        {
            outcome = outcome.and(self.replace_never_joined().await);
        }
        outcome
    }

    fn time_idle_drains(&self, census: &Census) {
        let (mut memory, now) = (self.memory(), (self.now)());
        let idle =
            census.retirements.iter().filter(|retirement| retirement.is_idle).map(|retirement| &retirement.node.id);
        memory.repeat_at = idle
            .map(|node| (node.clone(), memory.repeat_at.get(node).copied().unwrap_or(after(now, IDLE_DRAIN))))
            .collect();
        memory.next_poll =
            memory.repeat_at.values().copied().filter(|time| *time > now).fold(memory.next_poll, Ord::min);
    }

    fn step_of(&self, retirement: &Retirement, census: &Census) -> Step {
        retirement.next_step(census, self.settings, &self.memory(), (self.now)())
    }

    /// Decides again on fresh reads, with the node last, since that is what an operator changes.
    async fn step(&self, node: &str) -> Result<()> {
        let sight = self.check_sight().await;
        let census = self.census().await?;
        let work = self.nomad.work_on(node).await?;
        let Some(fresh) = self.nomad.node(node).await?.map(Arc::new) else { return Ok(()) };
        let Some(retirement) =
            Retirement::of(&fresh, work.allocs.iter(), &census.group, &census.members, C::INSTANCE_ATTRIBUTE)
        else {
            return Ok(());
        };
        let instance = &retirement.mark.instance;
        let copying: Vec<_> = work.copying.iter().map(Alloc::label).collect();
        if retirement.stage == Stage::Empty {
            let limit = after((self.now)(), self.settings.disk_copy_timeout);
            self.memory().note_disk_copies(node, copying.clone(), limit);
        }
        match self.step_of(&retirement, &census) {
            Step::Wait | Step::AwaitDiskCopies => {}
            Step::Park => {
                let mark = Mark { after: fresh.modify_index, parked: true, repeated: false, ..retirement.mark };
                let drain = Drain { deadline: REPEAT_DEADLINE, ignore_system_jobs: mark.ignore_system_jobs };
                self.check_permit()?;
                self.nomad.drain(node, Some(drain), mark.to_meta()).await?;
                tracing::info!("{} stays ineligible while its instance is in the warm pool", fresh.name);
            }
            Step::RepeatDrain => {
                sight?;
                let mark = Mark { after: fresh.modify_index, repeated: true, ..retirement.mark };
                let drain = Drain { deadline: REPEAT_DEADLINE, ignore_system_jobs: mark.ignore_system_jobs };
                self.check_permit()?;
                self.nomad.drain(node, Some(drain), mark.to_meta()).await?;
                tracing::info!(
                    "sent the drain of {} again, since its work has ended and Nomad has not ended it",
                    fresh.name
                );
            }
            Step::TakeBack(why) => drop(self.take_back(node, &census.group.id, &why).await?),
            Step::Terminate => {
                sight?;
                if self.terminate(instance, Vacancy::Close).await? {
                    tracing::info!("terminating {instance}, whose node {} has drained", fresh.name);
                    if !copying.is_empty() {
                        let copying = copying.join(", ");
                        tracing::warn!("node_disk_copy_timeout ran out: {copying} may lose the disk on {instance}");
                    }
                }
            }
            Step::Purge => {
                // While its machine runs, a client would register again.
                let running = fresh.status != NodeStatus::Down;
                if !running
                    || !self
                        .cloud
                        .activities(&self.settings.group)
                        .await?
                        .unfinished
                        .iter()
                        .any(|what| what.contains(instance))
                {
                    self.check_permit()?;
                    self.nomad.purge(node).await?;
                    tracing::info!("purged {}, whose instance {instance} is gone", fresh.name);
                }
            }
        }
        Ok(())
    }

    /// `drain_on_shutdown` erases our mark, so these nodes go by whether their instances were the group's.
    async fn purge_shut_down(&self, census: &Census) -> Result<()> {
        if !(self.settings.purge || census.group.reuses_instances) || census.outage().is_some() {
            return Ok(());
        }
        for node in &census.shut_down {
            let Some(instance) = node.attributes.get(C::INSTANCE_ATTRIBUTE) else { continue };
            let remembered = self.memory().was_member.get(instance).copied();
            let was_member = match remembered {
                Some(known) => known,
                None => self.cloud.has_terminated(&self.settings.group, instance).await?,
            };
            self.memory().was_member.insert(instance.into(), was_member);
            if was_member && self.nomad.node(&node.id).await?.is_some_and(|fresh| fresh.status == NodeStatus::Down) {
                self.check_permit()?;
                self.nomad.purge(&node.id).await?;
                tracing::info!("purged {}, whose instance {instance} is gone", node.name);
            }
        }
        Ok(())
    }

    /// Returns whether the cloud took the call.
    async fn terminate(&self, instance: &str, vacancy: Vacancy) -> Result<bool> {
        self.check_permit()?;
        let answer = self.cloud.terminate(instance, vacancy).await;
        let now = (self.now)();
        self.poll_by(after(now, SOON.min(self.settings.retry_interval)));
        let mut memory = self.memory();
        let attempts = memory.attempts.entry(instance.into()).or_insert_with(|| Attempts::new(now));
        match answer {
            Ok(()) => (attempts.accepted, attempts.last_error) = (true, None),
            Err(CloudError::Busy(error)) => attempts.failed(error, false, self.settings.retry_interval, now),
            Err(CloudError::Unsure(error)) => attempts.failed(error, true, self.settings.retry_interval, now),
            Err(CloudError::Refused(error)) => {
                tracing::warn!("terminating {instance} was refused: {error}");
                attempts.refused = Some(error.clone());
                memory.refusal = Some(Refusal { at: now, instance: instance.into(), why: error });
                return Ok(false);
            }
        }
        Ok(attempts.accepted)
    }

    /// One at a time, and only on a fresh list of every node.
    async fn replace_never_joined(&self) -> Result<()> {
        self.nomad.sync_nodes().await?;
        let census = self.census().await?;
        // A live node without an instance ID could be on any of them.
        let anonymous = self.nomad.read(|cluster| {
            self.settings
                .pool
                .nodes(cluster)
                .any(|node| node.status != NodeStatus::Down && node.attributes.get(C::INSTANCE_ATTRIBUTE).is_none())
        });
        if anonymous.await?
            || census.too_many_unseen().is_some()
            || census.group.no_terminations.is_some()
            || census.group.unusable.is_some()
        {
            return Ok(());
        }
        let now = (self.now)();
        let due = census
            .members
            .iter()
            .filter(|member| member.standing == Standing::NeverJoined)
            .map(|member| &member.instance)
            .find(|instance| {
                let memory = self.memory();
                let may_ask_again = |attempts: &Attempts| {
                    now >= attempts.not_before && (attempts.refused.is_none() || memory.recent_refusal(now).is_none())
                };
                let rested = memory.attempts.get(&instance.id).is_none_or(may_ask_again);
                rested
                    && instance.lifecycle == Lifecycle::InService
                    && !(instance.protected && self.settings.respect_protection)
            });
        if let Some(instance) = due
            && self.terminate(&instance.id, Vacancy::Refill).await?
        {
            tracing::warn!("replacing {}, which never joined Nomad", instance.id);
        }
        Ok(())
    }
}
