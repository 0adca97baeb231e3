//! What one check asks for and on what grounds, as part of a sentence.

use serde::{Deserialize, Serialize};

use crate::number::counted;

/// What a policy counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(utoipa::ToSchema))]
#[serde(rename_all = "lowercase")]
pub enum Unit {
    Node,
    Allocation,
}

impl Unit {
    /// Such as `1 node`.
    pub fn counted(self, count: u32) -> String {
        match self {
            Self::Node => counted(count, "node", "nodes"),
            Self::Allocation => counted(count, "allocation", "allocations"),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Stance {
    pub check: String,
    pub count: u32,
    pub unit: Unit,
    pub grounds: Grounds,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Grounds {
    /// What brought the count about, in the source's words. It leads the sentence.
    Cause(String),
    /// The strategy's arithmetic. It follows the sentence.
    Working(String),
}

impl Stance {
    /// Such as `cpu needs 2 nodes (2 x 36.6 / 70 = 1.05, rounded up)`.
    pub(crate) fn clause(&self, verb: &str) -> String {
        let claim = format!("{} {verb} {}", self.check, self.unit.counted(self.count));
        match &self.grounds {
            Grounds::Cause(cause) => format!("{cause}, so {claim}"),
            Grounds::Working(working) if working.is_empty() => claim,
            Grounds::Working(working) => format!("{claim} ({working})"),
        }
    }

    /// The clause, to start a sentence. A check's name keeps its case.
    pub(crate) fn opening(&self, verb: &str) -> String {
        let mut clause = self.clause(verb);
        if let (Grounds::Cause(_), Some(first)) = (&self.grounds, clause.get_mut(..1)) {
            first.make_ascii_uppercase();
        }
        clause
    }
}
