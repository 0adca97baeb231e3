//! Carries out a decision: one action at a time for each target, and only while it still stands.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use tidewright_decision::{Decision, Direction, Kind, Reason, duration::after};
use tidewright_sdk::{
    Error, Result,
    target::Action,
    wire::{Meta, POLICY_ID},
};
use tokio::time::{Instant, timeout};

use super::{Control, Runner};
use crate::{host, policy::Spec, shared::Locked};

/// A decision that has waited longer for a worker is stale, and is made again.
const LONGEST_QUEUE: Duration = Duration::from_secs(30);
/// A call that takes longer is shown as under way.
const SHOWN_AFTER: Duration = Duration::from_secs(2);
/// How soon a policy whose target was busy or changing looks again.
const SOON: Duration = Duration::from_secs(5);

impl Runner {
    /// Overrules `decision` if its action did not happen.
    pub(super) async fn act(&self, control: &Control, spec: &Arc<Spec>, decision: &mut Decision) {
        let (Some((direction, from, to)), policy) = (decision.action(), &spec.policy) else { return };
        let outcome = if control.shadow {
            Ok(())
        } else {
            let busy = self.target.locked().acting.clone();
            if let Some((policy, since)) = busy {
                decision.retry_at = Some(after(Timestamp::now(), SOON));
                return decision.overrule(&Reason::TargetBusy { policy, since });
            }
            self.target.locked().acting = Some((policy.name.clone(), Timestamp::now()));
            let outcome = self.act_with_a_worker(control, spec, decision).await;
            self.target.locked().acting = None;
            outcome
        };

        let (mut target, mut state, now) = (self.target.locked(), self.state.locked(), Timestamp::now());
        match outcome {
            Ok(()) => {
                state.memory.acted(policy, &mut target.memory, from, to, now);
                control.services.unsaved.notify_one();
            }
            Err(reason) => {
                if let Reason::ScaleFailed { error } = &reason {
                    state.memory.failed(policy, direction, error.clone(), fastrand::f64(), now);
                    control.services.telemetry.policy_error(policy, "scale");
                }
                // A policy that relies on being woken may not be woken again for the same work.
                decision.retry_at = (direction == Direction::Out).then(|| after(now, SOON));
                decision.overrule(&reason);
            }
        }
    }

    async fn act_with_a_worker(&self, control: &Control, spec: &Arc<Spec>, decision: &Decision) -> Result<(), Reason> {
        let (policy, telemetry) = (&spec.policy, &control.services.telemetry);
        let (free, workers) = &control.workers[usize::from(policy.kind == Kind::Horizontal)];
        let _worker = timeout(policy.interval.min(LONGEST_QUEUE), free.acquire())
            .await
            .map_err(|_| Reason::NoWorker { workers: *workers })?;
        self.state.locked().due = None;

        let (started, since) = (Instant::now(), Timestamp::now());
        let mut call = std::pin::pin!(self.scale(control, spec, decision));
        let outcome = match timeout(SHOWN_AFTER, &mut call).await {
            Ok(outcome) => outcome,
            Err(_) => {
                let mut waiting = decision.clone();
                waiting.lead_with(&Reason::Acting { since });
                tracing::info!("{}: {}. {}", policy.name, waiting.headline(), waiting.reasons.join(" "));
                self.show(spec, Arc::new(waiting), Vec::new());
                call.await
            }
        };
        let labels = [
            ("policy_id", policy.id.as_str()),
            ("target_name", &policy.target.label),
            ("plugin_name", &policy.target.label),
        ];
        telemetry.time("scale.invoke_ms", &labels[..2], started.elapsed());
        telemetry.time("plugin.target.scale.invoke_ms", &labels, started.elapsed());
        match outcome {
            Ok(()) => telemetry.count("scale.invoke.success_count", &labels),
            Err(Error::Declined(why)) => return Err(Reason::Declined { why }),
            Err(Error::Failed(error)) => {
                telemetry.count("scale.invoke.error_count", &labels);
                return Err(Reason::ScaleFailed { error });
            }
        }
        Ok(())
    }

    async fn scale(&self, control: &Control, spec: &Spec, decision: &Decision) -> Result<()> {
        let (Some((direction, from, to)), policy) = (decision.action(), &spec.policy) else { return Ok(()) };
        let target = control.services.host.process(host::Kind::Target, &policy.target.label).await?;
        let max = self.target.locked().shared_bounds(spec, Timestamp::now()).max();
        let mut action = Action {
            count: Some(to),
            reason: decision.reasons.join(" "),
            meta: Meta::new(),
            decided_on: Some(from),
            serving: Some(decision.serving),
            max: Some(max),
            permit_until: None,
        };
        action.meta.insert(POLICY_ID.into(), policy.id.as_str().into());
        if target.is_plain_target() {
            let status = target.status(policy, false).await?;
            status.not_ready.as_ref().map_or(Ok(()), |_| Err(Error::declined("it is no longer ready")))?;
            action.check_count(status.capacity().count())?;
        }
        if policy.dry_run {
            action.count = None;
            action.meta.extend([
                ("nomad_autoscaler.dry_run".into(), true.into()),
                ("nomad_autoscaler.dry_run.count".into(), to.into()),
            ]);
        }

        // Nothing waits between these checks and the call.
        if self.state.locked().stopped || *self.spec() != *spec {
            return Err(Error::declined("the policy changed while this was decided"));
        } else if control
            .pauses()
            .iter()
            .any(|pause| pause.direction == direction && pause.holds(&policy.name, Timestamp::now()))
        {
            return Err(Error::declined("the policy was paused while this was decided"));
        } else if !policy.is_on_schedule(Timestamp::now()) {
            return Err(Error::declined("the policy's schedule closed while this was decided"));
        }
        let until = control.permit().ok_or_else(|| Error::declined("this agent's lease has run out"))?;
        action.permit_until = (!policy.dry_run).then_some(until);
        target.scale(policy, action).await
    }
}
