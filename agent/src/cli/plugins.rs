//! `tidewright plugin list` and `tidewright plugin check`.

use std::{collections::BTreeSet, path::PathBuf, process::Stdio, time::Duration};

use clap::{Args, Subcommand};
use futures_util::future::join_all;
use jiff::Timestamp;
use serde::Serialize;
use tidewright_decision::{Bounds, Check, Keys, OnError, PluginUse, Policy, Window, duration::before};
use tidewright_sdk::{Error, Point, Result, apm::Range, wire};

use super::{ConfigPaths, Output};
use crate::{
    config::Inputs,
    host::{
        Kind, Launch, Process,
        find::{self, Binary},
    },
    secrets, text,
};

#[derive(Subcommand)]
pub enum Command {
    /// Show the plugins that were found, where, and their versions
    List(ConfigPaths),
    /// Test a plugin against the protocol; it is never asked to scale
    Check(CheckOptions),
}

#[derive(Args)]
pub struct CheckOptions {
    /// The plugin's executable
    path: PathBuf,
    /// A key of the plugin's `config`; may be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = pair)]
    set: Vec<(String, String)>,
    /// A key of a policy's `strategy` or `target` block; may be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = pair)]
    key: Vec<(String, String)>,
    /// An argument for the executable; may be repeated
    #[arg(long, value_name = "WORD")]
    arg: Vec<String>,
    /// A query, for an APM
    #[arg(long)]
    query: Option<String>,
}

fn pair(text: &str) -> Result<(String, String), String> {
    text.split_once('=').map(|(key, value)| (key.into(), value.into())).ok_or("write KEY=VALUE".into())
}

#[derive(Default, Serialize)]
struct Found {
    /// Empty for a plugin that is installed and not declared.
    label: String,
    driver: String,
    #[serde(rename = "type")]
    kind: String,
    /// None if it does not describe itself.
    version: Option<String>,
    path: Option<PathBuf>,
    error: Option<String>,
}

async fn identify(mut found: Found, started: Result<Process>) -> Found {
    match started {
        Ok(process) => {
            (found.driver, found.kind, found.path) =
                (process.name.clone(), process.kind.to_string(), Some(process.binary.path.clone()));
            found.version = process.description.as_ref().map(|description| description.version.clone());
            process.stop().await;
        }
        Err(error) => found.error = Some(error.to_string()),
    }
    found
}

/// Returns whether every declared plugin works.
pub async fn list(inputs: &Inputs, output: Output) -> Result<bool> {
    let (config, _) = super::load_config(inputs)?;
    let declared = config.launches().map(async |launch| {
        let path = find::find(&launch.plugin_dir, &launch.driver).ok().map(|binary| binary.path);
        let found = Found {
            label: launch.label.clone(),
            driver: launch.driver.clone(),
            kind: launch.kind.to_string(),
            path,
            ..Found::default()
        };
        identify(found, Process::launch_unconfigured(&launch).await).await
    });
    let mut all = join_all(declared).await;
    let works = all.iter().all(|found| found.error.is_none());

    let files = |dir: PathBuf| {
        std::fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path()).filter(|path| path.is_file())
    };
    let is_ours =
        |path: &PathBuf| path.file_name().is_some_and(|name| name.to_string_lossy().starts_with(find::PREFIX));
    let is_not_a_plugin = |path: &PathBuf| path.file_name().is_some_and(|name| name == "tidewright");
    let others = files(config.plugin_dir())
        .filter(|path| !is_not_a_plugin(path))
        .chain(find::own_dir().into_iter().flat_map(files).filter(is_ours));
    let others: BTreeSet<PathBuf> = others
        .filter_map(|path| Some(Binary::at(&path).ok()?.path))
        .filter(|path| !all.iter().any(|found| found.path.as_ref() == Some(path)))
        .collect();
    let undeclared = others.into_iter().map(async |path| {
        let started =
            async { Process::start(Binary::at(&path)?, &[], "undeclared", Duration::from_secs(5)).await }.await;
        identify(Found { path: Some(path), ..Found::default() }, started).await
    });
    all.extend(join_all(undeclared).await);

    let row = |found: &Found| {
        let place =
            found.error.clone().or(found.path.as_ref().map(|path| path.display().to_string())).unwrap_or_default();
        let cells = [
            found.kind.clone(),
            found.label.clone(),
            found.driver.clone(),
            found.version.clone().unwrap_or_default(),
            place,
        ];
        cells.map(|cell| if cell.is_empty() { "-".into() } else { cell }).to_vec()
    };
    let head = ["TYPE", "LABEL", "DRIVER", "VERSION", "PATH"].map(String::from).to_vec();
    output.show(&all, || text::table(&std::iter::once(head).chain(all.iter().map(row)).collect::<Vec<_>>(), &[]))?;
    Ok(works)
}

#[derive(Serialize)]
struct Step {
    step: &'static str,
    /// `ok`, `note` or `failed`.
    result: &'static str,
    detail: String,
}

#[derive(Default)]
struct Steps(Vec<Step>);

impl Steps {
    fn must(&mut self, step: &'static str, outcome: Result<String>) -> bool {
        let passed = outcome.is_ok();
        self.0.push(Step {
            step,
            result: if passed { "ok" } else { "failed" },
            detail: outcome.unwrap_or_else(|error| error.to_string()),
        });
        passed
    }

    /// The agent copes without this.
    fn should(&mut self, step: &'static str, holds: bool, yes: &str, no: &str) {
        self.0.push(Step {
            step,
            result: if holds { "ok" } else { "note" },
            detail: if holds { yes } else { no }.into(),
        });
    }
}

/// Returns whether the plugin conforms.
pub async fn check(options: &CheckOptions, output: Output) -> Result<bool> {
    let (binary, mut steps) = (Binary::at(&options.path)?, Steps::default());
    match Process::start(binary.clone(), &options.arg, "checked", Launch::START_TIMEOUT).await {
        Err(error) => drop(steps.must("handshake", Err(error))),
        Ok(process) => {
            steps.must("handshake", Ok(format!("{} {}", process.kind, process.name)));
            exercise(&process, options, &mut steps).await;
            steps.should(
                "shutdown",
                process.stop().await,
                "it exits when asked",
                "it has no Shutdown call, so it is killed after 2s",
            );
            let mut alone = tokio::process::Command::new(&binary.path);
            alone
                .args(&options.arg)
                .env_remove(wire::COOKIE_NAME)
                .stdin(Stdio::null())
                .stdout(Stdio::null())
                .stderr(Stdio::null())
                .kill_on_drop(true);
            let refuses = tokio::time::timeout(Duration::from_secs(3), alone.status())
                .await
                .is_ok_and(|ended| ended.is_ok_and(|status| !status.success()));
            steps.should(
                "cookie",
                refuses,
                "it refuses to run without a host",
                "it should exit with 1 when the magic cookie is not set",
            );
        }
    }
    let rows: Vec<_> =
        steps.0.iter().map(|step| vec![step.result.into(), step.step.into(), step.detail.clone()]).collect();
    output.show(&steps.0, || text::table(&rows, &[]))?;
    Ok(steps.0.iter().all(|step| step.result != "failed"))
}

async fn exercise(process: &Process, options: &CheckOptions, steps: &mut Steps) {
    let (config, keys): (Keys, Keys) = (options.set.iter().cloned().collect(), options.key.iter().cloned().collect());
    [&config, &keys].into_iter().for_each(secrets::hide_all);
    let file = options.path.file_name().unwrap_or_default().to_string_lossy();
    let is_findable = file == process.name || file.strip_prefix(find::PREFIX) == Some(&process.name);
    steps.should(
        "name",
        is_findable,
        "the file is named after the driver",
        &format!("the agent finds it only in a file named {}", process.name),
    );
    let version = process
        .description
        .as_ref()
        .map(|description| format!("version {}, {} keys", description.version, description.keys.len()));
    steps.should(
        "describe",
        version.is_some(),
        &version.unwrap_or_default(),
        "it is a plain plugin, so validate cannot check its keys",
    );

    let configure = async || {
        process
            .configure(&config)
            .await
            .map(|()| "accepted".into())
            .map_err(|error| Error::failed(format!("{error} (-set gives keys)")))
    };
    if !steps.must("config", configure().await) || !steps.must("config again", configure().await) {
        return;
    }
    let (now, minute, used) =
        (Timestamp::now(), Duration::from_secs(60), PluginUse { label: process.name.clone(), keys });
    let check = Check {
        name: "check".into(),
        source: "source".into(),
        query: options.query.clone().unwrap_or_default(),
        window: Window::Last(minute),
        offset: Duration::ZERO,
        aggregate: None,
        group: String::new(),
        on_error: OnError::Fail,
        bypass_cooldown: false,
        schedule: None,
        strategy: used.clone(),
    };
    let policy = Policy {
        id: "check".into(),
        name: "check".into(),
        kind: tidewright_decision::Kind::Cluster,
        bounds: Bounds::default(),
        scheduled_limits: Vec::new(),
        interval: minute,
        cooldown: minute,
        cooldown_on_scale_up: minute,
        schedule: None,
        damping: <_>::default(),
        fallback: None,
        checks: Vec::new(),
        target: used,
        dry_run: true,
    };
    let points: Vec<Point> =
        (0..6).rev().map(|age| Point { time: before(now, Duration::from_secs(age * 10)), value: 50.0 }).collect();
    let call = async || match process.kind {
        Kind::Apm => process
            .query(&check.query, Range { from: before(now, minute), to: now }, &<_>::default())
            .await
            .map(|series| format!("{} points", series.points.len())),
        Kind::Strategy => process
            .run(&check, &points, 4, &[])
            .await
            .map(|proposal| format!("for a metric of 50 and a count of 4: {:?}", proposal.answer)),
        Kind::Target => process.status(&policy, false).await.map(|status| {
            status.not_ready.clone().map_or(format!("count {}", status.capacity().count()), |_| "not ready".into())
        }),
    };
    let hint = if process.kind == Kind::Apm { "-query gives a query" } else { "-key gives a policy's keys" };
    if !steps.must("call", call().await.map_err(|error| Error::failed(format!("{error} ({hint})")))) {
        return;
    }
    let together = join_all((0..8).map(|_| call())).await.into_iter().collect::<Result<Vec<_>>>();
    steps.must("concurrent calls", together.map(|_| "8 at once".into()));
    if process.description.as_ref().is_some_and(|description| description.stateless) {
        let before = call().await;
        let _ = process.run(&check, &[Point { time: now, value: 900.0 }], 9, &[]).await;
        steps.must(
            "stateless",
            if call().await == before {
                Ok("equal requests got equal answers".into())
            } else {
                Err(Error::failed("equal requests got different answers"))
            },
        );
    }
}
