//! Finds the metric values at which a policy's answer changes, by asking its strategies.
//!
//! A strategy that does not call itself stateless is asked in a process of its own, so that what it remembers is not
//! disturbed. Nothing is reported unless the real answer comes out before and after the search.

use std::{sync::Arc, time::Duration};

use tidewright_decision::{
    Answer, Check, CheckReport, Decision, Direction, Finding, Policy, Reason, Vote, wanted_by_the_checks,
};
use tidewright_sdk::{Point, apm::Series};
use tokio::time::{Instant, timeout_at};

use super::{
    checks,
    edges::search,
    evaluation::{Seen, TurningPoints},
};
use crate::{
    host::{Host, Process},
    plugin::PluginKind,
};

/// For all of a policy's checks.
const PATIENCE: Duration = Duration::from_secs(3);

pub struct Probe<'a> {
    pub host: &'a Host,
    pub policy: &'a Policy,
    pub decision: &'a Decision,
    pub seen: &'a Seen,
}

/// A check whose metric is being varied.
struct Varied {
    index: usize,
    strategy: Arc<dyn Process>,
}

impl Probe<'_> {
    /// One for each check that was run.
    pub async fn turning_points(&self) -> Vec<TurningPoints> {
        let deadline = Instant::now() + PATIENCE;
        let mut all = vec![TurningPoints::default(); self.seen.points.len()];
        let mut order: Vec<usize> = (0..all.len()).collect();
        order.sort_by_key(|index| self.decision.deciding_check.as_ref() != Some(&self.policy.checks[*index].name));
        for index in order {
            let Ok(found) = timeout_at(deadline, self.of_check(index)).await else { break };
            all[index] = found.unwrap_or_default();
        }
        all
    }

    async fn of_check(&self, index: usize) -> Option<TurningPoints> {
        let value = self.seen.points[index].last()?.value;
        let own = &self.policy.checks[index];
        // An up rule and a down rule on one metric see it change together.
        let mut varied = Vec::new();
        for (index, check) in self.policy.checks.iter().enumerate() {
            if check.shares_its_query_with(own)
                && check.aggregate == own.aggregate
                && !self.seen.points[index].is_empty()
            {
                varied.push(Varied { index, strategy: self.strategy_of(check).await? });
            }
        }
        let expected = self.wanted(&self.findings());
        search(value, expected, |value| self.wanted_at(value, &varied)).await
    }

    async fn strategy_of(&self, check: &Check) -> Option<Arc<dyn Process>> {
        let plugin = self.host.plugin(PluginKind::Strategy, &check.strategy.label).ok()?;
        let strategy = plugin.process().await.ok()?;
        let profile = &strategy.about().profile;
        // The answer rests on the shape of the past, or is the value itself.
        if profile.says(|description| description.wants_serving_history) || profile.traits.takes_a_count {
            return None;
        }
        if profile.says(|description| description.stateless) {
            Some(strategy)
        } else {
            plugin.spare_process().await.ok()
        }
    }

    /// Findings that give the decision's votes.
    fn findings(&self) -> Vec<Finding> {
        let finding = |report: &CheckReport| {
            let answer = match report.vote {
                Vote::NoData => return Finding::NoData(String::new()),
                Vote::OffSchedule => return Finding::OffSchedule,
                Vote::Hold => Answer::Hold,
                Vote::Count(count) if count > self.seen.capacity.serving => Answer::Up(count),
                Vote::Count(count) => Answer::Down(count),
            };
            Finding::Answered { value: None, answer, with_retiring: None, why: String::new(), notes: Vec::new() }
        };
        self.decision.checks.iter().map(finding).collect()
    }

    /// A cooldown or a window would only delay this count, but a pause stops it.
    fn wanted(&self, findings: &[Finding]) -> u32 {
        let count = self.seen.capacity.count();
        let wanted = wanted_by_the_checks(self.policy, self.decision.at, self.seen.capacity, findings);
        let way = Direction::between(count, wanted);
        let stops_it = |reason: &Reason| matches!(reason, Reason::Paused { direction, .. } if Some(*direction) == way);
        if self.decision.reasons.iter().any(stops_it) { count } else { wanted }
    }

    async fn wanted_at(&self, value: f64, varied: &[Varied]) -> Option<u32> {
        let mut findings = self.findings();
        for Varied { index, strategy } in varied {
            let points = self.seen.points[*index].iter().map(|point| Point { value, ..*point }).collect();
            let level = Series { points, notes: Vec::new() };
            match checks::ask(&self.policy.checks[*index], &**strategy, &level, self.seen.capacity, &[]).await {
                Finding::NoData(_) => return None,
                finding => findings[*index] = finding,
            }
        }
        Some(self.wanted(&findings))
    }
}
