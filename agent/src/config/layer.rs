//! One source of settings (the environment, a file or the flags), and how a later one overrides an earlier.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use strum::VariantArray;
use tidewright_sdk::Keys;

use super::table::{BLOCKS, SETTINGS, Setting, Type};
use crate::{
    plugin::{PluginId, PluginKind},
    syntax::{Body, Place, Problem, Report, Source},
};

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

#[derive(Clone, Default)]
pub struct Layer {
    /// By [`Setting::path`].
    pub(super) values: BTreeMap<String, Vec<String>>,
    /// Whether the `file` and `nomad` policy sources are on.
    pub sources: BTreeMap<String, bool>,
    pub(super) plugins: BTreeMap<PluginId, Declared>,
}

impl Layer {
    /// Returns the fix for a value that cannot be read.
    pub fn set(&mut self, setting: &Setting, texts: &[String]) -> Result<(), String> {
        let mut values = Vec::new();
        for text in texts {
            values.extend(setting.normalize(text)?);
        }
        if !values.is_empty() {
            self.values.insert(setting.path(), values);
        }
        Ok(())
    }

    pub(super) fn from_env(env: impl Fn(&str) -> Option<String>, report: &Report) -> Self {
        let mut layer = Self::default();
        for setting in SETTINGS.iter().filter(|setting| !setting.env.is_empty()) {
            if let Err(fix) = layer.set(setting, env(setting.env).as_slice()) {
                report.add(Problem::error(format!("{} cannot be read; {fix}", setting.env)));
            }
        }
        layer
    }

    pub(super) fn from_file(source: &Arc<Source>, report: &Report) -> Self {
        let mut layer = Self::default();
        let Some(node) = report.take(source.parse()) else { return layer };
        let top = Body::root(source, &node, report);
        layer.read_block("", &top);
        for name in BLOCKS {
            let Some(block) = top.block(name) else { continue };
            layer.read_block(name, &block);
            Self::warn_of_zeros(name, &block);
            if name == "policy" {
                layer.read_sources(&block);
            }
            block.finish(belongs_elsewhere);
        }
        for &kind in PluginKind::VARIANTS {
            for (label, block) in top.labelled(kind.into()) {
                layer.plugins.insert(PluginId { kind, label }, read_plugin(&block));
            }
        }
        top.finish(belongs_elsewhere);
        layer
    }

    fn read_block(&mut self, name: &str, block: &Body) {
        for setting in SETTINGS.iter().filter(|setting| setting.block == name) {
            let pairs = |object: Body| {
                object.free_keys().into_iter().map(|(name, count, _)| format!("{name}:{count}")).collect()
            };
            let texts = match setting.kind {
                Type::List => block.list(setting.key),
                Type::Counts => block.object(setting.key).map(pairs),
                _ => block.text(setting.key).map(|text| vec![text]),
            };
            if let Some(texts) = texts
                && let Err(fix) = self.set(setting, &texts)
            {
                block.error(setting.key, format!("`{}` is {:?}; {fix}", setting.key, texts.join(",")));
            }
        }
    }

    /// A zero overrides nothing, which surprises whoever means "none".
    fn warn_of_zeros(name: &str, block: &Body) {
        let spans = SETTINGS.iter().filter(|setting| setting.block == name && setting.kind == Type::Span);
        for setting in spans.filter(|setting| !setting.default.is_empty()) {
            block.warn_if_zero(setting.key, setting.default);
        }
    }

    fn read_sources(&mut self, policy: &Body) {
        for (label, source) in policy.labelled("source") {
            if !matches!(label.as_str(), "file" | "nomad") {
                source.error("", format!("there is no policy source {label:?}; write \"file\" or \"nomad\""));
            }
            self.sources.extend(source.flag("enabled").map(|enabled| (label, enabled)));
            source.finish(|_| None);
        }
    }

    pub(super) fn overlay(&mut self, later: Self) {
        for (path, values) in later.values {
            let kept = self.values.entry(path.clone()).or_default();
            // `workers` merges entry by entry.
            if path != "policy_eval.workers" {
                kept.clear();
            }
            kept.extend(values);
        }
        self.sources.extend(later.sources);
        for (id, mut plugin) in later.plugins {
            if let Some(earlier) = self.plugins.remove(&id) {
                if plugin.args.is_empty() {
                    plugin.args = earlier.args;
                }
                if plugin.config.is_empty() {
                    plugin.config = earlier.config;
                    plugin.places = earlier.places;
                }
                plugin.sha256 = plugin.sha256.or(earlier.sha256);
                plugin.start_timeout = plugin.start_timeout.or(earlier.start_timeout);
            }
            self.plugins.insert(id, plugin);
        }
    }
}

fn read_plugin(block: &Body) -> Declared {
    block.require("driver", "the name of the plugin's executable, such as driver = \"prometheus\"");
    let digest = |text: &str| {
        let is_digest = text.len() == 64 && text.bytes().all(|digit| digit.is_ascii_hexdigit());
        is_digest.then(|| text.to_lowercase()).ok_or("write the 64 hex digits that sha256sum prints".into())
    };
    let name =
        |text: &str| if text.is_empty() { Err("name the plugin's executable".into()) } else { Ok(text.to_string()) };
    let keys = block.object("config").map(|config| config.free_keys()).unwrap_or_default();
    let plugin = Declared {
        driver: block.parsed("driver", name).unwrap_or_default(),
        args: block.list("args").unwrap_or_default(),
        sha256: block.parsed("sha256", digest),
        start_timeout: block.duration("start_timeout"),
        config: keys.iter().map(|(key, value, _)| (key.clone(), value.clone())).collect(),
        place: Some(block.place()),
        places: keys.into_iter().map(|(key, _, place)| (key, place)).collect(),
    };
    block.finish(|key| {
        crate::syntax::suggest(key, ["driver", "args", "config"])
            .is_none()
            .then(|| "a plugin's own keys go inside config = { ... }".into())
    });
    plugin
}

fn belongs_elsewhere(key: &str) -> Option<String> {
    match key {
        "scan_interval" => Some("it was dropped; write policy { default_evaluation_interval = \"10s\" }".into()),
        "scaling" => Some("this looks like a policy file; put it in the policy directory, not in the config".into()),
        _ => SETTINGS.iter().find(|setting| setting.key == key).map(|setting| match setting.block {
            "" => "it belongs at the top level".into(),
            block => format!("it belongs in the `{block}` block"),
        }),
    }
}
