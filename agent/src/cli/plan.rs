//! `tidewright plan`: one evaluation against live systems. It grants no permit and never calls `Scale`.

use std::{path::PathBuf, time::Duration};

use clap::Args;
use jiff::Timestamp;
use tidewright_decision::{Bounds, Decision, Memory, Outcome, Reason, Situation, TargetMemory, decide};
use tidewright_sdk::{Error, Point, Result};

use super::{ConfigPaths, Output};
use crate::{
    config::Inputs,
    control::{explanation::Explanation, long_window::LongWindow, observe::Observer},
    host::Host,
    policy::{Context, Spec, files},
    syntax::{self, Problem},
    telemetry::Telemetry,
    text,
};

#[derive(Args)]
pub struct Options {
    #[command(flatten)]
    pub config: ConfigPaths,
    /// Policy files, or directories of them
    #[arg(required = true, value_name = "POLICY_PATH")]
    paths: Vec<PathBuf>,
}

/// Every enabled policy at these paths, or an error once their problems are shown.
pub fn load_policies(paths: &[PathBuf], context: Context) -> Result<Vec<Spec>> {
    let (mut specs, mut problems) = (Vec::new(), Vec::new());
    for path in paths {
        for file in syntax::files_at(path).map_err(|problem| problems.push(problem)).into_iter().flatten() {
            let file = files::read_path(&file, context);
            specs.extend(file.readings.iter().filter_map(|reading| reading.spec().cloned()));
            problems.extend(file.problems);
        }
    }
    if problems.iter().any(Problem::is_error) {
        return Err(super::refuse(&problems));
    }
    problems
        .iter()
        .filter(|problem| !problem.message.contains("pass -config"))
        .for_each(|problem| eprintln!("{}\n", problem.with_excerpt()));
    if specs.is_empty() {
        Err(Error::failed("there is no policy with enabled = true at these paths"))
    } else {
        Ok(specs)
    }
}

/// The decision of an agent that has just started, and the points that it went by.
pub async fn evaluate(host: &Host, spec: &Spec, all: &[Spec]) -> (Decision, Vec<Vec<Point>>) {
    // The target is told that this is a dry run, in case it takes a `Status` call for a permit.
    let policy = &tidewright_decision::Policy { dry_run: true, ..spec.policy.clone() };
    let observer = Observer { host, telemetry: &Telemetry::default(), policy, fetching_time: Duration::from_secs(300) };
    let status = match observer.status().await {
        Ok(status) => status,
        Err(reason) => return (Decision::without_count(policy, Timestamp::now(), &reason), Vec::new()),
    };
    let (capacity, mut target) = (status.capacity(), TargetMemory::default());
    let (findings, points) =
        observer.findings(&status, &mut vec![LongWindow::default(); policy.checks.len()], &[]).await;
    let now = Timestamp::now();
    target.saw_last_event(status.last_event, now);
    let sharing = all
        .iter()
        .filter(|other| other.target == spec.target && other.policy.is_on_schedule(now) && !other.policy.dry_run);
    let shared_bounds = sharing.map(|other| other.policy.bounds_at(now)).fold(policy.bounds_at(now), Bounds::widen);
    // The real policy decides, since a dry run's cooldown also holds back `min` and `max`.
    let mut decision = decide(
        &Situation { policy: &spec.policy, now, capacity, findings: &findings, shared_bounds, target, pauses: &[] },
        &mut Memory::default(),
    );
    decision.dry_run = true;
    status.warnings.into_iter().for_each(|text| decision.add(&Reason::Warning { text }));
    (decision, points)
}

/// Returns whether every policy could be evaluated.
pub async fn run(inputs: &Inputs, options: &Options, output: Output) -> Result<bool> {
    let (config, _) = super::load_config(inputs)?;
    let (specs, host) = (load_policies(&options.paths, Context::of(&config))?, Host::new(config.launches()));
    let mut plans = Vec::new();
    for spec in &specs {
        let (decision, points) = evaluate(&host, spec, &specs).await;
        plans.push(Explanation::of_plan(&host, spec, decision, &points).await);
    }
    host.stop().await;
    output.show(&plans, || {
        plans.iter().map(|plan| text::explanation(plan, Timestamp::now())).collect::<Vec<_>>().join(&String::new())
    })?;
    Ok(plans.iter().all(|plan| plan.decision.outcome != Outcome::Error))
}
