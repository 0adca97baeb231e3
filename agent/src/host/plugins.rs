//! All the plugins of a config.

use std::{
    collections::BTreeSet,
    sync::{Arc, Mutex},
};

use futures_util::future::join_all;
use tidewright_sdk::{Error, Result};

use super::{
    process::{Launcher, Process},
    supervised::Supervised,
};
use crate::{
    plugin::{Launch, PluginId, PluginKind, Profiles},
    shared::Locked,
};

pub struct Host {
    launcher: Arc<dyn Launcher>,
    plugins: Mutex<Vec<Arc<Supervised>>>,
}

impl Host {
    pub fn new(launcher: Arc<dyn Launcher>) -> Self {
        Self { launcher, plugins: Mutex::default() }
    }

    pub fn plugins(&self) -> Vec<Arc<Supervised>> {
        self.plugins.locked().clone()
    }

    pub fn plugin(&self, kind: PluginKind, label: &str) -> Result<Arc<Supervised>> {
        let found =
            self.plugins.locked().iter().find(|plugin| plugin.id.kind == kind && plugin.id.label == label).cloned();
        found.ok_or_else(|| {
            Error::failed(format!("no {kind} plugin is declared as {label:?}; add its block to the agent's config"))
        })
    }

    /// The running process, started if need be.
    pub async fn process(&self, kind: PluginKind, label: &str) -> Result<Arc<dyn Process>> {
        self.plugin(kind, label)?.process().await
    }

    fn known_or_new(&self, launch: &Launch) -> Arc<Supervised> {
        let new = |_| Arc::new(Supervised::new(self.launcher.clone(), launch.clone()));
        self.plugin(launch.id.kind, &launch.id.label).unwrap_or_else(new)
    }

    /// Takes up a config for one command. No plugin is configured until it is needed.
    pub async fn describe(&self, launches: Vec<Launch>) -> Profiles {
        let plugins: Vec<_> = launches.iter().map(|launch| self.known_or_new(launch)).collect();
        let profiles = join_all(plugins.iter().zip(&launches).map(|(plugin, launch)| plugin.describe(launch))).await;
        *self.plugins.locked() = plugins;
        Profiles(launches.into_iter().map(|launch| launch.id).zip(profiles).collect())
    }

    /// Takes up a config, all or nothing: every declared or running plugin must work under it before any is swapped.
    pub async fn configure(&self, launches: Vec<Launch>) -> Result<Profiles, Vec<Error>> {
        let plugins: Vec<_> = launches.iter().map(|launch| self.known_or_new(launch)).collect();
        let outcomes = join_all(plugins.iter().zip(&launches).map(|(plugin, launch)| plugin.prepare(launch))).await;
        let errors: Vec<_> = outcomes.iter().filter_map(|outcome| outcome.as_ref().err().cloned()).collect();
        if !errors.is_empty() {
            return Err(errors);
        }
        // A plugin that is left out stops once its last call has returned.
        *self.plugins.locked() = plugins.clone();
        let mut profiles = Profiles::default();
        let mut commits = Vec::new();
        for ((plugin, launch), prepared) in plugins.iter().zip(launches).zip(outcomes.into_iter().flatten()) {
            profiles.0.insert(plugin.id.clone(), prepared.profile.clone());
            commits.push(plugin.commit(launch, prepared));
        }
        join_all(commits).await;
        Ok(profiles)
    }

    /// They start again when next needed.
    pub async fn stop_all_but(&self, used: &BTreeSet<PluginId>) {
        let plugins = self.plugins();
        join_all(plugins.iter().filter(|plugin| !used.contains(&plugin.id)).map(|plugin| plugin.stop_if_idle())).await;
    }

    /// Stops every process. They start again when next needed.
    pub async fn stop(&self) {
        join_all(self.plugins().iter().map(|plugin| plugin.stop())).await;
    }
}
