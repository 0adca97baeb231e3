//! What a policy's task leaves for those who ask about it.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tidewright_decision::{Capacity, Decision};
use tidewright_sdk::{
    Point,
    target::{Figures, Status},
};
use tokio::sync::OnceCell;
use utoipa::ToSchema;

use crate::policy::Spec;

/// What an evaluation read, beyond what its decision keeps.
#[derive(Default)]
pub struct Seen {
    pub capacity: Capacity,
    /// For each check, what its strategy was given.
    pub points: Vec<Vec<Point>>,
    pub figures: Option<Box<Figures>>,
}

impl Seen {
    pub fn of(status: &Status, points: Vec<Vec<Point>>) -> Self {
        Self { capacity: status.capacity(), points, figures: status.figures().map(Box::new) }
    }
}

/// A decision, with what is needed to ask its strategies "what if".
pub struct Evaluation {
    pub spec: Arc<Spec>,
    pub decision: Arc<Decision>,
    pub seen: Seen,
    /// Worked out when they are first asked for.
    pub turning_points: OnceCell<Vec<TurningPoints>>,
}

impl Evaluation {
    pub fn new(spec: Arc<Spec>, decision: Arc<Decision>, seen: Seen) -> Arc<Self> {
        Arc::new(Self { spec, decision, seen, turning_points: OnceCell::new() })
    }
}

/// With a check's metric at this value or beyond, the policy's checks would agree on this count.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Edge {
    pub value: f64,
    pub count: u32,
    /// The value from which that no longer holds, as at the far end of a threshold's band.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ends_at: Option<f64>,
}

/// Where the policy's answer would change if only one check's metric did, as far as that could be worked out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct TurningPoints {
    pub below: Option<Edge>,
    pub above: Option<Edge>,
}

/// A running policy at one moment.
#[derive(Clone)]
pub struct PolicyState {
    pub spec: Arc<Spec>,
    pub latest: Option<Arc<Evaluation>>,
    pub last_success: Option<Timestamp>,
    /// How long ago an evaluation that has not finished was due.
    pub overdue: Duration,
}
