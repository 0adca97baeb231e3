//! The JSON routes.

use std::sync::Arc;

use axum::{
    extract::{
        Json, Query, State,
        rejection::{JsonRejection, QueryRejection},
    },
    http::{StatusCode, header::CONTENT_TYPE},
    response::{IntoResponse, Response},
};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tidewright_decision::{Direction, Pause, duration};
use tidewright_sdk::log::scrub;

use super::Shared;
use crate::{
    agent::{Agent, Role},
    control::{Control, Runner, explanation::Explanation},
    history::Run,
};

const MOST_RUNS: usize = 10_000;

pub struct Refusal(pub StatusCode, pub String);

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        (self.0, reply(&json!({ "error": self.1 }))).into_response()
    }
}

fn bad_request(why: impl ToString) -> Refusal {
    Refusal(StatusCode::BAD_REQUEST, why.to_string())
}

/// Secrets are taken out of each string, which cannot break the JSON around it.
fn reply(value: &impl Serialize) -> Response {
    fn scrub_all(value: &mut serde_json::Value) {
        match value {
            serde_json::Value::String(text) => *text = scrub(std::mem::take(text)),
            serde_json::Value::Array(items) => items.iter_mut().for_each(scrub_all),
            serde_json::Value::Object(fields) => fields.values_mut().for_each(scrub_all),
            _ => {}
        }
    }
    let mut value = serde_json::to_value(value).unwrap_or_default();
    scrub_all(&mut value);
    ([(CONTENT_TYPE, "application/json")], value.to_string()).into_response()
}

fn leader(agent: &Agent) -> Result<Arc<Control>, Refusal> {
    let why = match agent.role() {
        Role::Leader(control) => return Ok(control),
        Role::Starting => "the agent is starting; try again".into(),
        Role::Standby(Ok(leader)) => format!("this agent is a standby; ask the leader, {leader}"),
        Role::Standby(Err(trouble)) => format!("this agent is a standby: {trouble}"),
    };
    Err(Refusal(StatusCode::SERVICE_UNAVAILABLE, why))
}

pub fn find(agent: &Agent, policy: &str) -> Result<Arc<Runner>, Refusal> {
    leader(agent)?.find(policy).map_err(|why| Refusal(StatusCode::NOT_FOUND, why))
}

pub async fn status(State(agent): Shared) -> Response {
    reply(&agent.status())
}

pub async fn ready(State(agent): Shared) -> Result<Response, Refusal> {
    agent
        .readiness()
        .map(|()| reply(&json!({ "ready": true, "late_ms": agent.services.telemetry.worst_lateness().round() })))
        .map_err(|why| Refusal(StatusCode::SERVICE_UNAVAILABLE, why))
}

#[derive(Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Asked {
    pub policy: String,
    pub at: Option<Timestamp>,
    pub since: Option<Timestamp>,
    pub limit: Option<usize>,
}

pub async fn explain(State(agent): Shared, asked: Result<Query<Asked>, QueryRejection>) -> Result<Response, Refusal> {
    let Query(asked) = asked.map_err(bad_request)?;
    let runner = find(&agent, &asked.policy)?;
    let explanation = match asked.at {
        None => Explanation::of_latest(&agent.services.host, &runner)
            .await
            .ok_or("it has not been evaluated yet; try again".into()),
        Some(time) => {
            let (spec, missing) = (runner.spec(), format!("its history does not reach back to {time:.0}"));
            let run = agent.services.history.at(&spec.policy.id, time).await.ok_or(missing);
            run.map(|run| Explanation { since: Some(run.since), ..Explanation::bare(&spec, run.decision) })
        }
    };
    explanation.map(|explanation| reply(&explanation)).map_err(|why| Refusal(StatusCode::NOT_FOUND, why))
}

pub async fn history(State(agent): Shared, asked: Result<Query<Asked>, QueryRejection>) -> Result<Response, Refusal> {
    let Query(Asked { policy, at, since, limit }) = asked.map_err(bad_request)?;
    let (id, limit) = (find(&agent, &policy)?.spec().policy.id.clone(), limit.unwrap_or(100).min(MOST_RUNS));
    let runs: Vec<Run> =
        agent.services.history.between(&id, since.unwrap_or_default(), at.unwrap_or(Timestamp::MAX), limit).await;
    Ok(reply(&runs))
}

/// Exactly one of `policy` and `all` is given, so that a slip never pauses or resumes everything.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Hold {
    pub policy: Option<String>,
    #[serde(default)]
    pub all: bool,
    /// None for both.
    pub direction: Option<Direction>,
    #[serde(rename = "for")]
    pub length: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub struct Held {
    pub pauses: Vec<Pause>,
    pub warnings: Vec<String>,
}

pub async fn pause(State(agent): Shared, hold: Result<Json<Hold>, JsonRejection>) -> Result<Response, Refusal> {
    change(&agent, hold.map_err(bad_request)?.0, true).await
}

pub async fn resume(State(agent): Shared, hold: Result<Json<Hold>, JsonRejection>) -> Result<Response, Refusal> {
    change(&agent, hold.map_err(bad_request)?.0, false).await
}

async fn change(agent: &Agent, hold: Hold, pausing: bool) -> Result<Response, Refusal> {
    let control = leader(agent)?;
    let mut pauses = control.pauses();
    let policy = match (hold.policy, hold.all) {
        (None, true) => None,
        // A pause may have outlived its policy.
        (Some(name), false) if !pausing && pauses.iter().any(|pause| pause.policy.as_ref() == Some(&name)) => {
            Some(name)
        }
        (Some(name), false) => Some(find(agent, &name)?.spec().policy.name.clone()),
        _ => return Err(bad_request("give either a policy or `all`")),
    };
    let length = hold
        .length
        .map(|text| duration::parse(&text).map_err(|fix| bad_request(format!("`for` is {text:?}; {fix}"))))
        .transpose()?;
    let directions = hold.direction.map_or(vec![Direction::Out, Direction::In], |direction| vec![direction]);
    let is_replaced = |pause: &Pause| {
        directions.contains(&pause.direction) && (pause.policy == policy || (!pausing && policy.is_none()))
    };
    pauses.retain(|pause| !is_replaced(pause));
    let until = length.map(|length| duration::after(Timestamp::now(), length));
    pauses.extend(directions.iter().filter(|_| pausing).map(|direction| Pause {
        policy: policy.clone(),
        direction: *direction,
        until,
    }));

    let still_paused =
        !pausing && pauses.iter().any(|pause| pause.policy.is_none() && directions.contains(&pause.direction));
    tracing::info!("{} {}", if pausing { "paused" } else { "resumed" }, policy.as_deref().unwrap_or("every policy"));
    control.set_pauses(pauses.clone(), policy.as_deref());
    agent.save(&control).await;
    let unsaved = if pausing { agent.why_unsaved().await } else { None };
    let warnings = unsaved
        .into_iter()
        .chain(still_paused.then(|| "the pause on every policy still holds it; use resume -all".into()));
    Ok(reply(&Held { pauses, warnings: warnings.collect() }))
}
