//! Runs plugins as child processes: finds, starts, supervises, swaps and calls them.

mod calls;
pub mod find;
mod handshake;
mod output;
mod plugin;
mod process;

use std::{
    collections::BTreeMap,
    fmt,
    path::PathBuf,
    sync::{Arc, Mutex},
    time::Duration,
};

use futures_util::future::join_all;
pub use plugin::Plugin;
pub use process::Process;
use tidewright_sdk::{Error, Keys, Result};

use crate::{config::PluginId, shared::Locked};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Apm,
    Strategy,
    Target,
}

impl Kind {
    pub const ALL: [Self; 3] = [Self::Apm, Self::Strategy, Self::Target];

    pub fn word(self) -> &'static str {
        match self {
            Self::Apm => "apm",
            Self::Strategy => "strategy",
            Self::Target => "target",
        }
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.word())
    }
}

/// Everything that one plugin process is made from. It has no `Debug`, because it holds secrets.
#[derive(Clone, PartialEq, Eq)]
pub struct Launch {
    pub kind: Kind,
    pub label: String,
    pub driver: String,
    pub args: Vec<String>,
    pub config: Keys,
    pub sha256: Option<String>,
    pub start_timeout: Duration,
    pub plugin_dir: PathBuf,
    /// It has a block of its own, and so is checked before it is needed.
    pub declared: bool,
}

impl Launch {
    pub const START_TIMEOUT: Duration = Duration::from_secs(15);

    pub fn blame(&self, error: impl fmt::Display) -> Error {
        Error::failed(format!("{} plugin {:?}: {error}", self.kind, self.label))
    }
}

#[derive(Default)]
pub struct Host {
    plugins: Mutex<BTreeMap<PluginId, Arc<Plugin>>>,
}

impl Host {
    /// Nothing starts until it is needed.
    pub fn new(launches: impl Iterator<Item = Launch>) -> Self {
        Self {
            plugins: Mutex::new(
                launches.map(|launch| ((launch.kind, launch.label.clone()), Arc::new(Plugin::new(launch)))).collect(),
            ),
        }
    }

    pub fn plugins(&self) -> Vec<Arc<Plugin>> {
        self.plugins.locked().values().cloned().collect()
    }

    pub fn plugin(&self, kind: Kind, label: &str) -> Result<Arc<Plugin>> {
        let found = self.plugins.locked().get(&(kind, label.into())).cloned();
        found.ok_or_else(|| {
            Error::failed(format!("no {kind} plugin is declared as {label:?}; add its block to the agent's config"))
        })
    }

    /// The running process, started if need be.
    pub async fn process(&self, kind: Kind, label: &str) -> Result<Arc<Process>> {
        self.plugin(kind, label)?.process().await
    }

    /// Takes up a config, all or nothing: every declared or running plugin must work under it before any is swapped.
    pub async fn configure(&self, launches: impl Iterator<Item = Launch>) -> Result<(), Vec<Error>> {
        let known = self.plugins.locked().clone();
        let prepare = async |launch: Launch| {
            let id = (launch.kind, launch.label.clone());
            let plugin = known.get(&id).cloned().unwrap_or_else(|| Arc::new(Plugin::new(launch.clone())));
            plugin.prepare(&launch).await.map(|successor| (id, plugin, launch, successor))
        };
        let (mut prepared, mut errors) = (Vec::new(), Vec::new());
        for outcome in join_all(launches.map(prepare)).await {
            match outcome {
                Ok(ready) => prepared.push(ready),
                Err(error) => errors.push(error),
            }
        }
        if !errors.is_empty() {
            return Err(errors);
        }
        // A plugin that is left out stops once its last call has returned.
        *self.plugins.locked() = prepared.iter().map(|(id, plugin, ..)| (id.clone(), plugin.clone())).collect();
        join_all(
            prepared.into_iter().map(async |(_, plugin, launch, successor)| plugin.commit(launch, successor).await),
        )
        .await;
        Ok(())
    }

    /// Stops every process. They start again when next needed.
    pub async fn stop(&self) {
        join_all(self.plugins().iter().map(|plugin| plugin.stop())).await;
    }
}
