//! Traps: policies that are valid, and will not do what their author meant.

use std::collections::HashMap;

use tidewright_decision::{Check, Keys, Window};
use tidewright_sdk::{Config, Description, Feed, Key, Secrets};

use super::Spec;
use crate::{
    plugin::{PluginKind, Profile},
    syntax::{Body, Dialect, Severity, suggest},
};

/// Keys that the agent itself reads or adds.
const AGENTS_KEYS: [&str; 5] = ["dry-run", "nomad_config_inherit", "Namespace", "Job", "Group"];

pub(super) fn captures(check: &Body) {
    let written = check.place_of("query");
    let is_capture = |(at, _): (usize, &str)| {
        !written.text()[..at].ends_with('$') && written.text()[at + 2..].starts_with(|c: char| c.is_ascii_digit())
    };
    if written.source.dialect != Dialect::Job && written.text().match_indices("${").any(is_capture) {
        check.warn("query", "HCL turns ${1} into 1 before the query is sent; write $${1} or $1");
    }
}

/// What the check will give its strategy, for that to review.
pub(super) fn feed(check: &Check, source: &Profile) -> Feed {
    let mut feed = Feed::default();
    if let Window::Last(length) = check.window {
        feed.window = length;
    }
    let is_one_point =
        check.aggregate.is_some() || check.window == Window::Instant || source.says(|apm| apm.single_point);
    feed.points =
        if is_one_point { Some(1) } else { source.traits.gives_a_point_a_second.then(|| feed.window.as_secs() + 1) };
    feed.lowest_value = source.traits.is_never_negative.then_some(0.0);
    let is_percentage = source.traits.takes_short_queries && check.query.starts_with("node_percentage-allocated");
    feed.highest_value = is_percentage.then_some(100.0);
    feed.is_a_total = source.traits.gives_totals || looks_like_a_total(&check.query);
    feed
}

/// A count of `nomad-apm`'s, or in any language a sum that nothing divides.
fn looks_like_a_total(query: &str) -> bool {
    let starts_with = |starts: &[&str]| starts.iter().any(|start| query.trim_start().starts_with(start));
    let is_a_count =
        starts_with(&["node_serving_nodes/", "node_required_nodes/", "node_blocked_allocations/", "taskgroup_sum_"]);
    is_a_count || (starts_with(&["sum(", "sum by", "sum:"]) && !query.contains('/'))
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

pub struct Finding {
    /// Empty if it is about the whole block.
    pub key: String,
    pub severity: Severity,
    pub message: String,
}

/// Holds keys against what the plugin says that it reads.
pub fn keys(kind: PluginKind, description: &Description, site: Site, keys: &Keys) -> Vec<Finding> {
    let fits = |key: &&Key| if site == Site::Policy { key.in_policy } else { key.in_plugin };
    let config = Config(keys.clone());
    let name = &description.name;
    let mut found = Vec::new();
    for written in keys.keys().filter(|key| !AGENTS_KEYS.contains(&key.as_str())) {
        let finding = match description.keys.iter().find(|key| key.matches(written)) {
            Some(key) if fits(&key) => key
                .check(written, &config)
                .err()
                .map(|error| (Severity::Error, Secrets::of(keys).hide(&error.to_string()))),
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
        found.extend(finding.map(|(severity, message)| Finding { key: written.clone(), severity, message }));
    }
    let missing = description.keys.iter().filter(fits).filter(|key| key.required && config.text(&key.name).is_none());
    let messages = missing.map(|key| format!("{name} needs `{}`; add it", key.name));
    found.extend(messages.map(|message| Finding { key: String::new(), severity: Severity::Error, message }));
    found
}
