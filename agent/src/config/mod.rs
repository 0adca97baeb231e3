//! The agent's configuration: defaults, then the environment, then each file, then flags.

mod layer;
pub mod table;
#[cfg(test)]
mod tests;

use std::{collections::BTreeMap, path::PathBuf, sync::Arc, time::Duration};

pub use layer::Layer;
use table::SETTINGS;
use tidewright_sdk::{Keys, duration, log};

use crate::{
    host::{Kind, Launch},
    syntax::{self, Dialect, Place, Problem, Report, Source},
};

/// A plugin's kind and label.
pub type PluginId = (Kind, String);

/// These need no block.
const PRESENT: [(Kind, &str); 7] = [
    (Kind::Apm, "nomad-apm"),
    (Kind::Strategy, "fixed-value"),
    (Kind::Strategy, "forecast"),
    (Kind::Strategy, "pass-through"),
    (Kind::Strategy, "target-value"),
    (Kind::Strategy, "threshold"),
    (Kind::Target, "nomad-target"),
];

/// An `apm`, `strategy` or `target` block.
#[derive(Clone, Default)]
pub struct Declared {
    pub driver: String,
    pub args: Vec<String>,
    pub config: Keys,
    pub sha256: Option<String>,
    pub start_timeout: Option<Duration>,
    /// None for a plugin that is present without a block.
    pub place: Option<Place>,
    pub places: BTreeMap<String, Place>,
}

/// What the command line said, kept so that a reload reads the same.
#[derive(Clone, Default)]
pub struct Inputs {
    pub paths: Vec<PathBuf>,
    pub flags: Layer,
}

/// Every value has passed [`table::Setting::normalize`]. It has no `Debug`, because it holds secrets.
pub struct Config(Layer);

impl Inputs {
    pub fn has_flag(&self, path: &str) -> bool {
        self.flags.values.contains_key(path)
    }

    /// The config is whole only if `report` got no error.
    pub fn load(&self, report: &Report) -> Config {
        let files = self.paths.iter().filter_map(|path| report.take(syntax::files_at(path))).flatten();
        let sources: Vec<_> = files.filter_map(|file| report.take(Source::read(&file, Dialect::Config))).collect();
        Config::merge(|name| std::env::var(name).ok(), &sources, self.flags.clone(), report)
    }

    /// The config and its warnings, or all its problems.
    pub fn load_whole(&self) -> Result<(Config, Vec<Problem>), Vec<Problem>> {
        let report = Report::default();
        let config = self.load(&report);
        if report.errors() == 0 { Ok((config, report.into_problems())) } else { Err(report.into_problems()) }
    }
}

impl Config {
    pub fn merge(env: impl Fn(&str) -> Option<String>, files: &[Arc<Source>], flags: Layer, report: &Report) -> Self {
        let mut merged = Layer::default();
        merged.values.extend(
            SETTINGS
                .iter()
                .filter(|setting| !setting.default.is_empty())
                .map(|setting| (setting.path(), vec![setting.default.into()])),
        );
        merged.plugins.extend(
            PRESENT.map(|(kind, name)| ((kind, name.into()), Declared { driver: name.into(), ..Declared::default() })),
        );
        merged.overlay(Layer::from_env(env, report));
        files.iter().for_each(|file| merged.overlay(Layer::from_file(file, report)));
        merged.overlay(flags);
        let config = Self(merged);
        config.check(report);
        config
    }

    fn check(&self, report: &Report) {
        let unused: Vec<_> = SETTINGS
            .iter()
            .filter(|setting| setting.is_unused())
            .map(|setting| setting.path())
            .filter(|path| self.text(path).is_some())
            .collect();
        if !unused.is_empty() {
            report.add(Problem::warning(format!(
                "Tidewright does not act on {}; you can remove them",
                unused.join(", ")
            )));
        }
        if self.text("nomad.client_cert").is_some() != self.text("nomad.client_key").is_some() {
            report.add(Problem::error("set both `client_cert` and `client_key` in the `nomad` block, or neither"));
        }
        if let Some(url) = self.text("webhook.url") {
            // A chat service's URL is its credential.
            log::hide(url);
            if !reqwest::Url::parse(url).is_ok_and(|url| matches!(url.scheme(), "http" | "https")) {
                report.add(Problem::error("the webhook's `url` must start with http:// or https://"));
            }
        }
        if self.flag("high_availability.enabled") && self.span("high_availability.lock_ttl") < Duration::from_secs(2) {
            report.add(Problem::error("`lock_ttl` is too short to be renewed in time; write 2s or more"));
        }
    }

    pub fn list(&self, path: &str) -> &[String] {
        debug_assert!(SETTINGS.iter().any(|setting| setting.path() == path), "{path} is not a setting");
        self.0.values.get(path).map_or(&[], Vec::as_slice)
    }

    pub fn text(&self, path: &str) -> Option<&str> {
        self.list(path).last().map(String::as_str)
    }

    pub fn flag(&self, path: &str) -> bool {
        self.text(path) == Some("true")
    }

    pub fn number(&self, path: &str) -> usize {
        self.text(path).and_then(|text| text.parse().ok()).unwrap_or(0)
    }

    pub fn span(&self, path: &str) -> Duration {
        self.text(path).and_then(|text| duration::parse(text).ok()).unwrap_or_default()
    }

    pub fn workers(&self, kind: &str) -> usize {
        let pairs =
            self.list("policy_eval.workers").iter().flat_map(|text| text.split(',')).filter_map(table::count_pair);
        pairs.rev().find(|(name, _)| *name == kind).map_or(10, |(_, count)| count as usize)
    }

    pub fn has_source(&self, name: &str) -> bool {
        self.0.sources.get(name).copied().unwrap_or(true)
    }

    pub fn policy_dir(&self) -> Option<PathBuf> {
        self.text("policy.dir").filter(|_| self.has_source("file")).map(Into::into)
    }

    pub fn plugin_dir(&self) -> PathBuf {
        self.text("plugin_dir").unwrap_or_default().into()
    }

    pub fn plugins(&self) -> &BTreeMap<PluginId, Declared> {
        &self.0.plugins
    }

    pub fn driver(&self, kind: Kind, label: &str) -> Option<&str> {
        self.0.plugins.get(&(kind, label.into())).map(|plugin| plugin.driver.as_str())
    }

    /// Sorted, with no repeats. Empty means Nomad's default.
    pub fn namespaces(&self) -> Vec<&str> {
        let mut names: Vec<&str> =
            self.list("nomad.namespace").iter().map(|name| name.trim()).filter(|name| !name.is_empty()).collect();
        names.sort_unstable();
        names.dedup();
        if names.contains(&"*") { vec!["*"] } else { names }
    }

    /// The `nomad` block as the `nomad_*` keys that plugins inherit.
    pub fn nomad_keys(&self) -> Keys {
        let value = |key: &str| match (key, self.namespaces().as_slice()) {
            ("namespace", []) => None,
            ("namespace", [one]) => Some(one.to_string()),
            ("namespace", _) => Some("*".into()),
            _ => self.text(&format!("nomad.{key}")).map(String::from),
        };
        let keys = SETTINGS.iter().filter(|setting| setting.block == "nomad");
        keys.filter_map(|setting| Some((format!("nomad_{}", setting.key.replace('_', "-")), value(setting.key)?)))
            .collect()
    }

    pub fn nomad_client(&self) -> tidewright_sdk::Result<tidewright_nomad::Client> {
        tidewright_nomad::Client::new(&tidewright_sdk::Config(self.nomad_keys()))
    }

    /// How to start and configure a plugin.
    pub fn launch(&self, (kind, label): &PluginId, plugin: &Declared) -> Launch {
        let own = tidewright_sdk::Config(plugin.config.clone());
        let inherits = own.flag("nomad_config_inherit").is_ok_and(|inherit| inherit.unwrap_or(true));
        let mut config = plugin.config.clone();
        config.extend(self.nomad_keys().into_iter().filter(|(key, _)| inherits && own.text(key).is_none()));
        Launch {
            kind: *kind,
            label: label.clone(),
            driver: plugin.driver.clone(),
            args: plugin.args.clone(),
            config,
            sha256: plugin.sha256.clone(),
            start_timeout: plugin.start_timeout.unwrap_or(Launch::START_TIMEOUT),
            plugin_dir: self.plugin_dir(),
            declared: plugin.place.is_some(),
        }
    }

    pub fn launches(&self) -> impl Iterator<Item = Launch> {
        self.plugins().iter().map(|(id, plugin)| self.launch(id, plugin))
    }

    pub fn log_options(&self) -> log::Options {
        let level = match self.text("log_level").unwrap_or_default().trim().to_lowercase().as_str() {
            "off" => None,
            word => Some(word.parse().unwrap_or(tracing::Level::INFO)),
        };
        log::Options {
            json: self.flag("log_json"),
            level,
            location: self.flag("log_include_location"),
            module: "agent",
        }
    }

    /// The settings that differ in `new` and that a reload cannot apply.
    pub fn needing_restart(&self, new: &Self) -> Vec<String> {
        let fixed = |path: &String| {
            [
                "log_",
                "data_dir",
                "dry_run",
                "http.bind_",
                "policy_eval.",
                "telemetry.",
                "high_availability.",
                "history.",
            ]
            .iter()
            .any(|start| path.starts_with(start))
        };
        SETTINGS
            .iter()
            .map(|setting| setting.path())
            .filter(|path| fixed(path) && self.list(path) != new.list(path))
            .collect()
    }
}
