//! The `target-value` strategy: keep the newest point at a value.

use tidewright_sdk::{
    Config, Description, Plugin, Result,
    strategy::{self, Input, Proposal, Strategy},
};

struct TargetValue;

impl Strategy for TargetValue {
    fn run(&self, input: &Input) -> Result<Proposal> {
        tidewright_target_value::propose(input, input.last()?)
    }
}

impl Plugin for TargetValue {
    fn describe() -> Description {
        let description =
            Description::new("target-value", env!("CARGO_PKG_VERSION")).with_keys(tidewright_target_value::keys());
        Description { stateless: true, single_point: true, ..description }
    }

    async fn configure(_: Config, _: Option<&Self>) -> Result<Self> {
        Ok(Self)
    }
}

fn main() -> std::process::ExitCode {
    strategy::serve::<TargetValue>()
}
