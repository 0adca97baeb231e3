//! A decision with everything around it that helps to understand it. Its JSON is that of `explain` and `plan`.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tidewright_decision::Decision;
use tidewright_sdk::{
    Point,
    target::{Member, Retirement},
};

use super::{Runner, probe};
use crate::{
    host::{Host, Kind},
    policy::Spec,
};

/// From this value on, a check would ask for this count.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Edge {
    pub value: f64,
    pub count: u32,
}

/// Where one check's answer would change, as far as that could be worked out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Turn {
    pub below: Option<Edge>,
    pub above: Option<Edge>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Explanation {
    pub policy: String,
    pub id: String,
    pub target: String,
    #[serde(flatten)]
    pub decision: Arc<Decision>,
    /// For a past decision: since when it had been the same.
    pub since: Option<Timestamp>,
    /// One for each check, or none at all.
    pub turning_points: Vec<Turn>,
    pub retirements: Vec<Retirement>,
    pub nodes: Vec<Member>,
}

impl Explanation {
    pub fn bare(spec: &Spec, decision: Arc<Decision>) -> Self {
        let (policy, id, target) = (spec.policy.name.clone(), spec.policy.id.clone(), spec.target.clone());
        Self {
            policy,
            id,
            target,
            decision,
            since: None,
            turning_points: Vec::new(),
            retirements: Vec::new(),
            nodes: Vec::new(),
        }
    }

    pub async fn of_plan(host: &Host, spec: &Spec, decision: Decision, points: &[Vec<Point>]) -> Self {
        let turning_points = probe::turns(host, &spec.policy, &decision, points).await;
        Self { turning_points, ..Self::bare(spec, Arc::new(decision)) }.with_nodes(host, spec).await
    }

    /// None before the first evaluation.
    pub async fn of_latest(host: &Host, runner: &Runner) -> Option<Self> {
        let latest = runner.latest()?;
        let turns = latest
            .turns
            .get_or_init(|| probe::turns(host, &latest.spec.policy, &latest.decision, &latest.points))
            .await;
        Some(
            Self { turning_points: turns.clone(), ..Self::bare(&latest.spec, latest.decision.clone()) }
                .with_nodes(host, &latest.spec)
                .await,
        )
    }

    /// The nodes as they are now. They are left out if the target is slow, since the decision then says why.
    async fn with_nodes(self, host: &Host, spec: &Spec) -> Self {
        let read = async {
            let target = host
                .process(Kind::Target, &spec.policy.target.label)
                .await
                .ok()
                .filter(|target| !target.is_plain_target())?;
            target.status(&spec.policy, true).await.ok()
        };
        match tokio::time::timeout(Duration::from_secs(3), read).await {
            Ok(Some(status)) => Self { retirements: status.retirements, nodes: status.members, ..self },
            _ => self,
        }
    }
}
