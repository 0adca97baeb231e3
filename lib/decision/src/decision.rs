//! One evaluation's inputs, votes, result and reasons, as a value. Its JSON is the API's and the history's format.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{Policy, Reason, Vote};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Direction {
    Out,
    In,
}

impl Direction {
    /// The way from one count to another.
    pub fn between(from: u32, to: u32) -> Option<Self> {
        (from != to).then_some(if to > from { Self::Out } else { Self::In })
    }

    pub fn word(self) -> &'static str {
        match self {
            Self::Out => "out",
            Self::In => "in",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    ScaleOut,
    ScaleIn,
    Hold,
    Error,
}

impl Outcome {
    pub fn word(self) -> &'static str {
        match self {
            Self::ScaleOut => "scale_out",
            Self::ScaleIn => "scale_in",
            Self::Hold => "hold",
            Self::Error => "error",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CheckReport {
    pub name: String,
    pub value: Option<f64>,
    pub vote: Vote,
    /// The strategy's `target` key, if it has a numeric one.
    pub target: Option<f64>,
    /// The strategy's working, or why there is no data.
    pub why: String,
    pub notes: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Decision {
    pub at: Timestamp,
    pub outcome: Outcome,
    /// Serving plus starting; none when the target gave no count.
    pub count: Option<u32>,
    pub desired: Option<u32>,
    pub serving: u32,
    pub starting: u32,
    pub leaving: u32,
    pub min: u32,
    pub max: u32,
    /// Whether the action is only reported.
    pub dry_run: bool,
    pub deciding_check: Option<String>,
    /// Sentences. The first has the last word on the outcome.
    pub reasons: Vec<String>,
    /// A stable name for each of `reasons`.
    pub reason_codes: Vec<String>,
    pub checks: Vec<CheckReport>,
    /// When a cooldown that held this decision ends.
    #[serde(skip)]
    pub retry_at: Option<Timestamp>,
}

impl Decision {
    pub(crate) fn empty(policy: &Policy, at: Timestamp) -> Self {
        let bounds = policy.bounds_at(at);
        Self {
            at,
            outcome: Outcome::Hold,
            count: None,
            desired: None,
            serving: 0,
            starting: 0,
            leaving: 0,
            min: bounds.min(),
            max: bounds.max(),
            dry_run: policy.dry_run,
            deciding_check: None,
            reasons: Vec::new(),
            reason_codes: Vec::new(),
            checks: Vec::new(),
            retry_at: None,
        }
    }

    /// The decision of an evaluation that had no count to work from.
    pub fn without_count(policy: &Policy, at: Timestamp, reason: &Reason) -> Self {
        let mut decision = Self::empty(policy, at);
        decision.overrule(reason);
        decision
    }

    /// The change that this decision asks for: direction, from, to.
    pub fn action(&self) -> Option<(Direction, u32, u32)> {
        let (from, to) = self.count.zip(self.desired)?;
        Some((Direction::between(from, to)?, from, to))
    }

    /// Adds a reason in front of the others.
    pub fn lead_with(&mut self, reason: &Reason) {
        self.reasons.insert(0, reason.to_string());
        self.reason_codes.insert(0, reason.code().into());
    }

    /// Adds a reason behind the others.
    pub fn add(&mut self, reason: &Reason) {
        self.reasons.push(reason.to_string());
        self.reason_codes.push(reason.code().into());
    }

    /// Cancels the action, because the target declined it, failed or could not be asked.
    pub fn overrule(&mut self, reason: &Reason) {
        self.outcome = if reason.is_error() { Outcome::Error } else { Outcome::Hold };
        self.desired = self.count;
        self.lead_with(reason);
    }

    /// Whether the two say the same, apart from times and metric values.
    pub fn repeats(&self, other: &Self) -> bool {
        let gist = |d: &Self| (d.outcome, d.count, d.desired, d.serving, d.leaving, d.min, d.max, d.dry_run);
        // Two actions are two events, however alike.
        (self.action().is_none() || self.dry_run)
            && gist(self) == gist(other)
            && self.reason_codes == other.reason_codes
            && self.deciding_check == other.deciding_check
    }

    /// Such as `holding at 2` or `scaling out from 2 to 4`.
    pub fn headline(&self) -> String {
        let verb = if self.dry_run { "would scale" } else { "scaling" };
        match (self.action(), self.count, self.outcome) {
            (Some((direction, from, to)), ..) => format!("{verb} {} from {from} to {to}", direction.word()),
            (None, Some(count), Outcome::Error) => format!("failing at {count}"),
            (None, Some(count), _) => format!("holding at {count}"),
            (None, None, Outcome::Error) => "failing".into(),
            (None, None, _) => "holding".into(),
        }
    }
}
