//! Who may use the API and the page.

use std::net::{IpAddr, SocketAddr};

use axum::{
    extract::{ConnectInfo, Request, State},
    http::{HeaderMap, HeaderValue, StatusCode, header},
    middleware::Next,
    response::{IntoResponse, Response},
};
use base64::{Engine, prelude::BASE64_STANDARD};
use subtle::ConstantTimeEq;

use super::{Shared, api::Refusal};
use crate::config::Config;

const SAFETY: [(header::HeaderName, &str); 4] = [
    (header::CONTENT_SECURITY_POLICY, "default-src 'self'; img-src data:; frame-ancestors 'none'; base-uri 'none'"),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (header::CACHE_CONTROL, "no-store"),
    (header::REFERRER_POLICY, "no-referrer"),
];

fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name).map(|value| value.to_str().unwrap_or_default())
}

/// None if no token is required. A browser sends it as the password of Basic authentication.
pub fn has_token(config: &Config, headers: &HeaderMap) -> Option<bool> {
    let wanted = config.http.auth_token.as_ref()?.trim();
    let given = match text(headers, "authorization").and_then(|value| value.split_once(' ')) {
        Some((scheme, token)) if scheme.eq_ignore_ascii_case("bearer") => token.trim().into(),
        Some((scheme, pair)) if scheme.eq_ignore_ascii_case("basic") => BASE64_STANDARD
            .decode(pair.trim())
            .unwrap_or_default()
            .splitn(2, |byte| *byte == b':')
            .nth(1)
            .unwrap_or_default()
            .to_vec(),
        _ => Vec::new(),
    };
    Some(!given.is_empty() && bool::from(given.ct_eq(wanted.as_bytes())))
}

fn is_cross_site(headers: &HeaderMap) -> bool {
    let other_origin = |origin: &str| origin.split_once("://").map(|(_, host)| host) != text(headers, "host");
    text(headers, "sec-fetch-site").is_some_and(|site| site != "same-origin" && site != "none")
        || text(headers, "origin").is_some_and(other_origin)
}

/// The name counts too, since a hostile site can point its own at 127.0.0.1. So does a proxy's word on who is behind it.
fn is_local(peer: IpAddr, headers: &HeaderMap) -> bool {
    let url = reqwest::Url::parse(&format!("http://{}", text(headers, "host").unwrap_or_default()));
    let is_loopback = |host: &str| {
        host == "localhost"
            || host.trim_matches(['[', ']']).parse().is_ok_and(|ip: IpAddr| ip.is_loopback() || ip.is_unspecified())
    };
    let is_forwarded = headers.contains_key("forwarded") || headers.contains_key("x-forwarded-for");
    peer.to_canonical().is_loopback() && !is_forwarded && url.is_ok_and(|url| url.host_str().is_some_and(is_loopback))
}

fn refusal(
    token: Option<bool>,
    changes: bool,
    peer: IpAddr,
    headers: &HeaderMap,
) -> Option<(StatusCode, &'static str)> {
    match token {
        Some(false) => Some((
            StatusCode::UNAUTHORIZED,
            "this agent needs its token; set TIDEWRIGHT_TOKEN, or send it as a bearer token",
        )),
        _ if changes && is_cross_site(headers) => {
            Some((StatusCode::FORBIDDEN, "cross-site requests may change nothing"))
        }
        None if changes && !is_local(peer, headers) => {
            Some((StatusCode::FORBIDDEN, "without http { auth_token }, changes are taken only on loopback"))
        }
        _ => None,
    }
}

pub async fn guard(
    State(agent): Shared,
    ConnectInfo(peer): ConnectInfo<SocketAddr>,
    request: Request,
    next: Next,
) -> Response {
    let refused = refusal(
        has_token(&agent.loaded().config, request.headers()),
        !request.method().is_safe(),
        peer.ip(),
        request.headers(),
    );
    let mut response = match refused {
        Some((status, why)) => Refusal::new(status, why).into_response(),
        None => next.run(request).await,
    };
    let challenge = (response.status() == StatusCode::UNAUTHORIZED)
        .then_some((header::WWW_AUTHENTICATE, "Basic realm=\"Tidewright (the password is the token)\""));
    response
        .headers_mut()
        .extend(SAFETY.into_iter().chain(challenge).map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}

#[test]
fn without_a_token_only_a_local_caller_changes_things() {
    let status = |token, changes, peer: &str, headers: &[(&'static str, &'static str)]| {
        let headers = headers
            .iter()
            .map(|(name, value)| (header::HeaderName::from_static(name), HeaderValue::from_static(value)))
            .collect();
        refusal(token, changes, peer.parse().unwrap(), &headers).map_or(200, |(status, _)| status.as_u16())
    };
    let local = ("host", "127.0.0.1:8080");
    assert_eq!(status(None, true, "::ffff:127.0.0.1", &[local]), 200);
    assert_eq!(status(None, false, "192.0.2.1", &[local]), 200);
    assert_eq!(status(None, true, "192.0.2.1", &[local]), 403);
    assert_eq!(status(None, true, "127.0.0.1", &[("host", "rebound.example:8080")]), 403);
    assert_eq!(status(None, true, "127.0.0.1", &[local, ("origin", "null")]), 403);
    assert_eq!(status(None, true, "127.0.0.1", &[local, ("x-forwarded-for", "192.0.2.1")]), 403);
    assert_eq!(status(Some(true), true, "192.0.2.1", &[local, ("sec-fetch-site", "cross-site")]), 403);
    assert_eq!(status(Some(true), true, "192.0.2.1", &[local]), 200);
    assert_eq!(status(Some(false), false, "127.0.0.1", &[local]), 401);
}
