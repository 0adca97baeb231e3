//! `/v1/metrics`: the JSON of Go's go-metrics, and Prometheus's text.

use std::{collections::BTreeMap, fmt::Write};

use jiff::Timestamp;
use serde::Serialize;

use super::{Gauge, INTERVAL, Series, Telemetry, current_interval};
use crate::shared::Locked;

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct Named<'a, T> {
    name: String,
    #[serde(flatten)]
    figures: T,
    labels: BTreeMap<&'a str, &'a str>,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct Level {
    value: f64,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct Spread {
    count: u32,
    rate: f32,
    sum: f32,
    min: f32,
    max: f32,
    mean: f32,
    stddev: f32,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct Summary<'a> {
    timestamp: String,
    gauges: Vec<Named<'a, Level>>,
    precision_gauges: [(); 0],
    points: [(); 0],
    counters: Vec<Named<'a, Spread>>,
    samples: Vec<Named<'a, Spread>>,
}

impl Telemetry {
    fn labels_of<'a>(&'a self, series: &'a Series) -> Vec<(&'static str, &'a str)> {
        self.with_host(series.labels.iter().map(|(key, value)| (*key, &**value)))
    }

    fn gauge_labels<'a>(&'a self, gauge: &'a Gauge) -> Vec<(&'static str, &'a str)> {
        self.with_host(gauge.labels.iter().map(|(key, value)| (*key, value.as_str())))
    }

    pub fn json(&self, gauges: &[Gauge]) -> String {
        let all = self.series.locked();
        let interval = (i64::from(current_interval()) - 1).max(self.started);
        let spreads = |timers: bool| {
            let spreads = all.values().filter(|series| series.is_timer == timers).filter_map(|series| {
                let tally = series.tallies.iter().find(|tally| i64::from(tally.interval) == interval)?;
                let count = tally.count as f32;
                let mean = tally.sum / tally.count as f32;
                let stddev = ((tally.squares - count * mean * mean).max(0.0) / (count - 1.0).max(1.0)).sqrt();
                let figures = Spread {
                    count: tally.count,
                    rate: tally.sum / INTERVAL as f32,
                    sum: tally.sum,
                    min: tally.min,
                    max: tally.max,
                    mean,
                    stddev,
                };
                Some(Named {
                    name: self.full_name(series.name, false),
                    figures,
                    labels: self.labels_of(series).into_iter().collect(),
                })
            });
            let mut found: Vec<_> = spreads.collect();
            found.sort_by(|a, b| (&a.name, &a.labels).cmp(&(&b.name, &b.labels)));
            found
        };
        let levels = gauges.iter().map(|gauge| Named {
            name: self.full_name(gauge.name, true),
            figures: Level { value: gauge.value },
            labels: self.gauge_labels(gauge).into_iter().collect(),
        });
        let timestamp = Timestamp::from_second(interval * INTERVAL)
            .unwrap_or_default()
            .strftime("%Y-%m-%d %H:%M:%S +0000 UTC")
            .to_string();
        let gauges = levels.collect();
        serde_json::to_string(&Summary {
            timestamp,
            gauges,
            precision_gauges: [],
            points: [],
            counters: spreads(false),
            samples: spreads(true),
        })
        .unwrap_or_default()
    }

    pub fn prometheus(&self, gauges: &[Gauge]) -> String {
        let mut families: BTreeMap<String, String> = BTreeMap::new();
        let mut add = |name: &str, kind: &str, suffix: &str, labels: &[(&str, &str)], value: f64| {
            let name = name.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
            let escape = |value: &str| value.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n");
            let labels =
                labels.iter().map(|(key, value)| format!("{key}=\"{}\"", escape(value))).collect::<Vec<_>>().join(",");
            let braces = if labels.is_empty() { labels } else { format!("{{{labels}}}") };
            let family =
                families.entry(name.clone()).or_insert_with(|| format!("# HELP {name} {name}\n# TYPE {name} {kind}\n"));
            let _ = writeln!(family, "{name}{suffix}{braces} {value}");
        };
        for gauge in gauges {
            let kind = if gauge.name.ends_with("_total") { "counter" } else { "gauge" };
            add(&self.full_name(gauge.name, true), kind, "", &self.gauge_labels(gauge), gauge.value);
        }
        let is_fresh = |series: &Series| {
            let idle =
                i64::from(current_interval().saturating_sub(series.tallies[0].interval).saturating_sub(1)) * INTERVAL;
            let retention = self.settings.prometheus_retention_time;
            retention.is_zero() || idle as u64 <= retention.as_secs()
        };
        for series in self.series.locked().values().filter(|series| is_fresh(series)) {
            let name = self.full_name(series.name, false);
            let labels = self.labels_of(series);
            if !series.is_timer {
                add(&name, "counter", "", &labels, series.sum);
                continue;
            }
            let values = series.quantiles.iter().flat_map(|quantiles| quantiles.of([0.5, 0.9, 0.99]));
            for (quantile, value) in ["0.5", "0.9", "0.99"].into_iter().zip(values) {
                let labels = [labels.as_slice(), &[("quantile", quantile)]].concat();
                add(&name, "summary", "", &labels, (value * 1000.0).round() / 1000.0);
            }
            add(&name, "summary", "_sum", &labels, series.sum);
            add(&name, "summary", "_count", &labels, series.count as f64);
        }
        families.into_values().collect()
    }
}

#[test]
fn names_match_nomad_autoscaler_and_labels_stay_text() {
    let settings = crate::config::Telemetry { prometheus_metrics: true, ..<_>::default() };
    let telemetry =
        Telemetry { settings, gauge_host: "web-1.".into(), started: current_interval().into(), ..Telemetry::default() };
    telemetry.count("scale.invoke.success_count", &[("policy_id", "a\"}\nb")]);
    telemetry.time("scale.evaluate_ms", &[], std::time::Duration::from_millis(250));
    let gauges = [Gauge { name: "policy.total_num", labels: vec![], value: 2.0 }];
    let text = telemetry.prometheus(&gauges);
    let values: Vec<_> = text.lines().filter(|line| !line.starts_with('#')).skip(2).collect();
    let expected = [
        "nomad_autoscaler_scale_evaluate_ms{quantile=\"0.99\"} 250",
        "nomad_autoscaler_scale_evaluate_ms_sum 250",
        "nomad_autoscaler_scale_evaluate_ms_count 1",
        r#"nomad_autoscaler_scale_invoke_success_count{policy_id="a\"}\nb"} 1"#,
        "nomad_autoscaler_web_1_policy_total_num 2",
    ];
    assert_eq!(values, expected);
    assert!(
        telemetry
            .json(&gauges)
            .contains(r#""Gauges":[{"Name":"nomad-autoscaler.web-1.policy.total_num","Value":2.0,"Labels":{}}]"#)
    );
}

#[test]
fn forgetting_a_policy_drops_its_series_and_no_others() {
    let telemetry = Telemetry::default();
    for labels in [[("policy_id", "gone")], [("policy_id", "live")], [("policy_source", "gone")]] {
        telemetry.count("a", &labels);
        telemetry.count("b", &[("stage", "query"), labels[0]]);
    }
    telemetry.forget("gone");
    let text = telemetry.prometheus(&[]);
    let left = [r#"policy_id="gone""#, r#"policy_id="live""#, "policy_source"].map(|label| text.matches(label).count());
    assert_eq!(left, [0, 2, 2]);
}
