//! From a check's points to its finding. The agent, `plan` and `simulate` all go through here.

use std::time::Duration;

use jiff::Timestamp;
use tidewright_decision::{Answer, Capacity, Check, Finding, duration::between};
use tidewright_sdk::{Point, apm::Series};

use crate::host::Process;

/// A series with no point this near the end of its window has ended, if its APM answers up to the present.
pub const FRESH: Duration = Duration::from_secs(60);
/// Other APMs may lag by this much, or by three of their own steps.
const LAG: Duration = Duration::from_secs(15 * 60);

/// Each change of the serving count, oldest first.
pub type ServingHistory = [(Timestamp, u32)];

/// Whether the check is of no use with only the newest point.
pub fn reads_the_past(check: &Check, strategy: &dyn Process) -> bool {
    check.aggregate.is_some() || strategy.about().profile.says(|description| description.wants_serving_history)
}

/// Why a window that ends at `to` is no data, if its series stopped earlier. The last value of a dead exporter would
/// otherwise be applied to each new count in turn.
pub fn ended(points: &[Point], to: Timestamp, is_prompt: bool) -> Option<String> {
    let (newest, allowed) = match points {
        [.., newest] if is_prompt => (newest, FRESH),
        [.., earlier, newest] if earlier.time < newest.time => {
            (newest, LAG.max(between(earlier.time, newest.time).saturating_mul(3)))
        }
        // Points of one time say nothing of their APM's pace, and may carry no real time.
        _ => return None,
    };
    (between(newest.time, to) > allowed).then(|| format!("the series ended at {:.0}", newest.time))
}

/// The points that the strategy is given, or why there is no data.
pub fn usable_points(check: &Check, strategy: &dyn Process, mut points: Vec<Point>) -> Result<Vec<Point>, String> {
    let Some(newest) = points.last().copied() else {
        return if check.query.is_empty() { Ok(points) } else { Err("the query gave no points".into()) };
    };
    if !newest.value.is_finite() {
        return Err(format!("the newest point is {}", newest.value));
    }
    points.retain(|point| point.value.is_finite());
    if let Some(aggregate) = check.aggregate {
        let value = aggregate.of(points.iter().map(|point| point.value).collect()).filter(|value| value.is_finite());
        return value.map(|value| vec![Point { value, ..newest }]).ok_or("the aggregate is not a number".into());
    }
    Ok(if strategy.about().profile.says(|description| description.single_point) { vec![newest] } else { points })
}

/// `series` has been through [`usable_points`].
pub async fn ask(
    check: &Check,
    strategy: &dyn Process,
    series: &Series,
    capacity: Capacity,
    history: &ServingHistory,
) -> Finding {
    let asked = async {
        let proposal = strategy.run(check, &series.points, capacity.serving, history).await?;
        let with_retiring = match proposal.answer {
            Answer::Down(_) if capacity.retiring > 0 => Some(
                strategy
                    .run(check, &series.points, capacity.serving.saturating_add(capacity.retiring), history)
                    .await?
                    .answer,
            ),
            _ => None,
        };
        let aggregated = check
            .aggregate
            .map(|how| format!("the value is the {} of the query window", format!("{how:?}").to_lowercase()));
        let value = series.points.last().map(|point| point.value);
        let notes = series.notes.iter().cloned().chain(aggregated).collect();
        Ok::<_, tidewright_sdk::Error>(Finding::Answered {
            value,
            answer: proposal.answer,
            with_retiring,
            why: proposal.why,
            notes,
        })
    };
    asked.await.unwrap_or_else(|error| Finding::NoData(format!("{}: {error}", check.strategy.label)))
}

/// Adds a reading to a serving history, and drops what lies before `length` ago.
pub fn note_serving(changes: &mut Vec<(Timestamp, u32)>, serving: u32, now: Timestamp, length: Duration) {
    if changes.last().is_none_or(|(_, last)| *last != serving) {
        changes.push((now, serving));
        let expired = changes.partition_point(|(time, _)| between(*time, now) > length);
        changes.drain(..expired.saturating_sub(1));
    }
}

#[test]
fn a_series_has_ended_once_it_is_later_than_its_apm_can_be() {
    let at = |second: i64| Timestamp::from_second(second).unwrap();
    let has_ended = |ages: &[i64], is_prompt| {
        let points: Vec<_> = ages.iter().map(|age| Point { time: at(100_000 - age), value: 1.0 }).collect();
        ended(&points, at(100_000), is_prompt).is_some()
    };
    assert!(!has_ended(&[60], true) && has_ended(&[61], true));
    assert!(!has_ended(&[920, 900], false) && has_ended(&[921, 901], false));
    assert!(!has_ended(&[7200, 3600], false) && !has_ended(&[100_000, 100_000], false) && !has_ended(&[], true));
}
