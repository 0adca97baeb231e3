//! Keeps a long query window between evaluations, so that only its newest part is fetched.

use std::time::Duration;

use jiff::Timestamp;
use tidewright_decision::{
    Check, Window,
    duration::{after, between},
};
use tidewright_sdk::{Point, apm::Range};

/// Up to here, a window at one point a second stays under Prometheus's limit.
const LONG: Duration = Duration::from_secs(3 * 3600);
/// A week at five minutes.
const POINTS: u32 = 2016;
/// The past is fetched in this many parts, and in more if one fails.
const FEWEST_PARTS: u32 = 8;
const MOST_HALVINGS: u32 = 5;

/// Evenly thinned points, and then the newest.
#[derive(Clone, Debug, Default)]
pub struct LongWindow {
    pub points: Vec<Point>,
    /// The end of the last part that was fetched, which may have had no points.
    fetched_until: Option<Timestamp>,
    /// How often a part has failed.
    halvings: u32,
}

impl LongWindow {
    /// The window's length, if it is long.
    pub fn length_of(check: &Check) -> Option<Duration> {
        if let Window::Last(length) = check.window { Some(length).filter(|length| *length > LONG) } else { None }
    }

    pub fn newest(&self) -> Option<Timestamp> {
        self.points.last().map(|point| point.time)
    }

    pub fn spacing(length: Duration) -> Duration {
        Duration::from_secs((length / POINTS).as_secs().max(1))
    }

    /// The oldest part of `past` that has not been fetched.
    pub fn next_part(&self, past: Range, length: Duration) -> Option<Range> {
        let from = self.newest().max(self.fetched_until).map_or(past.from, |known| known.max(past.from));
        let to = after(from, length / (FEWEST_PARTS << self.halvings)).min(past.to);
        (from < to).then_some(Range { from, to })
    }

    pub fn add_part(&mut self, part: Range, points: Vec<Point>, length: Duration) {
        self.extend(points, length);
        self.fetched_until = Some(part.to);
    }

    /// The server may manage a shorter one.
    pub fn part_failed(&mut self) {
        self.halvings = (self.halvings + 1).min(MOST_HALVINGS);
    }

    pub fn extend(&mut self, newer: impl IntoIterator<Item = Point>, length: Duration) {
        let spacing = Self::spacing(length).as_secs() as i64;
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
    let mut window = LongWindow::default();
    let week = Duration::from_secs(7 * 86_400);
    for second in (0..900_001).step_by(10) {
        window.extend([Point { time: Timestamp::from_second(second).unwrap(), value: 0.0 }; 2], week);
    }
    let times: Vec<i64> = window.points.iter().map(|point| point.time.as_second()).collect();
    assert_eq!(times, (295_200..=900_000).step_by(300).collect::<Vec<_>>());
}

#[test]
fn parts_cover_the_past_once_and_shrink_after_a_failure() {
    let at = |second| Timestamp::from_second(second).unwrap();
    let past = Range { from: at(0), to: at(790) };
    let length = Duration::from_secs(800);
    let mut window = LongWindow::default();
    let mut ends = Vec::new();
    while let Some(part) = window.next_part(past, length) {
        assert_eq!(part.from, at(ends.last().copied().unwrap_or(0)));
        window.add_part(part, Vec::new(), length);
        ends.push(part.to.as_second());
        if ends.len() == 6 {
            window.part_failed();
        }
    }
    assert_eq!(ends, [100, 200, 300, 400, 500, 600, 650, 700, 750, 790]);
}
