//! What the commands share: how they take paths and times, load files, and print.

use std::{io::Write, path::PathBuf};

use clap::Args;
use jiff::Timestamp;
use serde::Serialize;
use tidewright_decision::duration;
use tidewright_sdk::{Error, Result};

use crate::{
    config::{Config, Inputs},
    policy::{Context, Reading, Spec, files, job_files},
    review::Reviewer,
    syntax::{self, Dialect, Problem},
};

#[derive(Args, Clone)]
pub struct ConfigPaths {
    /// A config file, or a directory of them; may be repeated
    #[arg(long, value_name = "PATH")]
    pub config: Vec<PathBuf>,
}

#[derive(Clone, Copy)]
pub struct Output {
    pub json: bool,
}

impl Output {
    /// A reader that has gone away, as `head` does, is no error.
    pub fn show(self, value: &impl Serialize, lines: impl FnOnce() -> Vec<String>) -> Result<()> {
        let text = if self.json { serde_json::to_string_pretty(value)? } else { lines().join("\n") };
        match writeln!(std::io::stdout(), "{text}") {
            Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => Err(error.into()),
            _ => Ok(()),
        }
    }
}

fn refuse(problems: &[Problem]) -> Error {
    problems.iter().for_each(|problem| eprintln!("{}\n", problem.with_excerpt()));
    Error::failed("nothing was done; fix the errors above")
}

/// The config, or an error once its problems are shown.
pub fn load_config(inputs: &Inputs) -> Result<(Config, Vec<Problem>)> {
    inputs.load_whole().map_err(|problems| refuse(&problems))
}

/// A time with its offset, or how long ago.
pub fn time(text: &str) -> Result<Timestamp, String> {
    let ago =
        || duration::parse_with_days(text.trim_start_matches('-')).map(|ago| duration::before(Timestamp::now(), ago));
    text.parse().or_else(|_| ago()).map_err(|_| {
        "write a time with its offset, such as 2026-03-04T09:00:00Z, or how long ago, such as 90m or 1d".into()
    })
}

/// Every policy at these paths, in policy files and in job files. What is wrong with them is added to `problems`.
pub fn read_policies(paths: &[PathBuf], context: Context, problems: &mut Vec<Problem>) -> Vec<Reading> {
    let mut readings = Vec::new();
    for path in paths {
        // There it is read as the agent would read it.
        let is_the_policy_dir = context.config.policy.dir.as_ref() == Some(path);
        let dialect = if is_the_policy_dir { Dialect::PolicyFile } else { Dialect::JobFile };
        for file in syntax::files_for(path, dialect).map_err(|problem| problems.push(problem)).into_iter().flatten() {
            let job = (!is_the_policy_dir).then(|| job_files::read_path(&file, context)).flatten();
            let file = job.unwrap_or_else(|| files::read_path(&file, context));
            readings.extend(file.readings);
            problems.extend(file.problems);
        }
    }
    readings
}

/// Every enabled policy at these paths, or an error once their problems are shown.
pub async fn load_policies(paths: &[PathBuf], context: Context<'_>) -> Result<Vec<Spec>> {
    let mut problems = Vec::new();
    let readings = read_policies(paths, context, &mut problems);
    if problems.iter().any(Problem::is_error) {
        return Err(refuse(&problems));
    }
    let mut reviewer = Reviewer::new(context.config);
    reviewer.checks(&readings).await;
    problems.extend(reviewer.finish().await);
    problems.iter().for_each(|problem| eprintln!("{}\n", problem.with_excerpt()));
    let specs: Vec<Spec> = readings.iter().filter_map(Reading::spec).cloned().collect();
    if specs.is_empty() {
        Err(Error::failed("there is no policy with enabled = true at these paths"))
    } else {
        Ok(specs)
    }
}
