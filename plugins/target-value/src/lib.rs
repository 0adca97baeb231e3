//! The count at which a metric would equal its target, if load spread evenly.

use tidewright_sdk::{
    Advice, Config, Error, Feed, Key, KeyType, Result,
    number::{metric, round_up, unrounded},
    strategy::{Input, Proposal},
};

const TOLERANCE: f64 = 0.01;
const METRICS: [(&str, bool); 2] = [("utilisation", false), ("total", true)];

/// The keys that the functions here read.
pub fn keys() -> impl Iterator<Item = Key> {
    let own = [
        Key::policy("target", KeyType::Float).required(),
        Key::policy("threshold", KeyType::Float).default(&TOLERANCE.to_string()),
        Key::policy("metric", KeyType::Text).one_of(&METRICS),
    ];
    own.into_iter().chain(Input::step_keys())
}

/// Whether the metric is the whole demand, and not each one's share of it.
pub fn is_total(keys: &Config) -> Result<bool> {
    keys.choice("metric", &METRICS)
}

/// The answer if each of the input's count carries `value`.
pub fn propose(input: &Input, value: f64) -> Result<Proposal> {
    let carriers = input.count.max(1);
    let Ratio { factor, working } = Ratio::to_the_target(input, value)?;
    settle(input, value, factor, f64::from(carriers) * factor, format!("{carriers} x {working}"))
}

/// The answer for a demand of `total`, of which each should carry the target.
pub fn propose_for_total(input: &Input, total: f64) -> Result<Proposal> {
    let carriers = f64::from(input.count.max(1));
    let Ratio { factor, working } = Ratio::to_the_target(input, total)?;
    settle(input, total / carriers, factor / carriers, factor, working)
}

struct Ratio {
    factor: f64,
    working: String,
}

fn target(input: &Input) -> Result<f64> {
    input.config.float("target")?.ok_or_else(|| Config::missing("target"))
}

impl Ratio {
    fn to_the_target(input: &Input, value: f64) -> Result<Self> {
        let target = target(input)?;
        let factor = if target == 0.0 { value } else { value / target };
        let working = if target == 0.0 { metric(value) } else { format!("{} / {target}", metric(value)) };
        if factor < 0.0 || !target.is_finite() {
            return Err(Error::failed(format!(
                "{working} is no share of a count; the metric and `target` must be finite and of one sign"
            )));
        }
        Ok(Self { factor, working })
    }
}

/// Each now carries `share`, which is `factor` times the target. `exact` is the count that `working` comes to.
fn settle(input: &Input, share: f64, factor: f64, exact: f64, working: String) -> Result<Proposal> {
    let tolerance = input.config.float("threshold")?.unwrap_or(TOLERANCE);
    if input.count > 0 && (factor - 1.0).abs() <= tolerance + 1e-12 {
        let percent = unrounded(tolerance * 100.0);
        let each = if is_total(&input.config)? { " each" } else { "" };
        return Ok(Proposal::hold(format!(
            "{}{each} is within the {percent}% tolerance of {}",
            metric(share),
            target(input)?
        )));
    }
    let rounding = if f64::from(round_up(exact)) - exact > 1e-9 { ", rounded up" } else { "" };
    let mut why = format!("{working} = {}{rounding}", unrounded(exact));
    let wanted = input.limit_step(round_up(exact), &mut why)?;
    Ok(Proposal::towards(wanted, input.count, why))
}

/// A total does not fall as the count rises, so taken for a share it would raise the count without end.
pub fn review(keys: &Config, feed: Feed) -> Option<Advice> {
    let message = "this query looks like a total, which does not fall as the count rises, so the count would run to \
        min or max; set metric = \"total\", or metric = \"utilisation\" if it is a share";
    (feed.is_a_total && keys.text("metric").is_none()).then(|| Advice { key: String::new(), message: message.into() })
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
    fn a_steady_total_gives_one_count_from_anywhere() {
        let answer = |total, count| {
            propose_for_total(&Input::of([("target", "10"), ("metric", "total")], &[], count), total).unwrap().answer
        };
        assert_eq!([0, 1, 2, 8].map(|count| answer(20.0, count)), [Up(2), Up(2), Hold, Down(2)]);
        assert_eq!([answer(20.1, 2), answer(21.0, 2), answer(1.0, 0), answer(0.0, 2)], [Hold, Up(3), Up(1), Down(0)]);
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
