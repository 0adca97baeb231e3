//! Keeps a long query window between evaluations, so that only its newest part is fetched.

use std::time::Duration;

use jiff::Timestamp;
use tidewright_decision::{Check, Window, duration::between};
use tidewright_sdk::Point;

/// Up to here, a window at one point a second stays under Prometheus's limit.
const LONG: Duration = Duration::from_secs(3 * 3600);
/// A week at five minutes.
const POINTS: u32 = 2016;

/// Evenly thinned points, and then the newest.
#[derive(Clone, Debug, Default)]
pub struct LongWindow {
    pub points: Vec<Point>,
}

impl LongWindow {
    /// The window's length, if it is long.
    pub fn length_of(check: &Check) -> Option<Duration> {
        if let Window::Last(length) = check.window { Some(length).filter(|length| *length > LONG) } else { None }
    }

    pub fn newest(&self) -> Option<Timestamp> {
        self.points.last().map(|point| point.time)
    }

    pub fn extend(&mut self, newer: impl IntoIterator<Item = Point>, length: Duration) {
        let spacing = (length / POINTS).as_secs().max(1) as i64;
        for point in newer {
            if self.newest().is_some_and(|newest| newest >= point.time) {
                continue;
            }
            // The first point of each slot stays. A later one is there only while it is the newest.
            if let [.., kept, newest] = self.points.as_slice()
                && kept.time.as_second() / spacing == newest.time.as_second() / spacing
            {
                self.points.pop();
            }
            self.points.push(point);
        }
        if let Some(newest) = self.newest() {
            let expired = self.points.partition_point(|point| between(point.time, newest) > length);
            self.points.drain(..expired);
        }
    }
}

#[test]
fn a_week_stays_small_and_ends_with_the_newest_point() {
    let (mut window, week) = (LongWindow::default(), Duration::from_secs(7 * 86_400));
    for second in (0..900_001).step_by(10) {
        window.extend([Point { time: Timestamp::from_second(second).unwrap(), value: 0.0 }; 2], week);
    }
    let times: Vec<i64> = window.points.iter().map(|point| point.time.as_second()).collect();
    assert_eq!(times, (295_200..=900_000).step_by(300).collect::<Vec<_>>());
}
