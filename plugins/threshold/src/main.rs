//! The `threshold` strategy: change the count while enough points lie within bounds.

mod review;

use tidewright_sdk::{
    Advice, Config, Description, Error, Feed, Key, KeyType, Plugin, Result, Traits, number,
    strategy::{self, Input, Proposal, Strategy},
};

const TRIGGER: i64 = 5;

struct Threshold;

fn keys() -> [Key; 6] {
    [
        Key::policy("lower_bound", KeyType::Float),
        Key::policy("upper_bound", KeyType::Float),
        Key::policy("within_bounds_trigger", KeyType::Int).default(&TRIGGER.to_string()),
        Key::policy("delta", KeyType::Int),
        Key::policy("percentage", KeyType::Float),
        Key::policy("value", KeyType::Int),
    ]
}

impl Strategy for Threshold {
    fn run(&self, Input { config, points, count, .. }: &Input) -> Result<Proposal> {
        let lower = config.float("lower_bound")?;
        let upper = config.float("upper_bound")?;
        let band = match (lower, upper) {
            (Some(lower), Some(upper)) => format!("from {lower} to under {upper}"),
            (Some(lower), None) => format!("{lower} or more"),
            (None, Some(upper)) => format!("under {upper}"),
            (None, None) => return Err(Error::failed("set `lower_bound`, `upper_bound` or both")),
        };
        let wanted = match (config.int("delta")?, config.float("percentage")?, config.count("value")?) {
            (Some(delta), None, None) => number::round_up(f64::from(*count) + delta as f64),
            (None, Some(share), None) => number::round_up(f64::from(*count) * (1.0 + share / 100.0)),
            (None, None, Some(value)) => value,
            _ => return Err(Error::failed("set exactly one of `delta`, `percentage` and `value`")),
        };
        let trigger = config.int("within_bounds_trigger")?.unwrap_or(TRIGGER);
        let bounds = lower.unwrap_or(f64::NEG_INFINITY)..upper.unwrap_or(f64::INFINITY);
        let within = points.iter().filter(|point| bounds.contains(&point.value)).count();
        let all = number::counted(points.len(), "point", "points");
        let why =
            format!("{within} of {all} {} {band}; the trigger is {trigger}", if within == 1 { "is" } else { "are" });
        Ok(if (within as i64) < trigger { Proposal::hold(why) } else { Proposal::towards(wanted, *count, why) })
    }
}

impl Plugin for Threshold {
    fn describe() -> Description {
        let description = Description::new("threshold", env!("CARGO_PKG_VERSION")).with_keys(keys());
        Description { stateless: true, ..description }
    }

    fn traits() -> Option<Traits> {
        Some(Traits { reviews_checks: true, ..Traits::default() })
    }

    fn review(keys: &Config, feed: Feed) -> Vec<Advice> {
        review::traps(keys, feed)
    }

    async fn configure(_: Config, _: Option<&Self>) -> Result<Self> {
        Ok(Self)
    }
}

fn main() -> std::process::ExitCode {
    strategy::serve::<Threshold>()
}

#[cfg(test)]
mod tests {
    use tidewright_sdk::Answer::{self, *};

    use super::*;

    fn answer(keys: &str, values: &[f64], count: u32) -> Option<Answer> {
        let keys = keys.replace("trigger", "within_bounds_trigger");
        let pairs =
            keys.split(' ').filter_map(|pair| pair.split_once('=')).map(|(key, value)| (key.into(), value.into()));
        Threshold.run(&Input::of(Config(pairs.collect()), values, count)).ok().map(|proposal| proposal.answer)
    }

    #[test]
    fn counts_the_points_within_bounds() {
        assert_eq!(answer("lower_bound=75 delta=3", &[75.0; 5], 4), Some(Up(7)));
        assert_eq!(answer("lower_bound=75 delta=3", &[99.0; 4], 4), Some(Hold));
        assert_eq!(answer("upper_bound=35 delta=-2 trigger=2", &[35.0, 35.0, 34.0], 6), Some(Hold));
        assert_eq!(answer("upper_bound=35 delta=-2 trigger=2", &[12.0, 60.0, 30.0, 88.0], 6), Some(Down(4)));
        assert_eq!(answer("upper_bound=35 delta=-7 trigger=1", &[8.0], 3), Some(Down(0)));
        assert_eq!(answer("lower_bound=60 percentage=25 trigger=1", &[61.0], 7), Some(Up(9)));
        assert_eq!(answer("lower_bound=60 percentage=10 trigger=1", &[61.0], 50), Some(Up(55)));
        assert_eq!(answer("upper_bound=15 percentage=-20 trigger=1", &[2.0], 4), Some(Hold));
        assert_eq!(answer("lower_bound=40 upper_bound=70 value=12 trigger=0", &[99.0], 15), Some(Down(12)));
        assert_eq!(answer("lower_bound=40 delta=2 percentage=15", &[44.0], 3), None);
        assert_eq!(answer("delta=2", &[44.0], 3), None);
    }

    #[test]
    fn of_36_nodes_memory_would_drop_one_and_cpu_holds() {
        let low = |used: f64, total: f64| {
            answer("lower_bound=0 upper_bound=75 delta=-1 trigger=1", &[used * 100.0 / total], 36)
        };
        assert_eq!([low(307_666.0, 332_500.0), low(536_466.0, 1_076_880.0)], [Some(Hold), Some(Down(35))]);
    }
}
