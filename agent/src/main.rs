//! The `tidewright` executable.

mod agent;
mod chart;
mod cli;
mod config;
mod control;
mod history;
mod host;
mod http;
mod lease;
mod policy;
mod secrets;
mod shared;
mod simulate;
mod syntax;
mod telemetry;
mod text;
mod webhook;

fn main() -> std::process::ExitCode {
    cli::main()
}
