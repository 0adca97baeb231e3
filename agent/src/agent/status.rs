//! The agent as a whole: its status, its readiness and its gauges.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tidewright_decision::{Outcome, Pause, Reason, duration::between};
use utoipa::ToSchema;

use super::{handle::Agent, leadership::Role, loader::Reload};
use crate::{control::PolicyState, telemetry::Gauge};

/// Longer than the deadlines of one evaluation together.
const STUCK_AFTER: Duration = Duration::from_secs(120);

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Line {
    pub name: String,
    pub id: String,
    pub target: String,
    /// This and the next three are none before the first evaluation.
    pub outcome: Option<Outcome>,
    #[schema(value_type = Option<String>, format = DateTime, required)]
    pub at: Option<Timestamp>,
    pub count: Option<u32>,
    pub desired: Option<u32>,
    pub headline: String,
    pub reason: String,
    /// The target's, such as for a failed launch.
    #[serde(default)]
    pub warnings: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum RoleName {
    Starting,
    /// It acts, without high availability.
    Active,
    Leader,
    Standby,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Status {
    pub version: String,
    pub role: RoleName,
    /// On a standby.
    pub leader: Option<String>,
    pub dry_run: bool,
    pub policies: Vec<Line>,
    pub pauses: Vec<Pause>,
    pub problems: Vec<String>,
    pub last_reload: Option<Reload>,
}

fn line(PolicyState { spec, latest, .. }: &PolicyState) -> Line {
    let decision = latest.as_ref().map(|latest| &latest.decision);
    let warning = |reason: &Reason| if let Reason::Warning { text } = reason { Some(text.clone()) } else { None };
    Line {
        name: spec.policy.name.clone(),
        id: spec.policy.id.clone(),
        target: spec.target.clone(),
        outcome: decision.map(|decision| decision.outcome),
        at: decision.map(|decision| decision.at),
        count: decision.and_then(|decision| decision.count),
        desired: decision.and_then(|decision| decision.desired),
        headline: decision.map_or("starting".into(), |decision| decision.headline()),
        reason: decision.map(|decision| decision.reasons.first_sentence()).unwrap_or_default(),
        warnings: decision.iter().flat_map(|decision| decision.reasons.iter()).filter_map(warning).collect(),
    }
}

fn is_failing(state: &PolicyState, now: Timestamp) -> bool {
    let is_recent = |success| between(success, now) <= state.spec.policy.interval * 3;
    state.latest.as_ref().is_some_and(|latest| latest.decision.outcome == Outcome::Error)
        && !state.last_success.is_some_and(is_recent)
}

fn gauges_of(PolicyState { spec, latest, last_success, .. }: &PolicyState) -> Vec<Gauge> {
    let Some(decision) = latest.as_ref().map(|latest| &latest.decision) else { return Vec::new() };
    let values = [
        ("tidewright.policy.count", decision.count.map(f64::from)),
        ("tidewright.policy.desired", decision.desired.map(f64::from)),
        ("tidewright.policy.max", Some(decision.max.into())),
        ("tidewright.policy.last_success_seconds", Some(last_success.map_or(0.0, |time| time.as_second() as f64))),
    ];
    let labels = vec![("policy", spec.policy.name.clone()), ("policy_id", spec.policy.id.clone())];
    values.into_iter().filter_map(|(name, value)| Some(Gauge { name, labels: labels.clone(), value: value? })).collect()
}

impl Agent {
    pub async fn status(&self) -> Status {
        let loaded = self.loaded();
        let mut status = Status {
            version: env!("CARGO_PKG_VERSION").into(),
            role: RoleName::Starting,
            leader: None,
            dry_run: self.first.dry_run,
            policies: Vec::new(),
            pauses: Vec::new(),
            problems: loaded.errors.clone(),
            last_reload: loaded.last_reload.clone(),
        };
        if let Some(overview) = self.overview().await {
            status.role = if self.first.lease().is_some() { RoleName::Leader } else { RoleName::Active };
            status.policies = overview.policies.iter().map(line).collect();
            status.policies.sort_by(|a, b| a.name.cmp(&b.name));
            status.pauses = overview.pauses;
        } else if let Role::Standby(leader) = self.role() {
            status.role = RoleName::Standby;
            status.leader = leader.map_err(|trouble| status.problems.push(trouble)).ok();
        }
        status.problems.extend(self.services.history.trouble());
        status.problems.extend(self.position.borrow().disk_trouble.clone());
        status
    }

    /// One failing policy among many is for its own alert. It takes a stuck one, or all of them, to be unready.
    pub async fn readiness(&self) -> Result<(), String> {
        let policies = match (self.overview().await, self.role()) {
            (Some(overview), _) => overview.policies,
            (None, Role::Standby(leader)) => return leader.map(drop),
            (None, _) => return Err("the agent is starting".into()),
        };
        if let Some(PolicyState { spec, overdue, .. }) = policies.iter().find(|state| state.overdue > STUCK_AFTER) {
            return Err(format!(
                "{} has not finished an evaluation that was due {}s ago",
                spec.policy.name,
                overdue.as_secs()
            ));
        }
        match policies.first().map(line) {
            Some(first) if policies.iter().all(|state| is_failing(state, self.services.now())) => {
                Err(format!("every policy is failing, such as {}: {}", first.name, first.reason))
            }
            Some(_) => Ok(()),
            None => self.loaded().errors.first().map_or(Ok(()), |error| Err(format!("no policy is running: {error}"))),
        }
    }

    pub async fn gauges(&self) -> Vec<Gauge> {
        let overview = self.overview().await;
        let policies = overview.as_ref().map_or(&[][..], |overview| &overview.policies);
        let busy = overview.as_ref().map(|overview| overview.busy_workers);
        let totals = [
            ("policy.total_num", policies.len()),
            ("policy.queue.cluster", busy.map_or(0, |busy| busy.cluster)),
            ("policy.queue.horizontal", busy.map_or(0, |busy| busy.horizontal)),
            ("tidewright.leader", overview.is_some().into()),
            ("tidewright.policy.broken", self.loaded().errors.len()),
            ("tidewright.runtime.tasks", tokio::runtime::Handle::current().metrics().num_alive_tasks()),
        ];
        let mut gauges = Vec::from(totals.map(|(name, value)| Gauge { name, labels: Vec::new(), value: value as f64 }));
        for plugin in self.services.host.plugins() {
            let labels = vec![("plugin_name", plugin.id.label.clone()), ("plugin_type", plugin.id.kind.to_string())];
            gauges.push(Gauge { name: "tidewright.plugin.restarts_total", labels, value: plugin.restarts() as f64 });
        }
        gauges.extend(policies.iter().flat_map(gauges_of));
        gauges
    }
}
