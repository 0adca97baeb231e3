//! `tidewright plugin list`.

use std::{collections::BTreeSet, path::PathBuf, sync::Arc, time::Duration};

use futures_util::future::join_all;
use serde::Serialize;
use tidewright_sdk::Result;

use crate::{
    config::Inputs,
    console::{Output, load_config},
    host::{
        Launcher, Process,
        find::{self, Binary},
        grpc::{Executables, Running},
    },
    text,
};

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

async fn identify(mut found: Found, started: Result<Arc<dyn Process>>) -> Found {
    match started {
        Ok(process) => {
            let about = process.about();
            found.driver = about.name.clone();
            found.kind = about.kind.to_string();
            found.path = Some(about.binary.path.clone());
            found.version = about.profile.description.as_ref().map(|description| description.version.clone());
            process.stop().await;
        }
        Err(error) => found.error = Some(error.to_string()),
    }
    found
}

/// Returns whether every declared plugin works.
pub async fn list(inputs: &Inputs, output: Output) -> Result<bool> {
    let (config, _) = load_config(inputs)?;
    let declared = config.launches().into_iter().map(async |launch| {
        let path = find::find(&launch.plugin_dir, &launch.driver).ok().map(|binary| binary.path);
        let found = Found {
            label: launch.id.label.clone(),
            driver: launch.driver.clone(),
            kind: launch.id.kind.to_string(),
            path,
            ..Found::default()
        };
        identify(found, Executables.start(&launch).await).await
    });
    let mut all = join_all(declared).await;
    let works = all.iter().all(|found| found.error.is_none());

    let files = |dir: PathBuf| {
        std::fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path()).filter(|path| path.is_file())
    };
    let is_ours =
        |path: &PathBuf| path.file_name().is_some_and(|name| name.to_string_lossy().starts_with(find::PREFIX));
    let is_not_a_plugin = |path: &PathBuf| path.file_name().is_some_and(|name| name == "tidewright");
    let others = files(config.plugin_dir.clone())
        .filter(|path| !is_not_a_plugin(path))
        .chain(find::own_dir().into_iter().flat_map(files).filter(is_ours));
    let others: BTreeSet<PathBuf> = others
        .filter_map(|path| Some(Binary::at(&path).ok()?.path))
        .filter(|path| !all.iter().any(|found| found.path.as_ref() == Some(path)))
        .collect();
    let undeclared = others.into_iter().map(async |path| {
        let started =
            async { Running::start(Binary::at(&path)?, &[], "undeclared", Duration::from_secs(5)).await }.await;
        identify(Found { path: Some(path), ..Found::default() }, started.map(|process| Arc::new(process) as _)).await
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
