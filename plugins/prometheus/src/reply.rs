//! Prometheus's JSON, as series. Every label set is a series of its own, so an unaggregated query is noticed.

use jiff::Timestamp;
use reqwest::StatusCode;
use serde::Deserialize;
use serde_json::value::RawValue;
use tidewright_sdk::{Error, Point, Result, apm::Series};

#[derive(Deserialize)]
struct Reply<'a> {
    #[serde(borrow)]
    data: Option<Data<'a>>,
    error: Option<String>,
    warnings: Option<Vec<String>>,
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

pub fn read(status: StatusCode, body: &[u8]) -> Result<Vec<Series>> {
    let (data, notes) = match serde_json::from_slice(body) {
        Ok(Reply { error: Some(error), .. }) => return Err(Error::Failed(error)),
        Ok(Reply { data: Some(data), warnings, .. }) if status.is_success() => (data, warnings.unwrap_or_default()),
        _ => {
            return Err(Error::failed(format!(
                "the answer is {status} with no query result; check `address` and the credentials"
            )));
        }
    };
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
