//! The agent as a whole: its status, its readiness and its gauges.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tidewright_decision::{Outcome, Pause, duration::between};

use super::{Agent, Reload, Role};
use crate::{control::Runner, shared::Locked, telemetry::Gauge};

/// Longer than the deadlines of one evaluation together.
const STUCK_AFTER: Duration = Duration::from_secs(120);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Line {
    pub name: String,
    pub id: String,
    pub target: String,
    /// These are none before the first evaluation.
    pub outcome: Option<Outcome>,
    pub at: Option<Timestamp>,
    pub count: Option<u32>,
    pub desired: Option<u32>,
    pub headline: String,
    pub reason: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Status {
    pub version: String,
    /// `starting`, `active` (without high availability), `leader` or `standby`.
    pub role: String,
    /// On a standby.
    pub leader: Option<String>,
    pub dry_run: bool,
    pub policies: Vec<Line>,
    pub pauses: Vec<Pause>,
    pub problems: Vec<String>,
    pub last_reload: Option<Reload>,
}

fn line(runner: &Runner) -> Line {
    let (spec, decision) = (runner.spec(), runner.latest().map(|latest| latest.decision.clone()));
    let decision = decision.as_deref();
    Line {
        name: spec.policy.name.clone(),
        id: spec.policy.id.clone(),
        target: spec.target.clone(),
        outcome: decision.map(|decision| decision.outcome),
        at: decision.map(|decision| decision.at),
        count: decision.and_then(|decision| decision.count),
        desired: decision.and_then(|decision| decision.desired),
        headline: decision.map_or("starting".into(), |decision| decision.headline()),
        reason: decision.and_then(|decision| decision.reasons.first().cloned()).unwrap_or_default(),
    }
}

impl Agent {
    pub fn status(&self) -> Status {
        let (mut policies, mut pauses, mut problems) = (Vec::new(), Vec::new(), self.catalog.locked().errors());
        let (role, leader) = match self.role() {
            Role::Starting => ("starting", None),
            Role::Standby(leader) => ("standby", leader.map_err(|trouble| problems.push(trouble)).ok()),
            Role::Leader(control) => {
                (policies, pauses) =
                    (control.runners().iter().map(|runner| line(runner)).collect::<Vec<_>>(), control.pauses());
                (
                    if self.first.flag("high_availability.enabled") && !self.first.flag("dry_run") {
                        "leader"
                    } else {
                        "active"
                    },
                    None,
                )
            }
        };
        policies.sort_by(|a, b| a.name.cmp(&b.name));
        problems.extend(self.services.history.trouble().into_iter().chain(self.save_error.locked().clone()));
        let (version, dry_run, last_reload) =
            (env!("CARGO_PKG_VERSION").into(), self.first.flag("dry_run"), self.last_reload.locked().clone());
        Status { version, role: role.into(), leader, dry_run, policies, pauses, problems, last_reload }
    }

    /// One failing policy among many is for its own alert. It takes a stuck one, or all of them, to be unready.
    pub fn readiness(&self) -> Result<(), String> {
        let runners = match self.role() {
            Role::Starting => return Err("the agent is starting".into()),
            Role::Standby(leader) => return leader.map(drop),
            Role::Leader(control) => control.runners(),
        };
        let is_failing = |runner: &std::sync::Arc<Runner>| {
            let is_recent = |success| between(success, Timestamp::now()) <= runner.spec().policy.interval * 3;
            runner.latest().is_some_and(|latest| latest.decision.outcome == Outcome::Error)
                && !runner.last_success().is_some_and(is_recent)
        };
        match (runners.iter().find(|runner| runner.overdue() > STUCK_AFTER), runners.first()) {
            (Some(stuck), _) => Err(format!(
                "{} has not finished an evaluation that was due {}s ago",
                stuck.spec().policy.name,
                stuck.overdue().as_secs()
            )),
            (None, Some(first)) if runners.iter().all(is_failing) => {
                Err(format!("every policy is failing, such as {}: {}", line(first).name, line(first).reason))
            }
            (None, Some(_)) => Ok(()),
            (None, None) => self
                .catalog
                .locked()
                .errors()
                .into_iter()
                .next()
                .map_or(Ok(()), |error| Err(format!("no policy is running: {error}"))),
        }
    }

    pub fn gauges(&self) -> Vec<Gauge> {
        let control = if let Role::Leader(control) = self.role() { Some(control) } else { None };
        let runners = control.as_ref().map(|control| control.runners()).unwrap_or_default();
        let [cluster, horizontal] = control.as_ref().map_or([0, 0], |control| control.busy_workers());
        let totals = [
            ("policy.total_num", runners.len()),
            ("policy.queue.cluster", cluster),
            ("policy.queue.horizontal", horizontal),
            ("tidewright.leader", control.is_some().into()),
            ("tidewright.policy.broken", self.catalog.locked().errors().len()),
            ("tidewright.runtime.tasks", tokio::runtime::Handle::current().metrics().num_alive_tasks()),
        ];
        let mut gauges: Vec<Gauge> =
            totals.into_iter().map(|(name, value)| Gauge { name, labels: Vec::new(), value: value as f64 }).collect();
        for plugin in self.services.host.plugins() {
            let labels =
                vec![("plugin_name", plugin.launch().label.clone()), ("plugin_type", plugin.launch().kind.to_string())];
            gauges.push(Gauge { name: "tidewright.plugin.restarts_total", labels, value: plugin.restarts() as f64 });
        }
        for runner in runners {
            let (spec, Some(latest)) = (runner.spec(), runner.latest()) else { continue };
            let values = [
                ("tidewright.policy.count", latest.decision.count.map(f64::from)),
                ("tidewright.policy.desired", latest.decision.desired.map(f64::from)),
                ("tidewright.policy.max", Some(latest.decision.max.into())),
                (
                    "tidewright.policy.last_success_seconds",
                    Some(runner.last_success().map_or(0.0, |time| time.as_second() as f64)),
                ),
            ];
            let labels = vec![("policy", spec.policy.name.clone()), ("policy_id", spec.policy.id.clone())];
            gauges.extend(
                values
                    .into_iter()
                    .filter_map(|(name, value)| Some(Gauge { name, labels: labels.clone(), value: value? })),
            );
        }
        gauges
    }
}
