//! A policy's past as charts: one for each check, then the capacity, all on one time axis.

use std::{ops::ControlFlow, time::Duration};

use jiff::Timestamp;
use maud::{Markup, html};
use tidewright_decision::{Decision, Direction, Policy, duration};

use super::frame::id_of;
use crate::{
    history::{ANSWER_LIMIT, History, Run},
    web::{Chart, Line, Look, Sample},
};

/// A young policy fills the width, down to this.
const SHORTEST_SPAN: Duration = Duration::from_secs(30);

/// Pieces of runs, oldest first.
struct Past(Vec<Run>);

pub async fn charts(history: &History, policy: &Policy, from: Timestamp, now: Timestamp) -> Markup {
    let mut bytes = 0;
    let gather = move |pieces: &mut Vec<Run>, piece: Run, size: usize| {
        bytes += size;
        pieces.push(piece);
        if bytes > ANSWER_LIMIT { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    };
    let mut pieces = history.fold_back(&policy.id, from..=now, gather).await;
    pieces.reverse();
    let with_metrics = policy.checks.iter().enumerate().filter(|(_, check)| !check.query.is_empty());
    let checks: Vec<(usize, String)> = with_metrics.map(|(index, check)| (index, check.name.clone())).collect();
    let from = pieces.first().map_or(from, |run| run.since.max(from)).min(duration::before(now, SHORTEST_SPAN));
    let draw = move || {
        let past = Past(pieces);
        let chart = |title: &str, lines| Chart { title: title.into(), from, to: now, lines };
        html! {
            @for (index, name) in &checks { (chart(name, past.of_check(*index, name)).render(&id_of(("chart", index, name)))) }
            (chart("Capacity", past.of_capacity()).render("capacity"))
        }
    };
    tokio::task::spawn_blocking(draw).await.unwrap_or_default()
}

impl Past {
    /// It breaks wherever the policy was not evaluated.
    fn line(&self, name: &'static str, look: Look, samples_of: impl Fn(&Run) -> Vec<Sample>) -> Line {
        let mut samples = Vec::new();
        let mut earlier: Option<&Run> = None;
        for piece in &self.0 {
            let last_seen = earlier.replace(piece).filter(|earlier| !piece.continues(earlier));
            let gap = last_seen.map(|earlier| duration::after(earlier.decision.at, Duration::from_millis(1)));
            samples.extend(gap.map(|time| Sample { time, value: None }));
            samples.extend(samples_of(piece));
        }
        Line { name, look, samples }
    }

    fn steps(&self, name: &'static str, look: Look, value: impl Fn(&Decision) -> Option<f64>) -> Line {
        self.line(name, look, |run| {
            [run.since, run.decision.at].map(|time| Sample { time, value: value(&run.decision) }).into()
        })
    }

    /// The check may have stood elsewhere in an earlier version of the policy.
    fn of_check(&self, index: usize, name: &str) -> Vec<Line> {
        let place_in = |decision: &Decision| match decision.checks.get(index) {
            Some(check) if check.name == name => Some(index),
            _ => decision.checks.iter().position(|check| check.name == name),
        };
        let values = |run: &Run| {
            let place = place_in(&run.decision);
            let sampled = run.samples.iter().map(|(second, values)| Sample {
                time: Timestamp::from_second(*second).unwrap_or_default().max(run.since),
                value: place.and_then(|place| *values.get(place)?).map(f64::from),
            });
            let last =
                Sample { time: run.decision.at, value: place.and_then(|place| run.decision.checks[place].value) };
            sampled.chain([last]).collect()
        };
        vec![
            self.line("value", Look::Metric, values),
            self.steps("target", Look::Target, |decision| decision.checks[place_in(decision)?].target),
        ]
    }

    fn of_capacity(&self) -> Vec<Line> {
        let count = |decision: &Decision| if decision.dry_run { decision.count } else { decision.desired };
        let is_a_rehearsal = self.0.last().is_some_and(|run| run.decision.dry_run);
        let [out, back] =
            if is_a_rehearsal { ["would scale out", "would scale in"] } else { ["scaled out", "scaled in"] };
        let marks = |name, look, direction: Direction| {
            let alike = self.0.iter().filter(|run| run.decision.dry_run == is_a_rehearsal);
            let mark = |run: &Run| {
                let change = run.decision.action().filter(|change| change.direction == direction)?;
                Some(Sample { time: run.since, value: Some(change.to.into()) })
            };
            Line { name, look, samples: alike.filter_map(mark).collect() }
        };
        vec![
            self.steps("serving", Look::Serving, |decision| decision.count.map(|_| decision.serving.into())),
            self.steps("count", Look::Count, |decision| count(decision).map(f64::from)),
            marks(out, Look::Out, Direction::Out),
            marks(back, Look::In, Direction::In),
        ]
    }
}
