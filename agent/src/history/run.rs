//! Equal decisions in a row, folded into one with a thinned record of their metric values.

use std::{ops::ControlFlow, sync::Arc, time::Duration};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;
use tidewright_decision::{Decision, duration::between};

/// A run is stored in pieces no longer than this, so that a chart of any hour has detail. Reading joins them.
pub const LONGEST: Duration = Duration::from_secs(3600);
const MOST_SAMPLES: usize = 32;

/// Equal decisions in a row.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Run {
    #[schema(value_type = String, format = DateTime)]
    pub since: Timestamp,
    pub evaluations: u64,
    /// The last of them.
    #[schema(value_type = Decision)]
    pub decision: Arc<Decision>,
    /// Unix seconds, and each check's value then.
    #[schema(value_type = Vec<(i64, Vec<Option<f32>>)>)]
    pub samples: Vec<(i64, SmallVec<[Option<f32>; 2]>)>,
    /// Of each check's values. It is left out for a single evaluation, and in what an earlier release stored.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ranges: Vec<Option<Range>>,
    /// The policy was not evaluated for a while before it, such as while the agent was down.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub follows_a_gap: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Range {
    pub lowest: f64,
    pub highest: f64,
}

impl Range {
    fn of(value: f64) -> Self {
        Self { lowest: value, highest: value }
    }

    fn over(ranges: impl IntoIterator<Item = Option<Self>>) -> Option<Self> {
        let widen = |a: Self, b: Self| Self { lowest: a.lowest.min(b.lowest), highest: a.highest.max(b.highest) };
        ranges.into_iter().flatten().reduce(widen)
    }
}

impl Run {
    pub fn of(decision: Arc<Decision>) -> Self {
        let mut run = Self {
            since: decision.at,
            evaluations: 0,
            decision: decision.clone(),
            samples: Vec::new(),
            ranges: Vec::new(),
            follows_a_gap: false,
        };
        run.add(&decision);
        run
    }

    /// Returns false if the decision starts a new run.
    pub fn absorb(&mut self, decision: &Arc<Decision>) -> bool {
        let fits = decision.repeats(&self.decision)
            && between(self.since, decision.at) < LONGEST
            && decision.at >= self.decision.at;
        if fits {
            self.widen_ranges(|index| decision.checks[index].value.map(Range::of));
            self.add(decision);
        }
        fits
    }

    /// Of the values of the check at this index. Where it was not stored, it is that of the samples.
    pub fn range(&self, index: usize) -> Option<Range> {
        if let Some(stored) = self.ranges.get(index) {
            return *stored;
        }
        let samples = self.samples.iter().filter(|_| self.evaluations > 1);
        let sampled = samples.map(|(_, values)| values.get(index).copied().flatten().map(f64::from));
        let last = self.decision.checks.get(index)?.value;
        Range::over(sampled.chain([last]).map(|value| value.map(Range::of)))
    }

    fn widen_ranges(&mut self, other: impl Fn(usize) -> Option<Range>) {
        let indexes = 0..self.decision.checks.len();
        self.ranges = indexes.map(|index| Range::over([self.range(index), other(index)])).collect();
    }

    /// Whether it goes on where `earlier` ends.
    pub fn continues(&self, earlier: &Self) -> bool {
        !self.follows_a_gap && between(earlier.decision.at, self.since) < LONGEST
    }

    fn add(&mut self, decision: &Arc<Decision>) {
        // Every evaluation is sampled at first, then every second one, and so on.
        let stride = |evaluations: u64| (evaluations / MOST_SAMPLES as u64 + 1).next_power_of_two();
        if self.evaluations > 0 && stride(self.evaluations) > stride(self.evaluations - 1) {
            self.samples = std::mem::take(&mut self.samples).into_iter().step_by(2).collect();
        }
        if self.evaluations.is_multiple_of(stride(self.evaluations)) {
            self.samples.push((
                decision.at.as_second(),
                decision.checks.iter().map(|check| check.value.map(|value| value as f32)).collect(),
            ));
        }
        self.evaluations += 1;
        self.decision = decision.clone();
    }
}

/// Adds an earlier piece to `runs`, which are newest first, unless it begins a run beyond `limit`.
pub fn join_earlier(runs: &mut Vec<Run>, earlier: Run, limit: usize) -> ControlFlow<()> {
    let is_full = runs.len() == limit;
    match runs.last_mut() {
        Some(run) if run.decision.repeats(&earlier.decision) && run.continues(&earlier) => {
            run.widen_ranges(|index| earlier.range(index));
            run.follows_a_gap = earlier.follows_a_gap;
            run.since = earlier.since;
            run.evaluations += earlier.evaluations;
            run.samples.splice(..0, earlier.samples);
        }
        _ if is_full => return ControlFlow::Break(()),
        _ => runs.push(earlier),
    }
    ControlFlow::Continue(())
}
