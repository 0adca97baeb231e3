//! One policy's task: wait, observe, decide, act, report.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use jiff::Timestamp;
use tidewright_decision::{
    Cooldowns, Decision, Memory, Outcome, Reason, Situation, decide,
    duration::{after, between},
};
use tidewright_sdk::Point;
use tokio::{
    sync::{Notify, OnceCell},
    time::{Instant, sleep_until},
};

use super::{Control, Target, cache::Cache, explanation::Turn, helpers, observe::Observer, queue, saved::Cooling};
use crate::{policy::Spec, shared::Locked};

/// However often a policy is woken, its evaluations are this far apart.
const SHORTEST_GAP: Duration = Duration::from_millis(250);
/// However long the interval, a failed evaluation is repeated after this long.
const LONGEST_RETRY: Duration = Duration::from_secs(30);
const FETCHING_TIME: Duration = Duration::from_secs(5);

/// A decision, with what is needed to ask its strategies "what if".
pub struct Evaluation {
    pub spec: Arc<Spec>,
    pub decision: Arc<Decision>,
    pub points: Vec<Vec<Point>>,
    pub turns: OnceCell<Vec<Turn>>,
}

pub struct Runner {
    pub(super) target: Arc<Mutex<Target>>,
    pub(super) state: Mutex<State>,
    woken: Notify,
    changed: Notify,
}

pub(super) struct State {
    spec: Arc<Spec>,
    pub memory: Memory,
    pub stopped: bool,
    /// When the next evaluation should start. None while the target is being scaled.
    pub due: Option<Instant>,
    pub latest: Option<Arc<Evaluation>>,
    last_success: Option<Timestamp>,
}

impl Runner {
    pub(super) fn start(
        control: Arc<Control>,
        spec: Arc<Spec>,
        target: Arc<Mutex<Target>>,
        cooldowns: Cooldowns,
        delay: Duration,
    ) -> Arc<Self> {
        let mut memory = Memory::default();
        memory.cooldowns = cooldowns;
        let state =
            State { spec, memory, stopped: false, due: Some(Instant::now() + delay), latest: None, last_success: None };
        let this = Arc::new(Self { target, state: Mutex::new(state), woken: Notify::new(), changed: Notify::new() });
        tokio::spawn(control.ended.clone().run_until_cancelled_owned(Box::pin(this.clone().run(control))));
        this
    }

    pub fn spec(&self) -> Arc<Spec> {
        self.state.locked().spec.clone()
    }

    pub fn latest(&self) -> Option<Arc<Evaluation>> {
        self.state.locked().latest.clone()
    }

    pub fn last_success(&self) -> Option<Timestamp> {
        self.state.locked().last_success
    }

    /// How long ago an evaluation that has not finished was due.
    pub fn overdue(&self) -> Duration {
        self.state.locked().due.map_or(Duration::ZERO, |due| due.elapsed())
    }

    pub(super) fn wake(&self) {
        self.woken.notify_one();
    }

    /// Whether its memory still applies under `spec`.
    pub(super) fn continues_as(&self, spec: &Spec) -> bool {
        let own = self.spec();
        own.target == spec.target && own.policy.dry_run == spec.policy.dry_run
    }

    /// Returns whether the policy was edited. It is then evaluated after `delay`.
    pub(super) fn update(&self, spec: Arc<Spec>, reloaded: bool, delay: Duration) -> bool {
        let mut state = self.state.locked();
        let edited = !Arc::ptr_eq(&state.spec, &spec) && state.spec != spec;
        if edited {
            tracing::info!("{}: updated", spec.policy.name);
            state.due = state.due.map(|_| Instant::now() + delay);
        }
        state.spec = spec;
        if edited || reloaded {
            self.changed.notify_one();
        }
        edited
    }

    /// A `Scale` call that is under way runs to its end.
    pub(super) fn stop(&self) {
        self.state.locked().stopped = true;
        self.changed.notify_one();
    }

    /// Its ID and cooldowns, while they matter.
    pub(super) fn cooling(&self, now: Timestamp) -> Option<(String, Cooling)> {
        let state = self.state.locked();
        let (Cooldowns { scaled_out, scaled_in }, policy) = (state.memory.cooldowns, &state.spec.policy);
        let until = after(scaled_out.max(scaled_in)?, policy.cooldown.max(policy.cooldown_on_scale_up));
        (now < until && !policy.dry_run).then(|| (policy.id.clone(), Cooling { scaled_out, scaled_in, until }))
    }

    async fn run(self: Arc<Self>, control: Arc<Control>) {
        // Futures are boxed here so that a policy that waits takes little memory.
        while !self.state.locked().stopped {
            let spec = self.spec();
            let (mut helpers, mut cache) = (None, Box::pin(Cache::recall(&control.services, &spec.policy)).await);
            let mut last_start: Option<Instant> = None;
            loop {
                let due = self.state.locked().due.unwrap_or_else(Instant::now);
                let woken = async {
                    self.woken.notified().await;
                    sleep_until(last_start.map_or_else(Instant::now, |start| start + SHORTEST_GAP)).await;
                };
                if helpers.is_none() && due > Instant::now() && self.latest().is_some() {
                    helpers = Some(helpers::start(&control, &self, &spec));
                }
                tokio::select! {
                    biased;
                    () = self.changed.notified() => break,
                    () = sleep_until(due) => {}
                    () = woken => {}
                }
                helpers.get_or_insert_with(|| helpers::start(&control, &self, &spec));
                let turn = tokio::select! {
                    biased;
                    turn = control.queues.turn(&spec.policy.target.label) => turn,
                    () = self.changed.notified() => break,
                };
                let start = *last_start.insert(Instant::now());
                let retry_at = Box::pin(self.evaluate(&control, &spec, &mut cache, turn)).await;
                let beat = next_beat(due.min(start), spec.policy.interval, Instant::now());
                let retry = retry_at.map(|at| Instant::now() + between(Timestamp::now(), at).max(SHORTEST_GAP));
                let mut state = self.state.locked();
                state.due = Some(if *state.spec == *spec {
                    retry.map_or(beat, |retry| retry.min(beat))
                } else {
                    Instant::now()
                });
            }
            drop(helpers);
            Box::pin(helpers::revoke_unless_continued(&control, &self, &spec)).await;
        }
        let spec = self.spec();
        if !control.runners.locked().contains_key(&spec.policy.id) {
            control.services.history.close(&spec.policy.id);
            control.services.telemetry.forget(&spec.policy.id);
        }
    }

    /// Returns when to look again, should that be before the next beat.
    async fn evaluate(
        &self,
        control: &Control,
        spec: &Arc<Spec>,
        cache: &mut Cache,
        turn: queue::Turn,
    ) -> Option<Timestamp> {
        let (services, policy, started) = (&control.services, &spec.policy, Instant::now());
        let observer =
            Observer { host: &services.host, telemetry: &services.telemetry, policy, fetching_time: FETCHING_TIME };
        let (mut decision, points) = match observer.status().await {
            Err(reason) => {
                drop(turn);
                self.state.locked().memory.saw_nothing();
                (Decision::without_count(policy, Timestamp::now(), &reason), Vec::new())
            }
            Ok(status) => {
                let capacity = status.capacity();
                cache.saw(capacity.serving, Timestamp::now());
                let checking = observer.findings(&status, &mut cache.windows, &cache.serving);
                let (findings, points) = turn.end_with(checking).await;
                let (now, pauses, mut target) = (Timestamp::now(), control.pauses(), self.target.locked());
                target.memory.saw_last_event(status.last_event, now);
                let situation = Situation {
                    policy,
                    now,
                    capacity,
                    findings: &findings,
                    shared_bounds: target.shared_bounds(spec, now),
                    target: target.memory,
                    pauses: &pauses,
                };
                let mut decision = decide(&situation, &mut self.state.locked().memory);
                status.warnings.into_iter().for_each(|text| decision.add(&Reason::Warning { text }));
                (decision, points)
            }
        };
        services.telemetry.lateness(self.overdue());
        services.telemetry.time(
            "scale.evaluate_ms",
            &[("policy_id", &policy.id), ("target_name", &policy.target.label)],
            started.elapsed(),
        );
        if decision.action().is_some() {
            Box::pin(self.act(control, spec, &mut decision)).await;
        } else if let Some((policy, since)) = self.target.locked().acting.clone().filter(|_| decision.count.is_none()) {
            decision.add(&Reason::TargetBusy { policy, since });
        }
        let after_an_error = (decision.outcome == Outcome::Error).then(|| after(Timestamp::now(), LONGEST_RETRY));
        let retry_at = decision.retry_at.or(after_an_error);
        self.report(control, spec, Arc::new(decision), points);
        retry_at
    }

    /// Shows a decision, and returns the one that it replaces.
    pub(super) fn show(
        &self,
        spec: &Arc<Spec>,
        decision: Arc<Decision>,
        points: Vec<Vec<Point>>,
    ) -> Option<Arc<Decision>> {
        let evaluation = Evaluation { spec: spec.clone(), decision, points, turns: OnceCell::new() };
        self.state.locked().latest.replace(Arc::new(evaluation)).map(|before| before.decision.clone())
    }

    fn report(&self, control: &Control, spec: &Arc<Spec>, decision: Arc<Decision>, points: Vec<Vec<Point>>) {
        let previous = self.show(spec, decision.clone(), points);
        if decision.outcome != Outcome::Error {
            self.state.locked().last_success = Some(decision.at);
        }
        if previous.as_ref().is_none_or(|previous| !decision.repeats(previous)) {
            let line = format!("{}: {}. {}", spec.policy.name, decision.headline(), decision.reasons.join(" "));
            let is_trouble =
                decision.outcome == Outcome::Error || decision.reason_codes.iter().any(|code| code == "warning");
            if is_trouble { tracing::warn!("{line}") } else { tracing::info!("{line}") }
        }
        control.services.webhook.tell(spec, previous.as_deref(), &decision);
        control.services.history.record(&spec.policy.id, decision);
    }
}

/// Beats that an evaluation overran are skipped. Policies that fell behind together then keep their own phases, and
/// are not all due at once from then on.
fn next_beat(last: Instant, interval: Duration, now: Instant) -> Instant {
    let into_beat = now.saturating_duration_since(last).as_nanos().checked_rem(interval.as_nanos()).unwrap_or(0);
    now + (interval - Duration::from_nanos_u128(into_beat))
}

#[test]
fn a_late_policy_keeps_its_phase() {
    let (last, seconds) = (Instant::now(), Duration::from_secs);
    let next = |took| (next_beat(last, seconds(10), last + seconds(took)) - last).as_secs();
    assert_eq!([0, 9, 10, 11, 47].map(next), [10, 10, 20, 20, 50]);
}
