//! The three routes that nomad-autoscaler has. They are open, and have its statuses and texts.

use std::collections::HashMap;

use axum::{
    extract::{Query, State},
    http::{HeaderMap, Method, StatusCode, Uri, header::CONTENT_TYPE},
    response::{IntoResponse, Response},
};
use tidewright_sdk::number::counted;

use super::{Shared, access};

fn wrong_method() -> Response {
    (StatusCode::METHOD_NOT_ALLOWED, "Invalid method").into_response()
}

/// Whether the process is up
#[utoipa::path(get, path = "/v1/health", security(), responses(
    (status = 200, description = "It is."),
    (status = 503, description = "It is stopping."),
))]
pub async fn health(State(agent): Shared, method: Method) -> Response {
    match method {
        Method::GET if agent.stopping.is_cancelled() => {
            (StatusCode::SERVICE_UNAVAILABLE, "Service unavailable").into_response()
        }
        Method::GET => StatusCode::OK.into_response(),
        _ => wrong_method(),
    }
}

/// Metrics, as go-metrics JSON or Prometheus text
#[utoipa::path(get, path = "/v1/metrics", security(),
    params(("format" = Option<String>, Query, description = "`prometheus`, or JSON if absent.")),
    responses((status = 200, description = "OK"), (status = 415, description = "`prometheus_metrics` is off.")),
)]
pub async fn metrics(State(agent): Shared, method: Method, Query(query): Query<HashMap<String, String>>) -> Response {
    let telemetry = &agent.services.telemetry;
    match (method, query.get("format").is_some_and(|format| format == "prometheus")) {
        (Method::GET, false) => {
            ([(CONTENT_TYPE, "application/json")], telemetry.json(&agent.gauges().await)).into_response()
        }
        (Method::GET, true) if agent.first.telemetry.prometheus_metrics => {
            ([(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], telemetry.prometheus(&agent.gauges().await))
                .into_response()
        }
        (Method::GET, true) => (StatusCode::UNSUPPORTED_MEDIA_TYPE, "Prometheus is not enabled").into_response(),
        _ => wrong_method(),
    }
}

/// Reload the config, plugins and policies
#[utoipa::path(method(put, post), path = "/v1/agent/reload", security(), responses(
    (status = 200, description = "Applied. The body lists any broken policies, and settings that need a restart."),
    (status = 500, description = "Nothing changed. The body says why."),
))]
pub async fn reload(State(agent): Shared, method: Method, uri: Uri, headers: HeaderMap) -> Response {
    if !uri.path().ends_with("/reload") {
        return StatusCode::NOT_FOUND.into_response();
    } else if method != Method::PUT && method != Method::POST {
        return wrong_method();
    }
    let may_see_details = access::has_token(&agent.loaded().config, &headers).unwrap_or(true);
    let Some(reload) = agent.reload().await else { return StatusCode::INTERNAL_SERVER_ERROR.into_response() };
    let status = if reload.applied { StatusCode::OK } else { StatusCode::INTERNAL_SERVER_ERROR };
    match reload.problems.len() {
        0 => status.into_response(),
        _ if may_see_details => (status, reload.problems.join("\n") + "\n").into_response(),
        count => (status, format!("{}; send the token for the details\n", counted(count, "problem", "problems")))
            .into_response(),
    }
}
