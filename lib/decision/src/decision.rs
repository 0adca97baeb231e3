//! One evaluation's inputs, votes, result and reasons, as a value. Its JSON is the API's and the history's format.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{Direction, Policy, Reason, Reasons, Unit, Vote};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[cfg_attr(feature = "schema", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Outcome {
    ScaleOut,
    ScaleIn,
    Hold,
    Error,
}

/// A move from one count to another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Change {
    pub direction: Direction,
    pub from: u32,
    pub to: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(utoipa::ToSchema))]
pub struct CheckReport {
    pub name: String,
    pub value: Option<f64>,
    /// The count that it asks for, or `hold`, `no_data` or `off_schedule`.
    #[cfg_attr(feature = "schema", schema(schema_with = crate::vote::schema))]
    pub vote: Vote,
    /// The strategy's `target` key, if it has a numeric one.
    pub target: Option<f64>,
    /// The strategy's working, or why there is no data.
    pub why: String,
    pub notes: Vec<String>,
    /// The strategy's own count. The vote is `hold` if that would change nothing, such as while nodes are starting.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub answer: Option<u32>,
    /// The label of the APM that was asked. It and the query are left out for a check that needs no metric.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub source: String,
    /// Its first 2,000 characters.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub query: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub strategy: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(utoipa::ToSchema))]
pub struct Decision {
    #[cfg_attr(feature = "schema", schema(value_type = String, format = DateTime))]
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
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unit: Option<Unit>,
    /// Whether the action is only reported.
    pub dry_run: bool,
    pub deciding_check: Option<String>,
    #[serde(flatten)]
    #[cfg_attr(feature = "schema", schema(value_type = crate::reasons::Recorded, inline))]
    pub reasons: Reasons,
    pub checks: Vec<CheckReport>,
    /// When a cooldown that held this decision ends.
    #[serde(skip)]
    pub retry_at: Option<Timestamp>,
}

impl CheckReport {
    /// Its name, and whether it has data.
    fn gist(&self) -> (&str, bool) {
        (&self.name, self.vote != Vote::NoData)
    }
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
            unit: Some(policy.unit()),
            dry_run: policy.dry_run,
            deciding_check: None,
            reasons: Reasons::default(),
            checks: Vec::new(),
            retry_at: None,
        }
    }

    /// The decision of an evaluation that had no count to work from.
    pub fn without_count(policy: &Policy, at: Timestamp, reason: Reason) -> Self {
        let mut decision = Self::empty(policy, at);
        decision.overrule(reason);
        decision
    }

    pub fn add_warnings(&mut self, warnings: Vec<String>) {
        warnings.into_iter().for_each(|text| self.reasons.add(Reason::Warning { text }));
    }

    /// The change that this decision asks for.
    pub fn action(&self) -> Option<Change> {
        let (from, to) = self.count.zip(self.desired)?;
        Some(Change { direction: Direction::between(from, to)?, from, to })
    }

    /// Cancels the action, because the target declined it, failed or could not be asked.
    pub fn overrule(&mut self, reason: Reason) {
        self.outcome = if reason.is_error() { Outcome::Error } else { Outcome::Hold };
        self.desired = self.count;
        self.reasons.lead_with(reason);
    }

    /// Shortens the action to what the target did.
    pub fn cut_short(&mut self, reached: u32, why: String) {
        let wanted = self.desired.replace(reached).unwrap_or(reached);
        self.reasons.lead_with(Reason::PartlyDone { reached, wanted, why });
    }

    /// Whether the two say the same, apart from times and metric values.
    pub fn repeats(&self, other: &Self) -> bool {
        let gist = |d: &Self| (d.outcome, d.count, d.desired, d.serving, d.leaving, d.min, d.max, d.dry_run);
        // Two actions or retirements are two events, however alike.
        (self.action().is_none() || self.dry_run)
            && !self.reasons.codes().any(|code| code == "retiring")
            && gist(self) == gist(other)
            && self.reasons.are_like(&other.reasons)
            && self.deciding_check == other.deciding_check
            && self.checks.iter().map(CheckReport::gist).eq(other.checks.iter().map(CheckReport::gist))
    }

    pub fn checks_without_data(&self) -> impl Iterator<Item = &CheckReport> {
        self.checks.iter().filter(|check| check.vote == Vote::NoData)
    }

    /// Such as `2 nodes`. A stored decision may not say what it counts.
    pub fn counted(&self, count: u32) -> String {
        self.unit.map_or(count.to_string(), |unit| unit.counted(count))
    }

    /// One line about the policy of this name.
    pub fn summary(&self, policy: &str) -> String {
        format!("{policy}: {}. {}", self.headline(), self.reasons)
    }

    /// Such as `holding at 2` or `scaling out from 2 to 4`.
    pub fn headline(&self) -> String {
        let verb = if self.dry_run { "would scale" } else { "scaling" };
        match (self.action(), self.count, self.outcome) {
            (Some(Change { direction, from, to }), ..) => format!("{verb} {direction} from {from} to {to}"),
            (None, Some(count), Outcome::Error) => format!("failing at {count}"),
            (None, Some(count), _) => format!("holding at {count}"),
            (None, None, Outcome::Error) => "failing".into(),
            (None, None, _) => "holding".into(),
        }
    }
}
