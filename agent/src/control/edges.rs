//! Searches for the values at which a step function changes.

use super::evaluation::{Edge, TurningPoints};

/// A value, and the count there.
#[derive(Clone, Copy)]
struct Step {
    value: f64,
    count: u32,
}

/// None unless `count_at(value)` is `expected`, before and after.
pub async fn search<F: Future<Output = Option<u32>>>(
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

async fn edge<F: Future<Output = Option<u32>>>(
    from: f64,
    sign: f64,
    expected: u32,
    count_at: &impl Fn(f64) -> F,
) -> Option<Edge> {
    let Step { value, count } = first_where(|count| count != expected, from, sign, count_at).await?;
    let turns_back = |further: u32| further.cmp(&expected) != count.cmp(&expected);
    let ends_at = first_where(turns_back, value, sign, count_at).await.map(|step| step.value);
    Some(Edge { value, count, ends_at })
}

/// Steps away from `from` until the count is one that is sought, halves the gap, and rounds to a value that gives such a count.
async fn first_where<F: Future<Output = Option<u32>>>(
    is_sought: impl Fn(u32) -> bool,
    from: f64,
    sign: f64,
    count_at: &impl Fn(f64) -> F,
) -> Option<Step> {
    let mut near = from;
    let mut stride = if from == 0.0 { 1e-3 } else { from.abs() / 50.0 };
    let mut far = None;
    for _ in 0..60 {
        // A metric that is not negative now is taken never to be.
        let next = if from >= 0.0 { (near + sign * stride).max(0.0) } else { near + sign * stride };
        if next == near {
            break;
        } else if is_sought(count_at(next).await?) {
            far = Some(next);
            break;
        }
        near = next;
        stride *= 1.4;
    }
    let mut far = far?;
    for _ in 0..24 {
        let middle = (near + far) / 2.0;
        *(if is_sought(count_at(middle).await?) { &mut far } else { &mut near }) = middle;
    }
    let places = if far.abs() < 1e-6 || far.abs() >= 1.0 { 1.0 } else { 2.0 - far.abs().log10().floor() };
    let scale = 10f64.powf(places);
    for value in [0.0, sign].map(|nudge| ((far * scale).round() + nudge) / scale) {
        if let Some(count) = count_at(value).await.filter(|count| is_sought(*count)) {
            return Some(Step { value, count });
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use std::{cell::Cell, future::ready};

    use super::*;

    #[tokio::test]
    async fn finds_both_edges_as_round_numbers() {
        let found = search(36.6, 2, |value| ready(Some((2.0 * value / 70.0).ceil() as u32))).await.unwrap();
        assert_eq!(found.below, Some(Edge { value: 35.0, count: 1, ends_at: None }));
        assert_eq!(found.above, Some(Edge { value: 70.1, count: 3, ends_at: None }));
    }

    #[tokio::test]
    async fn finds_the_far_end_of_a_band() {
        let in_band = |value| ready(Some(if (20.0..40.0).contains(&value) { 1 } else { 2 }));
        let found = search(50.0, 2, in_band).await.unwrap();
        assert_eq!((found.below, found.above), (Some(Edge { value: 39.9, count: 1, ends_at: Some(19.9) }), None));
    }

    #[tokio::test]
    async fn says_nothing_about_a_strategy_whose_answers_drift() {
        let calls = Cell::new(0);
        assert_eq!(search(5.0, 0, |_| ready(Some(calls.replace(calls.get() + 1) / 3))).await, None);
    }
}
