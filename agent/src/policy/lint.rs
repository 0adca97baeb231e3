//! Traps: policies that are valid, and will not do what their author meant.

use std::collections::HashMap;

use tidewright_decision::{Check, Keys, Window};
use tidewright_sdk::{Config, Description, Key};

use super::Spec;
use crate::{
    host::Kind,
    syntax::{Body, Severity, suggest},
};

/// Keys that the agent itself reads or adds.
const AGENTS_KEYS: [&str; 5] = ["dry-run", "nomad_config_inherit", "Namespace", "Job", "Group"];

pub(super) fn check(check: &Check, (source, strategy): (&str, &str), body: &Body, strategy_body: &Body) {
    let written = body.place_of("query");
    let is_capture = |(at, _): (usize, &str)| {
        !written.text()[..at].ends_with('$') && written.text()[at + 2..].starts_with(|c: char| c.is_ascii_digit())
    };
    if written.source.dialect != crate::syntax::Dialect::Job && written.text().match_indices("${").any(is_capture) {
        body.warn("query", "HCL turns ${1} into 1 before the query is sent; write $${1} or $1");
    }
    if strategy.starts_with("app-sizing") {
        strategy_body.error("", "Tidewright has no application sizing; remove this check");
    }
    if strategy == "forecast" && !matches!(check.window, Window::Last(length) if length.as_secs() > 48 * 3600) {
        body.warn(
            "query_window",
            "a forecast learns from the query window, and needs over two days; set query_window = \"360h\"",
        );
    }
    if strategy != "threshold" {
        return;
    }
    let keys = Config(check.strategy.keys.clone());
    let trigger = keys.count("within_bounds_trigger").ok().flatten().unwrap_or(5);
    let points = match check.window {
        _ if check.aggregate.is_some() || source == "nomad-apm" => Some(1),
        Window::Instant => Some(1),
        Window::Last(length) => (source == "prometheus").then(|| length.as_secs() + 1),
    };
    if let Some(points) = points.filter(|points| u64::from(trigger) > *points) {
        let message = format!(
            "this rule can never fire: it needs {trigger} points within bounds, and the check gives {points}; set within_bounds_trigger = {points}"
        );
        strategy_body.warn("within_bounds_trigger", message);
    }
    let bound = |key| keys.float(key).ok().flatten();
    let (lower, upper) =
        (bound("lower_bound").unwrap_or(f64::NEG_INFINITY), bound("upper_bound").unwrap_or(f64::INFINITY));
    let is_percentage = source == "nomad-apm" && check.query.starts_with("node_percentage-allocated");
    let never_negative = source == "nomad-apm";
    let covers_the_bottom = lower == f64::NEG_INFINITY || (never_negative && lower <= 0.0);
    if trigger == 0 || (covers_the_bottom && (upper == f64::INFINITY || (is_percentage && upper > 100.0))) {
        strategy_body.warn("", "this rule always matches, so it scales at every evaluation; narrow its bounds, and keep within_bounds_trigger above 0");
    } else if lower >= upper {
        strategy_body.warn("lower_bound", "this rule can never fire; lower_bound must be below upper_bound");
    }
}

/// Each policy whose limits differ from those of an earlier policy of its target, with what follows from that.
pub fn differing_limits<'a>(specs: impl Iterator<Item = &'a Spec>) -> Vec<(&'a Spec, String)> {
    let mut first: HashMap<&str, &Spec> = HashMap::new();
    let differs = |spec: &'a Spec| {
        let other = &first.entry(&spec.target).or_insert(spec).policy;
        let both = other.bounds.widen(spec.policy.bounds);
        let message = format!(
            "{} and {} scale {} with different limits, so only min {} and max {} are enforced; give them the same limits",
            other.name,
            spec.policy.name,
            spec.target,
            both.min(),
            both.max()
        );
        (other.bounds != spec.policy.bounds).then_some((spec, message))
    };
    specs.filter_map(differs).collect()
}

/// Where a plugin's keys were written.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Site {
    PluginBlock,
    Policy,
}

/// Holds keys against what the plugin says that it reads. Each finding names its key; a missing key's is empty.
pub fn keys(kind: Kind, description: &Description, site: Site, keys: &Keys) -> Vec<(String, Severity, String)> {
    let fits = |key: &&Key| if site == Site::Policy { key.in_policy } else { key.in_plugin };
    let (config, name) = (Config(keys.clone()), &description.name);
    let mut found = Vec::new();
    for written in keys.keys().filter(|key| !AGENTS_KEYS.contains(&key.as_str())) {
        let finding = match description.keys.iter().find(|key| key.matches(written)) {
            Some(key) if fits(&key) => {
                key.check(written, &config).err().map(|error| (Severity::Error, error.to_string()))
            }
            Some(_) if site == Site::Policy => Some((
                Severity::Warning,
                format!("`{written}` has no effect here; move it to the `config` of the agent's `{kind}` block"),
            )),
            Some(_) => Some((
                Severity::Warning,
                format!("`{written}` has no effect here; move it to the policy's `{kind}` block"),
            )),
            // Every plugin is given these, whether it reads them or not.
            None if site == Site::PluginBlock
                && written.starts_with("nomad_")
                && !description.keys.iter().any(|key| key.name.starts_with("nomad_")) =>
            {
                None
            }
            None => {
                let fix = suggest(written, description.keys.iter().map(|key| key.name.as_str()))
                    .map_or("remove it".into(), |key| format!("did you mean `{key}`?"));
                Some((Severity::Warning, format!("{name} does not read `{written}`; {fix}")))
            }
        };
        found.extend(finding.map(|(severity, message)| (written.clone(), severity, message)));
    }
    let missing = description.keys.iter().filter(fits).filter(|key| key.required && config.text(&key.name).is_none());
    found.extend(missing.map(|key| (String::new(), Severity::Error, format!("{name} needs `{}`; add it", key.name))));
    found
}
