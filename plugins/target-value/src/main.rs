//! The `target-value` strategy: keep the newest point at a value.

use tidewright_sdk::{
    Advice, Config, Description, Feed, Plugin, Result, Traits,
    strategy::{self, Input, Proposal, Strategy},
};
use tidewright_target_value::{is_total, propose, propose_for_total};

struct TargetValue;

impl Strategy for TargetValue {
    fn run(&self, input: &Input) -> Result<Proposal> {
        if is_total(&input.config)? { propose_for_total(input, input.last()?) } else { propose(input, input.last()?) }
    }
}

impl Plugin for TargetValue {
    fn describe() -> Description {
        let description =
            Description::new("target-value", env!("CARGO_PKG_VERSION")).with_keys(tidewright_target_value::keys());
        Description { stateless: true, single_point: true, ..description }
    }

    fn traits() -> Option<Traits> {
        Some(Traits { reviews_checks: true, ..Traits::default() })
    }

    fn review(keys: &Config, feed: Feed) -> Vec<Advice> {
        tidewright_target_value::review(keys, feed).into_iter().collect()
    }

    async fn configure(_: Config, _: Option<&Self>) -> Result<Self> {
        Ok(Self)
    }
}

fn main() -> std::process::ExitCode {
    strategy::serve::<TargetValue>()
}
