//! Counters and timers under nomad-autoscaler's names, plus our own, which start with `tidewright.`.
//!
//! It is not built on the `metrics` crate, for the reasons in `docs/performance.md`.

mod formats;
mod push;
mod quantiles;

use std::{
    collections::BTreeMap,
    hash::{BuildHasher, RandomState},
    sync::Mutex,
    time::Duration,
};

use jiff::Timestamp;
use push::Sink;
use quantiles::Quantiles;
use tidewright_decision::Policy;

use crate::{config, shared::Locked};

/// The JSON format reports the last finished interval of this many seconds.
const INTERVAL: i64 = 10;
const LATENESS: &str = "tidewright.evaluation.late_ms";

type Labels<'a> = &'a [(&'static str, &'a str)];

/// Read from the agent's state whenever it is needed.
pub struct Gauge {
    pub name: &'static str,
    pub labels: Vec<(&'static str, String)>,
    pub value: f64,
}

#[derive(Clone, Copy, Default)]
struct Tally {
    interval: u32,
    count: u32,
    sum: f32,
    squares: f32,
    min: f32,
    max: f32,
}

struct Series {
    name: &'static str,
    labels: Box<[(&'static str, Box<str>)]>,
    is_timer: bool,
    count: u64,
    sum: f64,
    /// The current interval and the one before it in which something happened.
    tallies: [Tally; 2],
    /// For a timer, if Prometheus may ask.
    quantiles: Option<Box<Quantiles>>,
}

#[derive(Default)]
pub struct Telemetry {
    /// By [`Self::key`].
    series: Mutex<BTreeMap<(u64, u64), Box<Series>>>,
    hasher: RandomState,
    sinks: Vec<Sink>,
    /// What stands between the prefix and a gauge's name.
    gauge_host: String,
    host_label: Option<String>,
    settings: config::Telemetry,
    started: i64,
}

pub fn hostname() -> String {
    rustix::system::uname().nodename().to_string_lossy().into()
}

fn current_interval() -> u32 {
    (Timestamp::now().as_second() / INTERVAL) as u32
}

impl Telemetry {
    pub fn new(settings: &config::Telemetry) -> Self {
        let host_label = settings.enable_hostname_label.then(hostname);
        let gauge_host =
            if settings.disable_hostname || host_label.is_some() { String::new() } else { hostname() + "." };
        Self {
            sinks: Sink::all(settings),
            gauge_host,
            host_label,
            settings: settings.clone(),
            started: current_interval().into(),
            ..Self::default()
        }
    }

    pub fn count(&self, name: &'static str, labels: Labels) {
        self.record(name, labels, false, 1.0);
    }

    pub fn time(&self, name: &'static str, labels: Labels, took: Duration) {
        self.record(name, labels, true, took.as_secs_f32() * 1000.0);
    }

    pub fn policy_error(&self, policy: &Policy, stage: &str) {
        self.count(
            "tidewright.policy.errors_total",
            &[("policy", &policy.name), ("policy_id", &policy.id), ("stage", stage)],
        );
    }

    /// How long after an evaluation was due its decision was made.
    pub fn lateness(&self, late: Duration) {
        self.time(LATENESS, &[], late);
    }

    /// The worst [`Self::lateness`] of the last two intervals that had any evaluation, in milliseconds.
    pub fn worst_lateness(&self) -> f32 {
        self.series
            .locked()
            .get(&self.key(LATENESS, &[]))
            .map_or(0.0, |series| series.tallies[0].max.max(series.tallies[1].max))
    }

    /// Drops the series of a policy that has stopped.
    pub fn forget(&self, policy_id: &str) {
        let (policy, _) = self.key("", &[("policy_id", policy_id)]);
        self.series.locked().extract_if((policy, 0)..=(policy, u64::MAX), |_, _| true).for_each(drop);
    }

    /// Hashes, so that recording allocates nothing. The first is of the policy, so that its series lie together.
    fn key(&self, name: &str, labels: Labels) -> (u64, u64) {
        let policy = labels.iter().find(|(key, _)| *key == "policy_id");
        (self.hasher.hash_one(policy), self.hasher.hash_one((name, labels)))
    }

    fn record(&self, name: &'static str, labels: Labels, is_timer: bool, value: f32) {
        self.push(name, false, labels.iter().copied(), value.into(), if is_timer { "ms" } else { "c" });
        let mut all = self.series.locked();
        let series = all.entry(self.key(name, labels)).or_insert_with(|| {
            let labels = labels.iter().map(|(key, value)| (*key, (*value).into())).collect();
            Box::new(Series {
                name,
                labels,
                is_timer,
                count: 0,
                sum: 0.0,
                tallies: <_>::default(),
                quantiles: (is_timer && self.settings.prometheus_metrics).then(Box::default),
            })
        });
        series.count += 1;
        series.sum += f64::from(value);
        let interval = current_interval();
        if let Some(quantiles) = &mut series.quantiles {
            quantiles.add(value.into(), i64::from(interval) * INTERVAL);
        }
        if series.tallies[0].interval != interval {
            series.tallies = [Tally { interval, min: value, max: value, ..Tally::default() }, series.tallies[0]];
        }
        let tally = &mut series.tallies[0];
        *tally = Tally {
            interval,
            count: tally.count + 1,
            sum: tally.sum + value,
            squares: tally.squares + value * value,
            min: tally.min.min(value),
            max: tally.max.max(value),
        };
    }

    fn full_name(&self, name: &str, is_gauge: bool) -> String {
        match name.starts_with("tidewright.") {
            true => name.into(),
            false => format!("nomad-autoscaler.{}{name}", if is_gauge { self.gauge_host.as_str() } else { "" }),
        }
    }

    fn with_host<'a>(&'a self, labels: impl Iterator<Item = (&'static str, &'a str)>) -> Vec<(&'static str, &'a str)> {
        labels.chain(self.host_label.as_deref().map(|host| ("host", host))).collect()
    }

    fn push<'a>(
        &'a self,
        name: &str,
        is_gauge: bool,
        labels: impl Iterator<Item = (&'static str, &'a str)>,
        value: f64,
        unit: &str,
    ) {
        if !self.sinks.is_empty() {
            let labels = self.with_host(labels);
            // DogStatsD gets its host from the Datadog agent.
            self.sinks
                .iter()
                .for_each(|sink| sink.send(&self.full_name(name, is_gauge && !sink.has_tags()), &labels, value, unit));
        }
    }

    /// Sends the gauges to the sinks, if there are any.
    pub async fn keep_pushing(&self, gauges: impl AsyncFn() -> Vec<Gauge>) {
        while !self.sinks.is_empty() {
            tokio::time::sleep(self.settings.collection_interval.max(Duration::from_millis(100))).await;
            for gauge in gauges().await {
                self.push(
                    gauge.name,
                    true,
                    gauge.labels.iter().map(|(key, value)| (*key, value.as_str())),
                    gauge.value,
                    "g",
                );
                tokio::task::consume_budget().await;
            }
        }
    }
}
