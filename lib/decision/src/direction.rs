//! The two ways that a count can move.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[cfg_attr(feature = "schema", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Direction {
    Out,
    In,
}

impl Direction {
    /// The way from one count to another.
    pub fn between(from: u32, to: u32) -> Option<Self> {
        (from != to).then_some(if to > from { Self::Out } else { Self::In })
    }
}
