//! The `prometheus` APM: sends PromQL unchanged, over a few connections.

mod reply;

use std::time::Duration;

use jiff::Timestamp;
use reqwest::{
    Certificate, Client, RequestBuilder, StatusCode, Url,
    header::{AUTHORIZATION, HeaderMap, HeaderName, HeaderValue},
};
use tidewright_sdk::{
    Apm, Config, Description, Error, Key, KeyType, Plugin, Result,
    apm::{self, Range, Series},
    duration,
};
use tokio::sync::Semaphore;

const TIMEOUT: Duration = Duration::from_secs(10);
const CONNECTIONS: usize = 8;
/// Prometheus refuses a range of more than 11,000 points.
const MOST_POINTS: u64 = 10_800;
const REPLY_LIMIT: usize = 32 << 20;

struct Prometheus {
    client: Client,
    address: String,
    basic_auth: Option<(String, String)>,
    slots: Semaphore,
}

impl Plugin for Prometheus {
    fn describe() -> Description {
        let texts = ["basic_auth_user", "basic_auth_password", "header_*", "ca_cert"]
            .map(|name| Key::plugin(name, KeyType::Text));
        let description = Description::new("prometheus", env!("CARGO_PKG_VERSION"))
            .with_keys([
                Key::plugin("address", KeyType::Text).required(),
                Key::plugin("skip_verify", KeyType::Bool).default("false"),
            ])
            .with_keys(texts);
        Description { ranges_compose: true, ..description }
    }

    async fn configure(config: Config, _: Option<&Self>) -> Result<Self> {
        let address = config.required("address")?;
        let url = Url::parse(address).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url =
            url.ok_or_else(|| Error::failed("`address` is not a URL; write one such as http://prometheus:9090"))?;
        let headers = headers(&config)?;
        let [user, password] =
            ["basic_auth_user", "basic_auth_password"].map(|key| config.text(key).unwrap_or_default().to_owned());
        let basic_auth =
            (user.len() + password.len() > 0 && !headers.contains_key(AUTHORIZATION)).then_some((user, password));

        let skip_verify = config.flag("skip_verify")?.unwrap_or(false);
        // Most replies are tiny, and compressing one costs Prometheus more than the query does.
        let mut client =
            Client::builder().no_gzip().default_headers(headers).tls_danger_accept_invalid_certs(skip_verify);
        if matches!(url.host_str(), Some("localhost" | "127.0.0.1" | "[::1]")) {
            client = client.no_proxy();
        }
        if let Some(path) = config.text("ca_cert") {
            let pem =
                std::fs::read(path).map_err(|error| Error::failed(format!("cannot read `ca_cert` {path}: {error}")))?;
            let roots = Certificate::from_pem_bundle(&pem).ok().filter(|roots| !roots.is_empty());
            client = client.tls_certs_only(
                roots.ok_or_else(|| Error::failed(format!("`ca_cert` {path} holds no PEM certificate")))?,
            );
        } else if url.scheme() == "http" {
            // Plain HTTP must work in an image that has no system roots.
            client = client.tls_certs_only([]);
        }
        Ok(Self {
            client: client.build()?,
            address: address.trim_end_matches('/').into(),
            basic_auth,
            slots: Semaphore::new(CONNECTIONS),
        })
    }
}

fn headers(config: &Config) -> Result<HeaderMap> {
    let header =
        |(name, value): (&str, &String)| match (HeaderName::try_from(name), HeaderValue::try_from(value.trim())) {
            (Ok(name), Ok(value)) => Ok((name, value)),
            _ => Err(Error::failed(format!(
                "`header_{name}` is not a valid HTTP header; remove spaces from its name and line breaks from its value"
            ))),
        };
    config.0.iter().filter_map(|(key, value)| Some((key.strip_prefix("header_")?, value))).map(header).collect()
}

/// The API path and the parameters of a query.
fn parameters(query: &str, Range { from, to }: Range) -> (&'static str, Vec<(&'static str, String)>) {
    let seconds = |time: Timestamp| format!("{:.3}", time.as_millisecond() as f64 / 1000.0);
    if from == to {
        return ("query", vec![("query", query.into()), ("time", seconds(to))]);
    }
    let window = duration::between(from, to).as_secs();
    let step = window.div_ceil(MOST_POINTS).max(1);
    // Steps count from the start. Move it so that the last one lands on the end, which is the point that matters.
    let start = duration::before(to, Duration::from_secs(window / step * step));
    (
        "query_range",
        vec![("query", query.into()), ("start", seconds(start)), ("end", seconds(to)), ("step", step.to_string())],
    )
}

impl Prometheus {
    async fn send(&self, mut request: RequestBuilder) -> Result<(StatusCode, Vec<u8>)> {
        if let Some((user, password)) = &self.basic_auth {
            request = request.basic_auth(user, Some(password));
        }
        let mut reply = request.send().await.map_err(reqwest::Error::without_url)?;
        let mut body = Vec::new();
        while let Some(chunk) = reply.chunk().await.map_err(reqwest::Error::without_url)? {
            body.extend_from_slice(&chunk);
            if body.len() > REPLY_LIMIT {
                return Err(Error::failed("the reply is over 32 MiB; aggregate the query to one series"));
            }
        }
        Ok((reply.status(), body))
    }

    async fn fetch(&self, query: &str, range: Range) -> Result<Vec<Series>> {
        let _slot = self.slots.acquire().await?;
        let (path, parameters) = parameters(query, range);
        let url = format!("{}/api/v1/{path}", self.address);
        let (status, body) = match self.send(self.client.post(&url).form(&parameters)).await? {
            (StatusCode::METHOD_NOT_ALLOWED | StatusCode::NOT_IMPLEMENTED, _) => {
                self.send(self.client.get(&url).query(&parameters)).await?
            }
            reply => reply,
        };
        reply::read(status, &body)
    }
}

impl Apm for Prometheus {
    async fn query(&self, query: &str, range: Range) -> Result<Vec<Series>> {
        let fetched = tokio::time::timeout(TIMEOUT, self.fetch(query, range)).await;
        fetched
            .unwrap_or(Err(Error::failed("no answer in 10s")))
            .map_err(|error| Error::failed(format!("Prometheus: {error}")))
    }
}

fn main() -> std::process::ExitCode {
    apm::serve::<Prometheus>()
}

#[test]
fn a_long_range_takes_longer_steps_that_end_on_time() {
    let to = Timestamp::from_second(2_000_000).unwrap();
    let sent = |window| {
        let (_, parameters) = parameters("q", Range { from: duration::before(to, Duration::from_secs(window)), to });
        parameters[1..].iter().map(|(_, value)| value.as_str()).collect::<Vec<_>>().join(" ")
    };
    assert_eq!(sent(0), "2000000.000");
    assert_eq!(sent(60), "1999940.000 2000000.000 1");
    assert_eq!(sent(1_000_000), "1000064.000 2000000.000 93");
}
