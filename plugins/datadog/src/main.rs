//! The `datadog` APM: sends a metric query unchanged.

mod pace;

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use pace::Pace;
use serde::Deserialize;
use tidewright_http::{Credentials, Http, Method, Options, StatusCode, body_of, url_in};
use tidewright_sdk::{
    Apm, Config, Description, Error, Key, KeyType, Plugin, Point, Result, Secrets,
    apm::{self, Range, Series},
};

const TIMEOUT: Duration = Duration::from_secs(10);
const SITE: &str = "datadoghq.com";
/// Each key of the config, with the variable that stands in for it, and its header.
const SECRETS: [[&str; 3]; 2] =
    [["dd_api_key", "DD_API_KEY", "DD-API-KEY"], ["dd_app_key", "DD_APP_KEY", "DD-APPLICATION-KEY"]];

struct Datadog {
    http: Http,
    secrets: Secrets,
    spacing: Duration,
    /// It outlives a reload.
    pace: Arc<Pace>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Reply {
    status: String,
    error: Option<String>,
    errors: Vec<String>,
    series: Option<Vec<RawSeries>>,
}

#[derive(Deserialize)]
struct RawSeries {
    /// Unix milliseconds, and the value.
    pointlist: Vec<(f64, Option<f64>)>,
}

impl Plugin for Datadog {
    fn describe() -> Description {
        let texts = ["dd_api_key", "dd_app_key", "endpoint"].map(|name| Key::plugin(name, KeyType::Text));
        let others =
            [Key::plugin("site", KeyType::Text).default(SITE), Key::plugin("dd_api_rate_per_sec", KeyType::Int)];
        Description::new("datadog", env!("CARGO_PKG_VERSION")).with_keys(texts).with_keys(others)
    }

    async fn configure(config: Config, previous: Option<&Self>) -> Result<Self> {
        let mut credentials = Credentials::default();
        let mut secrets = Secrets::default();
        for [key, variable, header] in SECRETS {
            let value =
                config.text(key).map(String::from).or(std::env::var(variable).ok().filter(|value| !value.is_empty()));
            let value = value.ok_or_else(|| Error::failed(format!("set `{key}`, or the variable {variable}")))?;
            secrets.add(value.trim());
            credentials = credentials
                .with_header(header, &value)
                .ok_or_else(|| Error::failed(format!("`{key}` holds a character that no key has")))?;
        }
        let url = match config.text("endpoint") {
            Some(endpoint) => url_in("endpoint", endpoint)?,
            None if config.text("site").is_some_and(|site| site.contains('/')) => {
                return Err(Error::failed("`site` is a domain; write one such as datadoghq.eu"));
            }
            None => url_in("site", &format!("https://api.{}", config.text("site").unwrap_or(SITE)))?,
        };
        let rate = config.int("dd_api_rate_per_sec")?.filter(|rate| *rate > 0);
        Ok(Self {
            http: Http::new(url, Options { credentials, gzip: true, ..Options::default() })?,
            secrets,
            spacing: rate.map_or(Duration::ZERO, |rate| Duration::from_secs_f64(1.0 / rate as f64)),
            pace: previous.map_or_else(|| Arc::new(Pace::new()), |previous| previous.pace.clone()),
        })
    }
}

impl Datadog {
    async fn fetch(&self, query: &str, Range { from, to }: Range) -> Result<Vec<Series>> {
        if from == to {
            return Err(Error::failed("it has no instant queries; give query_window a duration, such as \"5m\""));
        }
        self.pace.take_a_turn(self.spacing).await?;
        let request = self.http.request(Method::GET, &["api", "v1", "query"]).timeout(TIMEOUT);
        let request = request.query(&[("from", from.as_second()), ("to", to.as_second())]).query(&[("query", query)]);
        let reply = self.http.send(request).await.map_err(Error::Failed)?;
        self.pace.heed(&reply).await;
        let status = reply.status();
        series(status, &body_of(reply).await.map_err(Error::Failed)?)
    }
}

fn series(status: StatusCode, body: &[u8]) -> Result<Vec<Series>> {
    let reply: Reply = serde_json::from_slice(body).unwrap_or_default();
    if !status.is_success() || reply.status != "ok" {
        let said: Vec<String> = reply.error.into_iter().chain(reply.errors).collect();
        let said = if said.is_empty() { "not a query's result".into() } else { said.join("; ") };
        return Err(Error::failed(format!("it answered {status}: {said}")));
    }
    let point = |(millis, value): (f64, Option<f64>)| {
        Some(Point { time: Timestamp::from_millisecond(millis as i64).ok()?, value: value? })
    };
    let one =
        |raw: RawSeries| Series { points: raw.pointlist.into_iter().filter_map(point).collect(), notes: Vec::new() };
    Ok(reply.series.into_iter().flatten().map(one).collect())
}

impl Apm for Datadog {
    async fn query(&self, query: &str, range: Range) -> Result<Vec<Series>> {
        self.fetch(query, range).await.map_err(|error| Error::Failed(self.secrets.hide(&format!("Datadog: {error}"))))
    }
}

fn main() -> std::process::ExitCode {
    apm::serve::<Datadog>()
}
