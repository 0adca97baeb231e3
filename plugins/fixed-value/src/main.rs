//! The `fixed-value` strategy: a constant count, whatever the metrics.

use tidewright_sdk::{
    Config, Description, Key, KeyType, Plugin, Result, Traits,
    strategy::{self, Input, Proposal, Strategy},
};

struct FixedValue;

impl Strategy for FixedValue {
    fn run(&self, input: &Input) -> Result<Proposal> {
        let value = input.config.count("value")?.ok_or_else(|| Config::missing("value"))?;
        Ok(Proposal::towards(value, input.count, format!("fixed value is {value}")))
    }
}

impl Plugin for FixedValue {
    fn describe() -> Description {
        let description =
            Description::new("fixed-value", env!("CARGO_PKG_VERSION"))
                .with_keys([Key::policy("value", KeyType::Int).required()]);
        Description { stateless: true, single_point: true, ..description }
    }

    fn traits() -> Option<Traits> {
        Some(Traits { needs_no_metric: true, ..Traits::default() })
    }

    async fn configure(_: Config, _: Option<&Self>) -> Result<Self> {
        Ok(Self)
    }
}

fn main() -> std::process::ExitCode {
    strategy::serve::<FixedValue>()
}

#[test]
fn asks_for_its_value() {
    use tidewright_sdk::Answer::*;
    let answer =
        |value, count| FixedValue.run(&Input::of([("value", value)], &[], count)).ok().map(|proposal| proposal.answer);
    assert_eq!([answer("7", 3), answer("0", 6), answer("6", 6)], [Some(Up(7)), Some(Down(0)), Some(Hold)]);
    assert_eq!([answer("2.5", 1), answer("-1", 1), answer("", 1)], [None; 3]);
}
