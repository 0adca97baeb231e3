//! The reasons of one decision. They become sentences only when they are shown or stored.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::Reason;

/// The first has the last word on the outcome.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "Recorded", into = "Recorded")]
pub struct Reasons(Vec<Reason>);

#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(utoipa::ToSchema))]
pub struct Recorded {
    /// Sentences. The first has the last word on the outcome.
    reasons: Vec<String>,
    /// A stable name for each of `reasons`.
    reason_codes: Vec<String>,
    /// The check that each of `reasons` is about. It is left out if none is about a check.
    #[serde(default, skip_serializing_if = "names_no_check")]
    reason_checks: Vec<Option<String>>,
}

fn names_no_check(checks: &[Option<String>]) -> bool {
    checks.iter().all(Option::is_none)
}

/// How a warning begins, less its digits: counts, times and request IDs change while a trouble stays the same.
fn subject(warning: &Reason) -> String {
    warning.to_string().chars().filter(|letter| !letter.is_ascii_digit()).take(40).collect()
}

impl Reasons {
    /// Adds a reason in front of the others.
    pub fn lead_with(&mut self, reason: Reason) {
        self.0.reserve_exact(1);
        self.0.insert(0, reason);
    }

    /// Adds a reason behind the others.
    pub fn add(&mut self, reason: Reason) {
        self.0.reserve_exact(1);
        self.0.push(reason);
    }

    pub fn iter(&self) -> std::slice::Iter<'_, Reason> {
        self.0.iter()
    }

    pub fn codes(&self) -> impl Iterator<Item = &str> {
        self.iter().map(Reason::code)
    }

    pub fn sentences(&self) -> Vec<String> {
        self.iter().map(Reason::to_string).collect()
    }

    pub fn warnings(&self) -> impl Iterator<Item = &Reason> {
        self.iter().filter(|reason| reason.is_warning())
    }

    /// Whether the two have the same kinds of reason, and warn of the same things.
    pub(crate) fn are_like(&self, other: &Self) -> bool {
        self.codes().eq(other.codes()) && self.warnings().map(subject).eq(other.warnings().map(subject))
    }

    /// The sentence that has the last word.
    pub fn first_sentence(&self) -> String {
        self.0.first().map(Reason::to_string).unwrap_or_default()
    }
}

impl fmt::Display for Reasons {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.sentences().join(" "))
    }
}

impl From<Reasons> for Recorded {
    fn from(all: Reasons) -> Self {
        Self {
            reasons: all.sentences(),
            reason_codes: all.codes().map(String::from).collect(),
            reason_checks: all.iter().map(|reason| reason.check().map(String::from)).collect(),
        }
    }
}

impl From<Recorded> for Reasons {
    fn from(recorded: Recorded) -> Self {
        let mut checks = recorded.reason_checks.into_iter();
        let pairs = recorded.reasons.into_iter().zip(recorded.reason_codes);
        Self(
            pairs.map(|(sentence, code)| Reason::Recorded { code, sentence, check: checks.next().flatten() }).collect(),
        )
    }
}
