//! What a policy's task leaves for those who ask about it.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tidewright_decision::Decision;
use tidewright_sdk::Point;
use tokio::sync::OnceCell;
use utoipa::ToSchema;

use crate::policy::Spec;

/// A decision, with what is needed to ask its strategies "what if".
pub struct Evaluation {
    pub spec: Arc<Spec>,
    pub decision: Arc<Decision>,
    pub points: Vec<Vec<Point>>,
    /// Worked out when they are first asked for.
    pub turning_points: OnceCell<Vec<TurningPoints>>,
}

impl Evaluation {
    pub fn new(spec: Arc<Spec>, decision: Arc<Decision>, points: Vec<Vec<Point>>) -> Arc<Self> {
        Arc::new(Self { spec, decision, points, turning_points: OnceCell::new() })
    }
}

/// From this value on, a check would ask for this count.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Edge {
    pub value: f64,
    pub count: u32,
}

/// Where one check's answer would change, as far as that could be worked out.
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
