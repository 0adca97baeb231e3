//! The past that one policy's checks need from one evaluation to the next.

use std::{ops::ControlFlow, time::Duration};

use jiff::Timestamp;
use tidewright_decision::{Policy, duration::before};
use tidewright_sdk::Point;

use super::{checks, long_window::LongWindow, observe::gathered_window, services::Services};
use crate::history::Run;

#[derive(Default)]
pub struct Cache {
    /// One for each check.
    pub windows: Vec<LongWindow>,
    /// Each change of the serving count. Empty unless a window is long.
    pub serving: Vec<(Timestamp, u32)>,
    longest: Option<Duration>,
}

/// What the history has of a policy, newest first.
#[derive(Default)]
struct Past {
    serving: Vec<(Timestamp, u32)>,
    /// For each check whose points the agent gathers.
    points: Vec<Vec<Point>>,
}

impl Cache {
    /// Starts from the history, so that a restart or an edit does not cost a forecast what it has learnt.
    pub async fn recall(services: &Services, policy: &Policy) -> Self {
        let longest = policy.checks.iter().filter_map(LongWindow::length_of).max();
        let mut cache =
            Self { windows: vec![LongWindow::default(); policy.checks.len()], serving: Vec::new(), longest };
        let Some(longest) = longest else { return cache };
        let mut gathered = Vec::new();
        // The history holds an aggregate, not the points behind it.
        for (index, check) in policy.checks.iter().enumerate().filter(|(_, check)| check.aggregate.is_none()) {
            gathered.extend(gathered_window(&services.host, check).await.map(|length| (index, length)));
        }
        let thinned: Vec<_> = gathered
            .iter()
            .map(|(index, length)| (policy.checks[*index].name.clone(), LongWindow::spacing(*length)))
            .collect();
        let add = move |past: &mut Past, run: Run, _| {
            past.add_earlier(&run, &thinned);
            ControlFlow::Continue(())
        };
        let past = services.history.fold_back(&policy.id, before(services.now(), longest)..=Timestamp::MAX, add).await;
        for (since, serving) in past.serving.into_iter().rev() {
            cache.saw(serving, since);
        }
        for ((index, length), points) in gathered.into_iter().zip(past.points) {
            cache.windows[index].extend(points.into_iter().rev(), length);
        }
        cache
    }

    pub fn saw(&mut self, serving: u32, now: Timestamp) {
        if let Some(length) = self.longest {
            checks::note_serving(&mut self.serving, serving, now, length);
        }
    }
}

impl Past {
    /// `checks` has each one's name, and the spacing that its points are thinned to.
    fn add_earlier(&mut self, run: &Run, checks: &[(String, Duration)]) {
        if run.decision.count.is_some() {
            self.serving.pop_if(|(_, later)| *later == run.decision.serving);
            self.serving.push((run.since, run.decision.serving));
        }
        self.points.resize(checks.len(), Vec::new());
        for ((name, spacing), points) in checks.iter().zip(&mut self.points) {
            let slot = |point: &Point| point.time.as_second() / spacing.as_secs() as i64;
            for point in values(run, name).rev() {
                points.pop_if(|later| slot(later) == slot(&point));
                points.push(point);
            }
        }
    }
}

fn values(run: &Run, check: &str) -> impl DoubleEndedIterator<Item = Point> {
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
