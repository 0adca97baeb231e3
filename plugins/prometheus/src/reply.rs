//! Prometheus's JSON, as series. Every label set is a series of its own, so an unaggregated query is noticed.

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::value::RawValue;
use tidewright_http::StatusCode;
use tidewright_sdk::{Error, Point, Result, apm::Series};

/// A warning with one of these words says that some store or series is missing from the answer.
const WORDS_OF_A_GAP: [&str; 15] = [
    "partial",
    "incomplete",
    "truncat",
    "remote_read",
    "store",
    "unavailable",
    "unreachable",
    "refused",
    "deadline",
    "timeout",
    "timed out",
    "cancel",
    "error",
    "fail",
    "is down",
];

pub struct Reply {
    pub status: StatusCode,
    pub body: Vec<u8>,
}

#[derive(Deserialize)]
struct Body<'a> {
    #[serde(borrow)]
    data: Option<Data<'a>>,
    error: Option<String>,
    warnings: Option<Vec<String>>,
    infos: Option<Vec<String>>,
    /// VictoriaMetrics's.
    #[serde(rename = "isPartial", default)]
    is_partial: bool,
}

#[derive(Deserialize)]
struct Data<'a> {
    #[serde(rename = "resultType")]
    kind: &'a str,
    #[serde(borrow)]
    result: &'a RawValue,
}

type Sample<'a> = (f64, &'a str);

#[derive(Deserialize)]
struct Stream<'a> {
    #[serde(borrow)]
    value: Option<Sample<'a>>,
    #[serde(borrow, default)]
    values: Vec<Sample<'a>>,
}

fn tells_of_a_gap(warning: &str) -> bool {
    // These are advice on the query, and quote its metric names.
    if warning.starts_with("PromQL ") {
        return false;
    }
    let warning = warning.to_lowercase();
    let starts_a_word = |at: usize| !warning[..at].ends_with(char::is_alphanumeric);
    let has = |word: &str| warning.match_indices(word).any(|(at, _)| starts_a_word(at));
    WORDS_OF_A_GAP.into_iter().any(has)
}

impl Reply {
    pub fn refuses_parameter(&self, name: &str) -> bool {
        self.status == StatusCode::BAD_REQUEST && String::from_utf8_lossy(&self.body).contains(name)
    }

    pub fn series(&self) -> Result<Vec<Series>> {
        match serde_json::from_slice(&self.body) {
            Ok(Body { error: Some(error), .. }) => Err(Error::Failed(error)),
            Ok(Body { is_partial: true, .. }) => Err(Error::failed("the answer is partial, since a store is down")),
            Ok(Body { data: Some(data), warnings, infos, .. }) if self.status.is_success() => {
                if let Some(gap) = warnings.iter().flatten().find(|warning| tells_of_a_gap(warning)) {
                    return Err(Error::failed(format!("the answer may be partial: {gap}")));
                }
                series_of(&data, warnings.into_iter().chain(infos).flatten().collect())
            }
            _ => Err(Error::failed(format!(
                "the answer is {} with no query result; check `address` and the credentials",
                self.status
            ))),
        }
    }
}

fn series_of(data: &Data, notes: Vec<String>) -> Result<Vec<Series>> {
    let streams = match data.kind {
        "scalar" => vec![Stream { value: Some(serde_json::from_str(data.result.get())?), values: Vec::new() }],
        "vector" | "matrix" => serde_json::from_str(data.result.get())?,
        other => return Err(Error::failed(format!("the query gives a {other}; it must give numbers"))),
    };
    let point = |(time, value): Sample| Ok(Point { time: Timestamp::from_second(time as i64)?, value: value.parse()? });
    let series = |stream: Stream| {
        let points = stream.values.into_iter().chain(stream.value).map(point).collect::<Result<_>>()?;
        Ok(Series { points, notes: notes.clone() })
    };
    streams.into_iter().map(series).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(status: StatusCode, body: &[u8]) -> Result<Vec<Series>> {
        Reply { status, body: body.into() }.series()
    }

    #[test]
    fn a_partial_answer_is_an_error_and_a_harmless_warning_a_note() {
        let notes = |fields: &str| {
            let body = format!(r#"{{{fields},"data":{{"resultType":"scalar","result":[1,"1"]}}}}"#);
            read(StatusCode::OK, body.as_bytes()).ok().map(|series| series[0].notes.len())
        };
        for partial in [
            r#""isPartial":true"#,
            r#""warnings":["receive series from Addr: 10.0.0.1:10901: rpc error: code = Unavailable"]"#,
            r#""warnings":["remote_read: connection reset"]"#,
            r#""warnings":["results truncated due to limit"]"#,
        ] {
            assert_eq!(notes(partial), None, "{partial}");
        }
        for harmless in [
            r#""warnings":["PromQL warning: bucket label \"le\" is missing for metric name \"store_errors\""]"#,
            r#""warnings":["the step was raised to suit downsampled data"],"isPartial":false"#,
            r#""infos":["PromQL info: metric might not be a counter"]"#,
        ] {
            assert_eq!(notes(harmless), Some(1), "{harmless}");
        }
    }

    fn values(kind: &str, result: &str) -> Result<Vec<Vec<f64>>> {
        let body = format!(r#"{{"status":"success","data":{{"resultType":"{kind}","result":{result}}}}}"#);
        Ok(read(StatusCode::OK, body.as_bytes())?
            .iter()
            .map(|series| series.points.iter().map(|point| point.value).collect())
            .collect())
    }

    #[test]
    fn reads_each_result_type() {
        assert_eq!(values("scalar", r#"[1.5,"7"]"#), Ok(vec![vec![7.0]]));
        assert_eq!(
            values("vector", r#"[{"value":[1,"1"]},{"value":[1,"+Inf"]}]"#),
            Ok(vec![vec![1.0], vec![f64::INFINITY]])
        );
        assert_eq!(values("matrix", r#"[{"metric":{},"values":[[1,"1"],[2,"2e3"]]}]"#), Ok(vec![vec![1.0, 2000.0]]));
        assert_eq!(values("matrix", "[]"), Ok(vec![]));
        assert!(values("string", r#"[1,"a"]"#).is_err());
    }

    #[test]
    fn passes_on_the_server_s_error() {
        assert_eq!(
            read(StatusCode::BAD_REQUEST, br#"{"status":"error","error":"parse error"}"#),
            Err(Error::failed("parse error"))
        );
    }
}
