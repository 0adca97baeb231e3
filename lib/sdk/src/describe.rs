//! What a plugin says about itself.

use tidewright_proto::ext;
pub use tidewright_proto::ext::{Traits, key::Type as KeyType};

use crate::{Config, Result};

/// A key that a plugin reads.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Key {
    /// A final `*` stands for any ending.
    pub name: String,
    pub kind: KeyType,
    pub default: String,
    pub in_plugin: bool,
    pub in_policy: bool,
    pub required: bool,
    pub choices: Vec<String>,
}

impl Key {
    /// A key of a policy's `strategy` or `target` block.
    pub fn policy(name: &str, kind: KeyType) -> Self {
        Self {
            name: name.into(),
            kind,
            default: String::new(),
            in_plugin: false,
            in_policy: true,
            required: false,
            choices: vec![],
        }
    }

    /// A key of the `config` in the plugin's own block.
    pub fn plugin(name: &str, kind: KeyType) -> Self {
        Self { in_plugin: true, in_policy: false, ..Self::policy(name, kind) }
    }

    /// A key that works in both places.
    pub fn either(name: &str, kind: KeyType) -> Self {
        Self { in_plugin: true, ..Self::policy(name, kind) }
    }

    pub fn required(self) -> Self {
        Self { required: true, ..self }
    }

    pub fn default(self, default: &str) -> Self {
        Self { default: default.into(), ..self }
    }

    /// The same table that [`Config::choice`] takes.
    pub fn one_of<T>(self, choices: &[(&str, T)]) -> Self {
        let choices: Vec<String> = choices.iter().map(|(word, _)| word.to_string()).collect();
        Self { default: choices.first().cloned().unwrap_or_default(), choices, ..self }
    }

    pub fn matches(&self, name: &str) -> bool {
        self.name.strip_suffix('*').map_or(self.name == name, |prefix| name.starts_with(prefix))
    }

    /// Whether the value of `name` in `config` is one that this key takes.
    pub fn check(&self, name: &str, config: &Config) -> Result<()> {
        match self.kind {
            KeyType::Text if self.choices.is_empty() => Ok(()),
            KeyType::Text => {
                config.choice(name, &self.choices.iter().map(|word| (word.as_str(), ())).collect::<Vec<_>>())
            }
            KeyType::Int => config.int(name).map(drop),
            KeyType::Float => config.float(name).map(drop),
            KeyType::Bool => config.flag(name).map(drop),
            KeyType::Duration => config.duration(name).map(drop),
        }
    }
}

/// `proto/tidewright/plugin.proto` says what each trait promises.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Description {
    /// The `driver` that users write.
    pub name: String,
    pub version: String,
    pub keys: Vec<Key>,
    pub stateless: bool,
    pub single_point: bool,
    pub ranges_compose: bool,
    pub wants_serving_history: bool,
}

impl Description {
    pub fn new(name: &str, version: &str) -> Self {
        Self { name: name.into(), version: version.into(), ..Self::default() }
    }

    pub fn with_keys(mut self, keys: impl IntoIterator<Item = Key>) -> Self {
        self.keys.extend(keys);
        self
    }

    pub(crate) fn into_wire(self, traits: Option<Traits>) -> ext::Description {
        let Self { version, keys, stateless, single_point, ranges_compose, wants_serving_history, .. } = self;
        let key = |Key { name, kind, default, in_plugin, in_policy, required, choices }| ext::Key {
            name,
            r#type: i32::from(kind),
            default,
            in_plugin,
            in_policy,
            required,
            choices,
        };
        ext::Description {
            version,
            keys: keys.into_iter().map(key).collect(),
            stateless,
            single_point,
            ranges_compose,
            wants_serving_history,
            traits,
        }
    }

    /// For hosts.
    pub fn from_wire(name: &str, wire: ext::Description) -> Self {
        let ext::Description { version, keys, stateless, single_point, ranges_compose, wants_serving_history, .. } =
            wire;
        let key = |key: ext::Key| {
            let kind = key.r#type();
            let ext::Key { name, default, in_plugin, in_policy, required, choices, .. } = key;
            Key { name, kind, default, in_plugin, in_policy, required, choices }
        };
        Self {
            name: name.into(),
            version,
            keys: keys.into_iter().map(key).collect(),
            stateless,
            single_point,
            ranges_compose,
            wants_serving_history,
        }
    }
}
