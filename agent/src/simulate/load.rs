//! Demand over time. Each value holds until the next.

use jiff::Timestamp;
use tidewright_sdk::{Error, Point, Result};

pub struct Load {
    /// At least two, oldest first.
    pub points: Vec<Point>,
}

impl Load {
    pub fn new(mut points: Vec<Point>) -> Result<Self> {
        points.retain(|point| point.value.is_finite());
        points.sort_by_key(|point| point.time);
        let load = Self { points };
        if load.start() < load.end() {
            Ok(load)
        } else {
            Err(Error::failed("the load needs values at two or more times"))
        }
    }

    pub fn start(&self) -> Timestamp {
        self.points.first().map(|point| point.time).unwrap_or_default()
    }

    pub fn end(&self) -> Timestamp {
        self.points.last().map(|point| point.time).unwrap_or_default()
    }

    /// The demand at a time, and when it next changes.
    pub fn at(&self, time: Timestamp) -> (f64, Timestamp) {
        let next = self.points.partition_point(|point| point.time <= time);
        (self.points[next.saturating_sub(1)].value, self.points.get(next).map_or(Timestamp::MAX, |point| point.time))
    }
}
