//! The past that one policy's checks need from one evaluation to the next.

use std::time::Duration;

use jiff::Timestamp;
use tidewright_decision::{Policy, duration::before};
use tidewright_sdk::Point;

use super::{Services, checks, long_window::LongWindow, observe::gathered_window};
use crate::history::Run;

pub struct Cache {
    /// One for each check.
    pub windows: Vec<LongWindow>,
    /// Each change of the serving count. Empty unless a window is long.
    pub serving: Vec<(Timestamp, u32)>,
    longest: Option<Duration>,
}

impl Cache {
    /// Starts from the history, so that a restart or a reload does not cost a forecast what it has learnt.
    pub async fn recall(services: &Services, policy: &Policy) -> Self {
        let longest = policy.checks.iter().filter_map(LongWindow::length_of).max();
        let mut cache =
            Self { windows: vec![LongWindow::default(); policy.checks.len()], serving: Vec::new(), longest };
        let Some(longest) = longest else { return cache };
        let past =
            services.history.between(&policy.id, before(Timestamp::now(), longest), Timestamp::MAX, usize::MAX).await;
        for run in past.iter().filter(|run| run.decision.count.is_some()) {
            cache.saw(run.decision.serving, run.since);
        }
        // The history holds an aggregate, not the points behind it.
        for (check, window) in
            policy.checks.iter().zip(&mut cache.windows).filter(|(check, _)| check.aggregate.is_none())
        {
            if let Some(length) = gathered_window(&services.host, check).await {
                window.extend(past.iter().flat_map(|run| values(run, &check.name)), length);
            }
        }
        cache
    }

    pub fn saw(&mut self, serving: u32, now: Timestamp) {
        if let Some(length) = self.longest {
            checks::note_serving(&mut self.serving, serving, now, length);
        }
    }
}

fn values(run: &Run, check: &str) -> impl Iterator<Item = Point> {
    let index = run.decision.checks.iter().position(|report| report.name == check);
    run.samples.iter().filter_map(move |(second, values)| {
        Some(Point { time: Timestamp::from_second(*second).ok()?, value: (*values.get(index?)?)?.into() })
    })
}

#[test]
fn a_checks_past_is_found_by_its_name() {
    let check = |name| format!(r#"{{"name":"{name}","vote":"hold","why":"","notes":[]}}"#);
    let run = format!(
        r#"{{"since":"1970-01-01T00:00:10Z","evaluations":3,"samples":[[10,[1,2]],[20,[3,null]],[30,[5,6]]],
        "decision":{{"at":"1970-01-01T00:00:30Z","outcome":"hold","serving":1,"starting":0,"leaving":0,"min":1,"max":2,
        "dry_run":false,"reasons":[],"reason_codes":[],"checks":[{},{}]}}}}"#,
        check("cpu"),
        check("memory")
    );
    let run: Run = serde_json::from_str(&run).unwrap();
    let past = |name| values(&run, name).map(|point| (point.time.as_second(), point.value)).collect::<Vec<_>>();
    assert_eq!((past("memory"), past("renamed")), (vec![(10, 2.0), (30, 6.0)], vec![]));
}
