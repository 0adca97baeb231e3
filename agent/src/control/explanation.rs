//! A decision with everything around it that helps to understand it. Its JSON is that of `explain` and `plan`.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tidewright_decision::Decision;
use tidewright_sdk::{
    Point,
    target::{Cause, GroupReport, Member, Retirement},
};
use utoipa::ToSchema;

use super::{
    evaluation::{Evaluation, TurningPoints},
    probe,
};
use crate::{host::Host, plugin::PluginKind, policy::Spec};

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Explanation {
    pub policy: String,
    pub id: String,
    pub target: String,
    #[serde(flatten)]
    #[schema(value_type = Decision)]
    pub decision: Arc<Decision>,
    /// For a past decision: since when it had been the same.
    #[schema(value_type = Option<String>, format = DateTime, required)]
    pub since: Option<Timestamp>,
    /// One for each check, or none at all.
    pub turning_points: Vec<TurningPoints>,
    pub retirements: Vec<Retiring>,
    pub nodes: Vec<Member>,
    /// In the order of preference.
    #[serde(default)]
    pub groups: Vec<GroupReport>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Retiring {
    #[serde(flatten)]
    pub retirement: Retirement,
    #[serde(default)]
    pub cause: Cause,
}

impl Explanation {
    pub fn bare(spec: &Spec, decision: Arc<Decision>) -> Self {
        let policy = spec.policy.name.clone();
        let id = spec.policy.id.clone();
        let target = spec.target.clone();
        Self {
            policy,
            id,
            target,
            decision,
            since: None,
            turning_points: Vec::new(),
            retirements: Vec::new(),
            nodes: Vec::new(),
            groups: Vec::new(),
        }
    }

    pub async fn of_plan(host: &Host, spec: &Spec, decision: Decision, points: &[Vec<Point>]) -> Self {
        let turning_points = probe::turning_points(host, &spec.policy, &decision, points).await;
        Self { turning_points, ..Self::bare(spec, Arc::new(decision)) }.with_nodes(host, spec).await
    }

    pub async fn of_latest(host: &Host, latest: &Evaluation) -> Self {
        let Evaluation { spec, decision, points, turning_points } = latest;
        let turning_points =
            turning_points.get_or_init(|| probe::turning_points(host, &spec.policy, decision, points)).await.clone();
        Self { turning_points, ..Self::bare(spec, decision.clone()) }.with_nodes(host, spec).await
    }

    /// The nodes as they are now. They are left out if the target is slow, since the decision then says why.
    async fn with_nodes(self, host: &Host, spec: &Spec) -> Self {
        let read = async {
            let target = host
                .process(PluginKind::Target, &spec.policy.target.label)
                .await
                .ok()
                .filter(|target| target.is_plain() != Some(true))?;
            let status = target.status(&spec.policy, true).await.ok()?;
            Some((status, target.groups(&spec.policy).await.unwrap_or_default()))
        };
        match tokio::time::timeout(Duration::from_secs(3), read).await {
            Ok(Some((status, groups))) => {
                let causes = status.news().causes;
                let with_its_cause = |retirement: Retirement| Retiring {
                    cause: causes.get(&retirement.instance).copied().unwrap_or_default(),
                    retirement,
                };
                let retirements = status.retirements.into_iter().map(with_its_cause).collect();
                Self { retirements, nodes: status.members, groups, ..self }
            }
            _ => self,
        }
    }
}
