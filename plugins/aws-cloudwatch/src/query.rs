//! A check's query: one statistic of one metric, or an expression.

use std::collections::BTreeMap;

use aws_sdk_cloudwatch::types::{Dimension, Metric, MetricDataQuery, MetricStat};
use serde::Deserialize;
use serde_json::Value;
use tidewright_sdk::{Error, Result};

const DEFAULT_PERIOD: u32 = 60;
const EXAMPLE: &str = r#"{"namespace": "AWS/EC2", "metric": "CPUUtilization", "statistic": "Average", "dimensions": {"AutoScalingGroupName": "workers"}}"#;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Query {
    /// In seconds.
    pub period: u32,
    subject: Subject,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Subject {
    Statistic(Statistic),
    /// With the statistics that it names, by their IDs.
    Expression(String, BTreeMap<String, Statistic>),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(deny_unknown_fields)]
struct Statistic {
    namespace: String,
    metric: String,
    statistic: String,
    #[serde(default)]
    dimensions: BTreeMap<String, String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Expression {
    expression: String,
    #[serde(default)]
    metrics: BTreeMap<String, Statistic>,
}

impl Query {
    /// A JSON object, or else an expression that needs no other metric.
    pub fn parse(text: &str) -> Result<Self> {
        let text = text.trim();
        if !text.starts_with('{') {
            return Ok(Self { period: DEFAULT_PERIOD, subject: Subject::Expression(text.into(), BTreeMap::new()) });
        }
        let unreadable = |error: serde_json::Error| Error::failed(format!("{error}; write a query such as {EXAMPLE}"));
        let mut fields: serde_json::Map<String, Value> = serde_json::from_str(text).map_err(unreadable)?;
        let period = fields.remove("period").map_or(Ok(DEFAULT_PERIOD), |period| read_period(&period))?;
        let subject = if fields.contains_key("expression") {
            let Expression { expression, metrics } = serde_json::from_value(fields.into()).map_err(unreadable)?;
            Subject::Expression(expression, metrics)
        } else {
            Subject::Statistic(serde_json::from_value(fields.into()).map_err(unreadable)?)
        };
        Ok(Self { period, subject })
    }

    /// An expression goes alone: AWS takes one Metrics Insights query a call, and the IDs of two could clash.
    pub fn can_share_a_call(&self) -> bool {
        matches!(self.subject, Subject::Statistic(_))
    }

    /// The one under `id` gives the answer.
    pub fn to_aws(&self, id: &str) -> Vec<MetricDataQuery> {
        let answer = MetricDataQuery::builder().id(id).return_data(true);
        match &self.subject {
            Subject::Statistic(statistic) => vec![answer.metric_stat(statistic.to_aws(self.period)).build()],
            Subject::Expression(expression, metrics) => {
                let input = |(id, statistic): (&String, &Statistic)| {
                    MetricDataQuery::builder()
                        .id(id)
                        .return_data(false)
                        .metric_stat(statistic.to_aws(self.period))
                        .build()
                };
                metrics
                    .iter()
                    .map(input)
                    .chain([answer.expression(expression).period(self.period as i32).build()])
                    .collect()
            }
        }
    }
}

fn read_period(period: &Value) -> Result<u32> {
    let seconds = period.as_str().map_or(period.to_string(), String::from).parse::<u32>().ok();
    let is_allowed = |seconds: &u32| {
        [1, 5, 10, 20, 30].contains(seconds) || (seconds.is_multiple_of(60) && (60..=86_400).contains(seconds))
    };
    seconds
        .filter(is_allowed)
        .ok_or_else(|| Error::failed("`period` is in seconds; write 1, 5, 10, 20, 30, or a multiple of 60 up to a day"))
}

impl Statistic {
    fn to_aws(&self, period: u32) -> MetricStat {
        let dimensions =
            self.dimensions.iter().map(|(name, value)| Dimension::builder().name(name).value(value).build());
        let metric = Metric::builder()
            .namespace(&self.namespace)
            .metric_name(&self.metric)
            .set_dimensions(Some(dimensions.collect()));
        MetricStat::builder().metric(metric.build()).stat(&self.statistic).period(period as i32).build()
    }
}

#[test]
fn a_query_is_a_statistic_or_an_expression_and_a_slip_is_named() {
    assert!(Query::parse(EXAMPLE).unwrap().can_share_a_call());
    let math = format!(r#"{{"expression": "cpu / 2", "period": "300", "metrics": {{"cpu": {EXAMPLE}}}}}"#);
    let math = Query::parse(&math).unwrap();
    assert_eq!((math.period, math.to_aws("q").len(), math.can_share_a_call()), (300, 2, false));
    let error = |text: &str| Query::parse(text).unwrap_err().to_string();
    assert!(error(&EXAMPLE.replace("dimensions", "dimension")).contains("unknown field `dimension`"));
    assert!(error(r#"{"expression": "1", "period": 45}"#).contains("multiple of 60"));
}
