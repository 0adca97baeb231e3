//! The count at which a metric would equal its target, if load spread evenly.

use tidewright_sdk::{
    Config, Error, Key, KeyType, Result,
    number::{metric, round_up, unrounded},
    strategy::{Input, Proposal},
};

const TOLERANCE: f64 = 0.01;

/// The keys that [`propose`] reads.
pub fn keys() -> impl Iterator<Item = Key> {
    let own = [
        Key::policy("target", KeyType::Float).required(),
        Key::policy("threshold", KeyType::Float).default(&TOLERANCE.to_string()),
    ];
    own.into_iter().chain(Input::step_keys())
}

/// The answer for a metric of `value` at the input's count.
pub fn propose(input: &Input, value: f64) -> Result<Proposal> {
    let target = input.config.float("target")?.ok_or_else(|| Config::missing("target"))?;
    let tolerance = input.config.float("threshold")?.unwrap_or(TOLERANCE);
    let count = input.count;
    let shown = metric(value);
    let (factor, ratio) =
        if target == 0.0 { (value, shown.clone()) } else { (value / target, format!("{shown} / {target}")) };
    if factor < 0.0 || !target.is_finite() {
        return Err(Error::failed(format!(
            "{ratio} is no share of a count; the metric and `target` must be finite and of one sign"
        )));
    }
    if count > 0 && (factor - 1.0).abs() <= tolerance + 1e-12 {
        return Ok(Proposal::hold(format!(
            "{shown} is within the {}% tolerance of {target}",
            unrounded(tolerance * 100.0)
        )));
    }
    let exact = f64::from(count.max(1)) * factor;
    let rounding = if f64::from(round_up(exact)) - exact > 1e-9 { ", rounded up" } else { "" };
    let mut why = format!("{} x {ratio} = {}{rounding}", count.max(1), unrounded(exact));
    let wanted = input.limit_step(round_up(exact), &mut why)?;
    Ok(Proposal::towards(wanted, count, why))
}

#[cfg(test)]
mod tests {
    use tidewright_sdk::Answer::{self, *};

    use super::*;

    fn answer(target: &str, extra: (&str, &str), value: f64, count: u32) -> Option<Answer> {
        propose(&Input::of([("target", target), extra], &[], count), value).ok().map(|proposal| proposal.answer)
    }

    #[test]
    fn follows_the_ratio() {
        let plain = ("threshold", "");
        let cases = [
            ("60", plain, 90.0, 4, Up(6)),
            ("60", plain, 33.0, 7, Down(4)),
            ("80", plain, 80.4, 30, Hold),
            ("80", plain, 82.0, 3, Up(4)),
            ("80", plain, 68.0, 6, Hold),
            ("80", plain, 7.506, 2, Down(1)),
            ("40", ("threshold", "0.25"), 50.0, 8, Hold),
            ("40", ("threshold", "0.25"), 29.0, 8, Down(6)),
            ("25", plain, 110.0, 0, Up(5)),
            ("25", plain, 25.0, 0, Up(1)),
            ("25", plain, 0.0, 0, Hold),
            ("25", plain, 0.0, 9, Down(0)),
            ("0", plain, 3.0, 4, Up(12)),
            ("30", ("max_scale_up", "4"), 120.0, 6, Up(10)),
            ("30", ("max_scale_down", "3"), 3.0, 20, Down(17)),
            ("30", ("max_scale_down", "0"), 3.0, 20, Hold),
            ("100", plain, 28.0, 25, Down(7)),
        ];
        for (target, extra, value, count, expected) in cases {
            assert_eq!(answer(target, extra, value, count), Some(expected), "{target} {extra:?} {value} {count}");
        }
    }

    #[test]
    fn refuses_what_is_no_count() {
        assert_eq!(answer("4", ("", ""), -6.0, 2), None);
        assert_eq!(answer("inf", ("", ""), 6.0, 2), None);
        assert_eq!(answer("", ("", ""), 6.0, 2), None);
        assert_eq!(answer("30", ("max_scale_up", "1.5"), 45.0, 2), None);
    }

    #[test]
    fn memory_at_1424_of_3892_needs_both_nodes() {
        let input = Input::of([("target", "70")], &[], 2);
        assert_eq!(propose(&input, 142_400.0 / 3892.0), Ok(Proposal::hold("2 x 36.6 / 70 = 1.05, rounded up".into())));
        assert_eq!(propose(&input, 70.2), Ok(Proposal::hold("70.2 is within the 1% tolerance of 70".into())));
    }
}
