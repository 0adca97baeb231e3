//! Carries out a decision: one action at a time for each target, and only while it still stands.

use std::{sync::Arc, time::Duration};

use tidewright_decision::{Change, Decision, Direction, PolicyMemory, Reason, TargetMemory, duration::after};
use tidewright_sdk::{
    Error, Result,
    target::{Action, Scaled},
    wire::{Meta, POLICY_ID},
};
use tokio::time::{Instant, timeout};

use super::{
    evaluation::{Evaluation, Seen},
    ledger::{Acted, Serial},
    messages::Message,
    term::Term,
};
use crate::{plugin::PluginKind, policy::Spec};

/// A decision that has waited longer for a worker is stale, and is made again.
const LONGEST_QUEUE: Duration = Duration::from_secs(30);
/// A call that takes longer is shown as under way.
const SHOWN_AFTER: Duration = Duration::from_secs(2);
/// How soon a policy whose target was busy or changing looks again.
const SOON: Duration = Duration::from_secs(5);

pub struct Actor<'a> {
    pub term: &'a Term,
    pub serial: Serial,
    pub spec: &'a Arc<Spec>,
    pub change: Change,
}

impl Actor<'_> {
    /// Leaves in `decision` and in `memory` what was done, and not what was asked for.
    pub async fn act(&self, decision: &mut Decision, memory: &mut PolicyMemory) {
        let Term { services, control, authority, .. } = self.term;
        let Change { direction, from, .. } = self.change;
        let serial = self.serial;
        let policy = &self.spec.policy;
        if let Some(acting) = control.ask(|reply| Message::BeginAction { serial, direction, reply }).await.flatten() {
            decision.retry_at = Some(after(services.now(), SOON));
            return decision.overrule(Reason::TargetBusy { policy: acting.policy, since: acting.since });
        }
        let outcome =
            if authority.is_shadow() { Ok(Scaled::AsAsked) } else { self.scale_with_a_worker(decision).await };
        let now = services.now();
        let acted = match outcome.and_then(|scaled| self.heed(scaled, decision)) {
            Ok(reached) => {
                let mut target = TargetMemory::default();
                memory.acted(policy, &mut target, from, reached, now);
                Some(Acted { cooldowns: memory.cooldowns, delays_scale_in: target.delays_scale_in })
            }
            Err(reason) => {
                if let Reason::ScaleFailed { error } = &reason {
                    memory.failed(policy, direction, error.clone(), fastrand::f64(), now);
                    services.telemetry.policy_error(policy, "scale");
                }
                // A policy that relies on being woken may not be woken again for the same work.
                decision.retry_at = (direction == Direction::Out).then(|| after(now, SOON));
                decision.overrule(reason);
                None
            }
        };
        control.tell(Message::EndAction { serial, acted });
    }

    /// Returns the count that the target went to, which is taken to lie on the way.
    fn heed(&self, scaled: Scaled, decision: &mut Decision) -> Result<u32, Reason> {
        let Change { from, to, .. } = self.change;
        let Scaled::Partly { reached, why } = scaled else { return Ok(to) };
        let reached = reached.clamp(from.min(to), from.max(to));
        if reached == from {
            return Err(Reason::Declined { why });
        } else if reached != to {
            decision.cut_short(reached, why);
        }
        Ok(reached)
    }

    async fn scale_with_a_worker(&self, decision: &Decision) -> Result<Scaled, Reason> {
        let policy = &self.spec.policy;
        let workers = self.term.workers_for(policy.kind);
        let worker = timeout(policy.interval.min(LONGEST_QUEUE), workers.free.acquire()).await;
        let _worker = worker.map_err(|_| Reason::NoWorker { workers: workers.size })?;
        self.term.control.tell(Message::SetDue { serial: self.serial, due: None });

        let started = Instant::now();
        let outcome = self.scale_and_show(decision).await;
        let labels = [
            ("policy_id", policy.id.as_str()),
            ("target_name", &policy.target.label),
            ("plugin_name", &policy.target.label),
        ];
        let telemetry = &self.term.services.telemetry;
        telemetry.time("scale.invoke_ms", &labels[..2], started.elapsed());
        telemetry.time("plugin.target.scale.invoke_ms", &labels, started.elapsed());
        match outcome {
            Ok(scaled) => {
                telemetry.count("scale.invoke.success_count", &labels);
                Ok(scaled)
            }
            Err(Error::Declined(why)) => Err(Reason::Declined { why }),
            Err(Error::Failed(error)) => {
                telemetry.count("scale.invoke.error_count", &labels);
                Err(Reason::ScaleFailed { error })
            }
        }
    }

    async fn scale_and_show(&self, decision: &Decision) -> Result<Scaled> {
        let since = self.term.services.now();
        let mut call = std::pin::pin!(self.scale(decision));
        if let Ok(outcome) = timeout(SHOWN_AFTER, &mut call).await {
            return outcome;
        }
        let mut waiting = decision.clone();
        waiting.reasons.lead_with(Reason::Acting { since });
        tracing::info!("{}", waiting.summary(&self.spec.policy.name));
        let evaluation = Evaluation::new(self.spec.clone(), Arc::new(waiting), Seen::default());
        self.term.control.tell(Message::Show { serial: self.serial, evaluation, is_finished: false });
        call.await
    }

    async fn scale(&self, decision: &Decision) -> Result<Scaled> {
        let Term { services, control, authority, .. } = self.term;
        let policy = &self.spec.policy;
        let target = services.host.process(PluginKind::Target, &policy.target.label).await?;
        let mut action = self.action(decision);
        // The process may be a new one since the decision, and have yet to show whether it checks the count itself.
        if target.is_plain() != Some(false) {
            let status = target.status(policy, false).await?;
            if status.not_ready.is_some() {
                return Err(Error::declined("it is no longer ready"));
            }
            action.check_count(status.capacity().count())?;
        }

        // No other process is waited for between these checks and the call.
        let ask = |reply| Message::ClearAction {
            serial: self.serial,
            spec: self.spec.clone(),
            direction: self.change.direction,
            reply,
        };
        let max =
            control.ask(ask).await.unwrap_or(Err("this agent is no longer the leader")).map_err(Error::declined)?;
        let until =
            authority.permit_until(services.now()).ok_or_else(|| Error::declined("this agent's lease has run out"))?;
        action.max = Some(max);
        action.permit_until = (!policy.dry_run).then_some(until);
        target.scale(policy, action).await
    }

    fn action(&self, decision: &Decision) -> Action {
        let policy = &self.spec.policy;
        let mut meta = Meta::new();
        meta.insert(POLICY_ID.into(), policy.id.as_str().into());
        if policy.dry_run {
            meta.insert("nomad_autoscaler.dry_run".into(), true.into());
            meta.insert("nomad_autoscaler.dry_run.count".into(), self.change.to.into());
        }
        Action {
            count: (!policy.dry_run).then_some(self.change.to),
            reason: decision.reasons.to_string(),
            meta,
            decided_on: Some(self.change.from),
            serving: Some(decision.serving),
            ..Action::default()
        }
    }
}
