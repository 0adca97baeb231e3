//! `tidewright validate`. Offline, it starts plugins only to ask for their keys, and sends them no config.

use std::{collections::BTreeMap, path::PathBuf, time::Duration};

use clap::Args;
use serde_json::json;
use tidewright_decision::Vote;
use tidewright_sdk::{Description, Result};

use super::{ConfigPaths, Output, plan};
use crate::{
    config::{Config, Declared, Inputs, PluginId},
    host::{Host, Kind, Process, find},
    policy::{
        Context, Reading, Spec, files,
        jobs::{self, Follower},
        lint::{self, Site},
    },
    syntax::{self, Place, Problem, Report},
};

#[derive(Args)]
pub struct Options {
    #[command(flatten)]
    pub config: ConfigPaths,
    /// Also try the Nomad token, the policies in jobs, each query and each target, read-only
    #[arg(long)]
    online: bool,
    /// Policy files, or directories of them [default: the config's policy directory]
    #[arg(value_name = "POLICY_PATH")]
    paths: Vec<PathBuf>,
}

/// Returns whether there was no error.
pub async fn run(inputs: &Inputs, options: &Options, output: Output) -> Result<bool> {
    let report = Report::default();
    let config = inputs.load(&report);
    let mut problems = report.into_problems();
    // A config that is broken may have lost its plugin blocks.
    let context =
        Context { config: &config, knows_plugins: !inputs.paths.is_empty() && !problems.iter().any(Problem::is_error) };
    let mut paths = options.paths.clone();
    match config.policy_dir().filter(|_| paths.is_empty()) {
        Some(dir) if dir.exists() || inputs.has_flag("policy.dir") => paths.push(dir),
        Some(dir) => problems.push(Problem::warning(format!(
            "the policy directory {} does not exist here, so no policy was checked",
            dir.display()
        ))),
        None if paths.is_empty() && inputs.paths.is_empty() && !options.online => {
            problems.push(Problem::error("there is nothing to check; give -config or a policy's path"))
        }
        None => {}
    }
    let mut readings = Vec::new();
    for path in &paths {
        for file in syntax::files_at(path).map_err(|problem| problems.push(problem)).into_iter().flatten() {
            let file = files::read_path(&file, context);
            readings.extend(file.readings);
            problems.extend(file.problems);
        }
    }
    for (spec, message) in lint::differing_limits(readings.iter().filter_map(Reading::spec)) {
        problems.extend(
            readings
                .iter()
                .find(|reading| reading.spec().is_some_and(|own| std::ptr::eq(own, spec)))
                .map(|reading| reading.place.warning(message)),
        );
    }
    problems.extend(check_plugins(&config, &readings).await);
    let mut policies = readings.len();
    if options.online && !problems.iter().any(Problem::is_error) {
        policies += check_online(&config, &readings, &mut problems).await;
    }

    let errors = problems.iter().filter(|problem| problem.is_error()).count();
    let listed = |problem: &Problem| {
        let (file, line) = problem.place.as_ref().map(|place| (&place.source.name, place.line())).unzip();
        json!({ "severity": if problem.is_error() { "error" } else { "warning" }, "message": problem.message, "file": file, "line": line })
    };
    let counted = |count: usize, one: &str, many: &str| format!("{count} {}", if count == 1 { one } else { many });
    let summary = format!(
        "Checked {}: {}, {}.",
        counted(policies, "policy", "policies"),
        counted(errors, "error", "errors"),
        counted(problems.len() - errors, "warning", "warnings")
    );
    let value = json!({ "valid": errors == 0, "policies": policies, "problems": problems.iter().map(listed).collect::<Vec<_>>() });
    output.show(&value, || problems.iter().map(|problem| problem.with_excerpt() + "\n").chain([summary]).collect())?;
    Ok(errors == 0)
}

async fn check_plugins(config: &Config, readings: &[Reading]) -> Vec<Problem> {
    let (mut problems, mut described) = (Vec::new(), BTreeMap::<PluginId, Option<Description>>::new());
    let declared = config.plugins().iter().filter(|(_, plugin)| !plugin.driver.is_empty());
    let declared = declared.filter_map(|(id, plugin)| {
        Some((id.clone(), Site::PluginBlock, plugin.place.as_ref()?, &plugin.config, &plugin.places))
    });
    let mentions = readings.iter().flat_map(|reading| &reading.mentions);
    let mentions = mentions.map(|mention| {
        ((mention.kind, mention.label.clone()), Site::Policy, &mention.place, &mention.keys, &mention.places)
    });
    for (id, site, place, keys, places) in declared.chain(mentions) {
        if !described.contains_key(&id) {
            let description = describe(config, &id, place).await.unwrap_or_else(|problem| {
                problems.push(problem);
                None
            });
            described.insert(id.clone(), description);
        }
        if let Some(Some(description)) = described.get(&id).filter(|_| !(id.0 == Kind::Apm && site == Site::Policy)) {
            let found = lint::keys(id.0, description, site, keys).into_iter();
            problems.extend(found.map(|(key, severity, message)| Problem {
                severity,
                ..places.get(&key).unwrap_or(place).error(message)
            }));
        }
    }
    problems
}

/// None for a plugin that does not describe itself, or is neither declared nor installed.
async fn describe(config: &Config, id: &PluginId, place: &Place) -> Result<Option<Description>, Problem> {
    let declared = config.plugins().get(id);
    let launch = config.launch(id, declared.unwrap_or(&Declared { driver: id.1.clone(), ..Declared::default() }));
    match find::find(&launch.plugin_dir, &launch.driver) {
        Err(_) if declared.is_none() => return Ok(None),
        Err(error) if !find::is_present(&launch.plugin_dir, &launch.driver) => {
            return Err(place.warning(launch.blame(error).to_string()));
        }
        _ => {}
    }
    let process = Process::launch_unconfigured(&launch).await.map_err(|error| place.error(error.to_string()))?;
    process.stop().await;
    Ok(process.description.clone())
}

/// Returns the number of policies in jobs.
async fn check_online(config: &Config, readings: &[Reading], problems: &mut Vec<Problem>) -> usize {
    let mut specs: Vec<(Spec, Option<&Place>)> =
        readings.iter().filter_map(|reading| Some((reading.spec()?.clone(), Some(&reading.place)))).collect();
    let mut follower = Follower::default();
    let asked = async {
        let client = config.nomad_client()?;
        match client.get::<serde_json::Value>(&["acl", "token", "self"], &[]).await {
            // Without ACLs, or with a workload identity, there is no token to look up.
            Ok(_) | Err(tidewright_nomad::Error::Refused { .. }) => {}
            Err(tidewright_nomad::Error::Denied { .. })
                if config.text("nomad.token").is_none_or(|token| token.contains('.')) => {}
            Err(error) => return Err(error.into()),
        }
        if config.has_source("nomad") {
            tokio::time::timeout(Duration::from_secs(120), follower.advance(&client, config)).await??;
        }
        Ok::<(), tidewright_sdk::Error>(())
    };
    problems.extend(asked.await.err().map(|error| Problem::error(error.to_string())));
    for (id, job) in &follower.jobs {
        let (spec, found) = jobs::read(id, &job.name, &job.source, Context::of(config));
        specs.extend(spec.map(|spec| (spec, None)));
        problems.extend(found.into_iter().map(|problem| Problem {
            message: problem.to_string(),
            place: None,
            ..problem
        }));
    }

    let host = Host::default();
    problems.extend(
        host.configure(config.launches())
            .await
            .err()
            .into_iter()
            .flatten()
            .map(|error| Problem::error(error.to_string())),
    );
    for (mut spec, place) in specs.into_iter().filter(|_| !host.plugins().is_empty()) {
        // Whatever the hour, everything is tried.
        spec.policy.schedule = None;
        spec.policy.checks.iter_mut().for_each(|check| check.schedule = None);
        let (decision, _) = plan::evaluate(&host, &spec, &[]).await;
        let problem = |severity, text: &str| Problem {
            severity,
            message: format!("{}: {text}", spec.policy.name),
            place: place.cloned(),
        };
        for (code, reason) in decision.reason_codes.iter().zip(&decision.reasons) {
            match code.as_str() {
                "status_failed" => problems.push(problem(syntax::Severity::Error, reason)),
                "not_ready" | "warning" => {
                    problems.push(problem(syntax::Severity::Warning, reason.trim_start_matches("Warning: ")))
                }
                _ => {}
            }
        }
        let blind = decision.checks.iter().filter(|check| check.vote == Vote::NoData);
        problems.extend(blind.map(|check| {
            problem(syntax::Severity::Error, &format!("the check {} has no data: {}", check.name, check.why))
        }));
    }
    host.stop().await;
    follower.jobs.len()
}
