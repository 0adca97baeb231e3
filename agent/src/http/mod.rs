//! The HTTP server. `docs/openapi.json` describes it.

mod access;
pub mod api;
mod page;

use std::{collections::HashMap, net::SocketAddr, sync::Arc};

use axum::{
    Router,
    extract::{DefaultBodyLimit, Query, State},
    http::{Method, StatusCode, Uri, header::CONTENT_TYPE},
    middleware::from_fn_with_state,
    response::{IntoResponse, Response},
    routing::{any, get, post},
};
use tidewright_sdk::log::scrub;
use tokio::net::TcpListener;

use crate::agent::Agent;

type Shared = State<Arc<Agent>>;

pub async fn serve(listener: TcpListener, agent: Arc<Agent>) {
    let guarded = Router::new()
        .route("/v1/status", get(api::status))
        .route("/v1/ready", get(api::ready))
        .route("/v1/explain", get(api::explain))
        .route("/v1/history", get(api::history))
        .route("/v1/pause", post(api::pause))
        .route("/v1/resume", post(api::resume))
        .route(
            "/v1/openapi.json",
            get(([(CONTENT_TYPE, "application/json")], include_str!("../../../docs/openapi.json"))),
        )
        .route("/", get(page::overview))
        .route("/policy", get(page::policy))
        .route("/style.css", get(([(CONTENT_TYPE, "text/css")], crate::chart::STYLE)))
        .route("/live.js", get(([(CONTENT_TYPE, "text/javascript")], include_str!("live.js"))))
        .route_layer(from_fn_with_state(agent.clone(), access::guard));
    // These three are as nomad-autoscaler has them: open, and with its statuses and texts.
    let routes = guarded
        .route("/v1/health", any(health))
        .route("/v1/metrics", any(metrics))
        .route("/v1/agent/{*rest}", any(reload));
    let service = routes
        .layer(DefaultBodyLimit::max(16 << 10))
        .with_state(agent)
        .into_make_service_with_connect_info::<SocketAddr>();
    if let Err(error) = axum::serve(listener, service).await {
        tracing::error!("the HTTP server has stopped: {error}");
    }
}

fn wrong_method() -> Response {
    (StatusCode::METHOD_NOT_ALLOWED, "Invalid method").into_response()
}

async fn health(State(agent): Shared, method: Method) -> Response {
    match method {
        Method::GET if agent.stopping.is_cancelled() => {
            (StatusCode::SERVICE_UNAVAILABLE, "Service unavailable").into_response()
        }
        Method::GET => StatusCode::OK.into_response(),
        _ => wrong_method(),
    }
}

async fn metrics(State(agent): Shared, method: Method, Query(query): Query<HashMap<String, String>>) -> Response {
    let telemetry = &agent.services.telemetry;
    match (method, query.get("format").is_some_and(|format| format == "prometheus")) {
        (Method::GET, false) => ([(CONTENT_TYPE, "application/json")], telemetry.json(&agent.gauges())).into_response(),
        (Method::GET, true) if agent.first.flag("telemetry.prometheus_metrics") => {
            ([(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], telemetry.prometheus(&agent.gauges()))
                .into_response()
        }
        (Method::GET, true) => (StatusCode::UNSUPPORTED_MEDIA_TYPE, "Prometheus is not enabled").into_response(),
        _ => wrong_method(),
    }
}

async fn reload(State(agent): Shared, method: Method, uri: Uri, headers: axum::http::HeaderMap) -> Response {
    if !uri.path().ends_with("/reload") {
        return StatusCode::NOT_FOUND.into_response();
    } else if method != Method::PUT && method != Method::POST {
        return wrong_method();
    }
    let may_see_details = access::has_token(&agent.config(), &headers).unwrap_or(true);
    // As a task, so that a caller who hangs up cannot leave it half done.
    let Ok(reload) = tokio::spawn(async move { agent.reload().await }).await else {
        return StatusCode::INTERNAL_SERVER_ERROR.into_response();
    };
    let status = if reload.applied { StatusCode::OK } else { StatusCode::INTERNAL_SERVER_ERROR };
    match reload.problems.len() {
        0 => status.into_response(),
        _ if may_see_details => (status, scrub(reload.problems.join("\n") + "\n")).into_response(),
        count => (status, format!("{count} problems; send the token to see them\n")).into_response(),
    }
}
