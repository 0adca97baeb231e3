//! What a policy wants of its pool, for a target that replaces nodes between the policy's actions.

use tidewright_decision::{Bounds, Check, Decision, Policy, Reason, Vote};
use tidewright_sdk::target::Intent;

pub fn intent(policy: &Policy, bounds: Bounds, latest: Option<&Decision>) -> Intent {
    let most_percent = |resource| policy.checks.iter().filter_map(|check| percent_of(check, resource)).reduce(f64::min);
    let is_of_the_pool = |check: &Check| {
        ["node_required_nodes/", "node_blocked_allocations/"].iter().any(|query| check.query.starts_with(query))
            || ["cpu", "memory"].iter().any(|resource| percent_of(check, resource).is_some())
    };
    let latest = latest.filter(|decision| decision.count.is_some());
    Intent {
        min: bounds.min(),
        max: bounds.max(),
        decided_on: latest.and_then(|decision| decision.count),
        wanted: latest.and_then(wanted),
        most_cpu_percent: most_percent("cpu"),
        most_memory_percent: most_percent("memory"),
        is_opaque: !policy.checks.iter().all(is_of_the_pool),
    }
}

/// The share of this resource that the check aims for.
fn percent_of(check: &Check, resource: &str) -> Option<f64> {
    let (metric, _) = check.query.strip_prefix("node_percentage-")?.split_once('/')?;
    metric.ends_with(resource).then(|| check.strategy.keys.get("target")?.parse().ok())?
}

/// A cooldown only delays a scale-in that the policy wants. Damping says that it does not want one yet.
fn wanted(decision: &Decision) -> Option<u32> {
    let count = decision.count?;
    let is_damped = decision.reasons.iter().any(|reason| {
        matches!(reason, Reason::Stabilized { .. } | Reason::WindowFilling { .. } | Reason::RateLimited { .. })
    });
    let votes = decision.checks.iter().filter_map(|check| match check.vote {
        Vote::Count(wanted) => Some(wanted),
        Vote::Hold | Vote::NoData => Some(count),
        Vote::OffSchedule => None,
    });
    let wanted = votes.max().unwrap_or(count);
    Some(if is_damped { wanted.max(count) } else { wanted })
}
