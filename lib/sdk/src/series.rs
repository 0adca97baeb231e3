//! Metric values over time.

use jiff::Timestamp;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Point {
    pub time: Timestamp,
    pub value: f64,
}

/// One series. No points means no data.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Series {
    pub points: Vec<Point>,
    /// Sentences for `tidewright explain`.
    pub notes: Vec<String>,
}
