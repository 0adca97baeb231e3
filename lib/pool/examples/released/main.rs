//! Plugins written against the first release's SDK and `Cloud` trait. They name every field and match every variant, so
//! they stop building if a later release breaks that API. Never edit them to make them build.
//!
//! The argument says which one to serve.

mod cloud;
mod plugins;

use std::process::ExitCode;

use tidewright_sdk::{apm, strategy, target};

fn main() -> ExitCode {
    match std::env::args().nth(1).as_deref() {
        Some("apm") => apm::serve::<plugins::Echo>(),
        Some("strategy") => strategy::serve::<plugins::Double>(),
        Some("target") => target::serve::<plugins::Counter>(),
        _ => target::serve::<tidewright_pool::PoolTarget<cloud::Folder>>(),
    }
}
