//! Finds the metric values at which a strategy's answer changes, by asking it.
//!
//! A strategy that does not call itself stateless is asked in a process of its own, so that what it remembers is not
//! disturbed. Nothing is reported unless that process gives the real answer before and after the search.

use std::time::Duration;

use tidewright_decision::{Answer, Check, Decision, Policy, Vote};
use tidewright_sdk::Point;

use super::evaluation::{Edge, TurningPoints};
use crate::{host::Host, plugin::PluginKind};

pub async fn turning_points(
    host: &Host,
    policy: &Policy,
    decision: &Decision,
    points: &[Vec<Point>],
) -> Vec<TurningPoints> {
    let mut all = Vec::new();
    for ((check, report), points) in policy.checks.iter().zip(&decision.checks).zip(points) {
        let expected = if let Vote::Count(count) = report.vote { count } else { decision.serving };
        let found =
            tokio::time::timeout(Duration::from_secs(3), of_check(host, check, points, decision.serving, expected))
                .await;
        all.push(found.ok().flatten().unwrap_or_default());
    }
    all
}

async fn of_check(host: &Host, check: &Check, points: &[Point], serving: u32, expected: u32) -> Option<TurningPoints> {
    let value = points.last()?.value;
    let plugin = host.plugin(PluginKind::Strategy, &check.strategy.label).ok()?;
    let mut strategy = plugin.process().await.ok()?;
    match &strategy.about().profile.description {
        // Its answer rests on the shape of the past, not on one value.
        Some(description) if description.wants_serving_history => return None,
        Some(description) if description.stateless => {}
        _ => strategy = plugin.spare_process().await.ok()?,
    }
    let strategy = &strategy;
    let count_at = move |value: f64| async move {
        let level: Vec<Point> = points.iter().map(|point| Point { value, ..*point }).collect();
        match strategy.run(check, &level, serving, &[]).await.ok()?.answer {
            Answer::Up(count) | Answer::Down(count) => Some(count),
            Answer::Hold => Some(serving),
        }
    };
    search(value, expected, count_at).await
}

async fn search<F: Future<Output = Option<u32>>>(
    value: f64,
    expected: u32,
    count_at: impl Fn(f64) -> F,
) -> Option<TurningPoints> {
    (count_at(value).await? == expected).then_some(())?;
    let found = TurningPoints {
        below: edge(value, -1.0, expected, &count_at).await,
        above: edge(value, 1.0, expected, &count_at).await,
    };
    (count_at(value).await? == expected).then_some(found)
}

/// Steps away from `value` until the answer differs, halves the gap, and rounds to a value that gives the new answer.
async fn edge<F: Future<Output = Option<u32>>>(
    value: f64,
    sign: f64,
    expected: u32,
    count_at: &impl Fn(f64) -> F,
) -> Option<Edge> {
    let mut same = value;
    let mut step = if value == 0.0 { 1e-3 } else { value.abs() / 50.0 };
    let mut other = None;
    for _ in 0..60 {
        // A metric that is not negative now is taken never to be.
        let next = if value >= 0.0 { (same + sign * step).max(0.0) } else { same + sign * step };
        if next == same {
            break;
        } else if count_at(next).await? != expected {
            other = Some(next);
            break;
        }
        same = next;
        step *= 1.4;
    }
    let mut other = other?;
    for _ in 0..24 {
        let middle = (same + other) / 2.0;
        *(if count_at(middle).await? == expected { &mut same } else { &mut other }) = middle;
    }
    let places = if other.abs() < 1e-6 || other.abs() >= 1.0 { 1.0 } else { 2.0 - other.abs().log10().floor() };
    let scale = 10f64.powf(places);
    for rounded in [0.0, sign].map(|nudge| ((other * scale).round() + nudge) / scale) {
        if let Some(count) = count_at(rounded).await.filter(|count| *count != expected) {
            return Some(Edge { value: rounded, count });
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    #[tokio::test]
    async fn finds_both_edges_as_round_numbers() {
        let found = search(36.6, 2, |value| async move { Some((2.0 * value / 70.0).ceil() as u32) }).await;
        assert_eq!(
            found,
            Some(TurningPoints {
                below: Some(Edge { value: 35.0, count: 1 }),
                above: Some(Edge { value: 70.1, count: 3 })
            })
        );
    }

    #[tokio::test]
    async fn says_nothing_about_a_strategy_whose_answers_drift() {
        let calls = Cell::new(0);
        assert_eq!(search(5.0, 0, |_| std::future::ready(Some(calls.replace(calls.get() + 1) / 3))).await, None);
    }
}
