//! InfluxDB's answer, as series.

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;
use tidewright_http::StatusCode;
use tidewright_sdk::{Error, Point, Result, apm::Series};

#[derive(Default, Deserialize)]
#[serde(default)]
struct Reply {
    error: Option<String>,
    results: Vec<Statement>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Statement {
    error: Option<String>,
    partial: bool,
    series: Vec<Table>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Table {
    partial: bool,
    columns: Vec<String>,
    values: Vec<Vec<Value>>,
}

pub fn series(status: StatusCode, body: &[u8]) -> Result<Vec<Series>> {
    let Reply { error, results } = serde_json::from_slice(body).unwrap_or_default();
    if error.is_some() || !status.is_success() || results.is_empty() {
        return Err(Error::failed(format!(
            "it answered {status}: {}",
            error.as_deref().unwrap_or("not a query's result")
        )));
    }
    let mut all = Vec::new();
    for Statement { error, partial, series } in results {
        error.map_or(Ok(()), |error| Err(Error::Failed(error)))?;
        if partial || series.iter().any(|table| table.partial) {
            return Err(Error::failed("the answer is partial; ask for fewer rows than its max-row-limit"));
        }
        all.extend(series.iter().map(points).collect::<Result<Vec<Series>>>()?);
    }
    Ok(all)
}

/// The column `value`, else the first that is not the time. Nulls are left out.
fn points(Table { columns, values, .. }: &Table) -> Result<Series> {
    let time = columns.iter().position(|name| name == "time");
    let value = columns.iter().position(|name| name == "value").or(columns.iter().position(|name| name != "time"));
    let (time, value) =
        time.zip(value).ok_or_else(|| Error::failed("the answer needs a time and a value; write a SELECT"))?;
    let point = |row: &Vec<Value>| {
        let time = row.get(time).and_then(Value::as_i64).and_then(|second| Timestamp::from_second(second).ok());
        let read = time.zip(row.get(value).and_then(Value::as_f64)).map(|(time, value)| Point { time, value });
        read.ok_or_else(|| {
            Error::failed(format!("the column {:?} does not hold numbers; select one that does", columns[value]))
        })
    };
    let rows = values.iter().filter(|row| row.get(value) != Some(&Value::Null));
    let mut points = rows.map(point).collect::<Result<Vec<Point>>>()?;
    // After ORDER BY time DESC, several points of one second are newest first too.
    if points.first().map(|point| point.time) > points.last().map(|point| point.time) {
        points.reverse();
    }
    Ok(Series { points, notes: Vec::new() })
}
