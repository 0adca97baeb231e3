//! The one place that writes to Nomad or the cloud. Each write comes straight after a check of the permit.

use std::{sync::Arc, time::Duration};

use tidewright_sdk::{Error, Result, duration::after, target::Began};

use super::GroupEngine;
use crate::{
    Cloud, CloudError, HookAnswer, Nomad, Vacancy,
    mark::REQUEST,
    memory::{Attempts, Refusal},
    plan::{Comeback, Step},
    writers::Writing,
};

/// How soon to look again after a terminate call.
const SOON: Duration = Duration::from_secs(2);

impl<C: Cloud, N: Nomad> GroupEngine<'_, C, N> {
    /// The caller has been the pool's writer since before the reads that the step rests on.
    pub(super) async fn write(&self, step: &Step, _: &Writing<'_>) -> Result<()> {
        if !(self.outside.permitted)() {
            return Err(Error::declined("its permit has run out"));
        }
        let nomad = self.outside.nomad;
        match step {
            Step::Raise { group, to, .. } => {
                let answer = self.outside.cloud.raise_desired(group, *to).await;
                self.cloud().note_write(group);
                let launches = &mut self.memory.lock().launches;
                launches.failure = None;
                if let (Err(CloudError::Refused(why)), true) = (&answer, self.settings.is_one_of_several) {
                    launches.back_off(format!("its order was refused: {why}"), self.settings.backoff, self.now());
                }
                answer?;
            }
            Step::Withdraw { group, to, places, .. } => {
                let answer = match places {
                    Some(places) => self.outside.cloud.delete_failed_places(group, places).await,
                    None => self.outside.cloud.withdraw(group, *to).await,
                };
                self.cloud().note_write(group);
                answer?;
            }
            Step::StartDrain { node, drain, mark } => {
                nomad.drain(&node.id, Some(*drain), mark.to_meta()).await?;
                let began = Began { instance: mark.instance.clone(), cause: mark.cause, at: self.now() };
                self.memory.lock().note_began(began);
            }
            Step::RepeatDrain { node, drain, mark } | Step::Park { node, drain, mark } => {
                nomad.drain(&node.id, Some(*drain), mark.to_meta()).await?
            }
            Step::Hook { hook, instance, answer } => {
                let is_held = self.outside.cloud.answer_hook(&self.settings.group, hook, instance, *answer).await?;
                let mut memory = self.memory.lock();
                let held = memory.hooks.held.entry(instance.clone()).or_default();
                held.is_done = !is_held || *answer == HookAnswer::Release;
                let is_first = held.last_heartbeat.replace(self.now()).is_none();
                if !is_held || !(is_first || held.is_done) {
                    return Ok(());
                }
            }
            Step::CancelDrain { node, mark, .. } => nomad.drain(&node.id, None, mark.to_meta()).await?,
            Step::MakeEligible { node, instance, .. } => {
                nomad.make_eligible(&node.id).await?;
                self.memory.lock().attempts.remove(instance);
            }
            Step::Terminate { instance, .. } | Step::Replace { instance } => {
                let vacancy = if let Step::Terminate { vacancy, .. } = step { *vacancy } else { Vacancy::Refill };
                if !self.terminate(instance, vacancy).await {
                    return Ok(());
                }
            }
            Step::ClearRequest { node } => nomad.set_meta(&node.id, REQUEST, "").await?,
            Step::Purge { node, .. } => nomad.purge(&node.id).await?,
        }
        if step.is_a_warning() {
            tracing::warn!("{step}")
        } else {
            tracing::info!("{step}")
        }
        Ok(())
    }

    /// Undoes a retirement, unless someone else has taken the node over. Returns whether it did.
    pub(super) async fn take_back(
        &self,
        node: &str,
        group: &str,
        why: Comeback,
        writing: &Writing<'_>,
    ) -> Result<bool> {
        for _ in 0..2 {
            let fresh = self.outside.nomad.node(node).await?;
            let Some(step) = fresh.and_then(|node| Step::to_take_back(Arc::new(node), group, why.clone())) else {
                break;
            };
            self.write(&step, writing).await?;
            if matches!(step, Step::MakeEligible { .. }) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Returns whether the cloud took the call. Any other answer is remembered, for the next plan.
    async fn terminate(&self, instance: &str, vacancy: Vacancy) -> bool {
        let answer = self.outside.cloud.terminate_in(&self.settings.group, instance, vacancy).await;
        self.cloud().note_write(&self.settings.group);
        let now = self.now();
        let interval = self.settings.retry_interval;
        let mut memory = self.memory.lock();
        memory.poll_by(after(now, SOON.min(interval)));
        let attempts = memory.attempts.entry(instance.into()).or_insert_with(|| Attempts::new(now));
        match answer.clone() {
            Ok(()) => {
                attempts.accepted = true;
                attempts.last_error = None;
            }
            Err(CloudError::Busy(error)) => attempts.failed(error, false, interval, now),
            Err(CloudError::Unsure(error)) => attempts.failed(error, true, interval, now),
            Err(CloudError::Refused(why)) => {
                tracing::warn!("terminating {instance} was refused: {why}");
                attempts.refused = Some(why.clone());
                memory.refusal = Some(Refusal { at: now, instance: instance.into(), why });
            }
        }
        answer.is_ok()
    }
}
