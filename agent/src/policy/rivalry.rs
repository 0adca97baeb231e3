//! Policies whose cloud groups get in each other's way.

use tidewright_sdk::GroupKeys;

use super::{Spec, identity::POOL_KEYS};
use crate::plugin::{PluginKind, Profiles};

/// The queries that make a policy buy nodes for blocked work.
const FOR_BLOCKED_WORK: [&str; 3] = ["node_required_nodes/", "node_percentage-demanded_", "node_blocked_allocations/"];

struct Pooled<'a> {
    spec: &'a Spec,
    keys: GroupKeys,
    /// Those that can be known without the cloud.
    groups: Vec<String>,
}

/// Each policy that is at odds with an earlier one, and how.
pub fn rivalries<'a>(specs: impl Iterator<Item = &'a Spec>, profiles: &Profiles) -> Vec<(&'a Spec, String)> {
    let pooled: Vec<Pooled> =
        specs.filter(|spec| !spec.policy.dry_run).filter_map(|spec| Pooled::of(spec, profiles)).collect();
    let with_an_earlier = |(index, later): (usize, &Pooled<'a>)| {
        Some((later.spec, pooled[..index].iter().find_map(|earlier| later.rivalry_with(earlier))?))
    };
    pooled.iter().enumerate().filter_map(with_an_earlier).collect()
}

impl<'a> Pooled<'a> {
    fn of(spec: &'a Spec, profiles: &Profiles) -> Option<Self> {
        let target = &spec.policy.target;
        let keys = GroupKeys::from(profiles.of(PluginKind::Target, &target.label).traits.group_keys.clone()?);
        let listed = target.keys.get(&keys.names).map(|list| GroupKeys::split(list)).unwrap_or_default();
        Some(Self { spec, groups: target.keys.get(&keys.one).cloned().into_iter().chain(listed).collect(), keys })
    }

    fn buys_for_blocked_work(&self) -> bool {
        self.spec.policy.checks.iter().any(|check| FOR_BLOCKED_WORK.iter().any(|query| check.query.starts_with(query)))
    }

    fn rivalry_with(&self, earlier: &Self) -> Option<String> {
        let [ours, theirs] = [self, earlier].map(|pooled| &pooled.spec.policy);
        if ours.target.label != theirs.target.label || self.spec.target == earlier.spec.target {
            return None;
        }
        let both = format!("{} and {}", theirs.name, ours.name);
        if let Some(group) = self.groups.iter().find(|group| earlier.groups.contains(group)) {
            return Some(format!(
                "{both} both scale the group {group}, so both count its nodes; keep it in one policy"
            ));
        }
        let is_one_pool = POOL_KEYS.iter().all(|key| ours.target.keys.get(*key) == theirs.target.keys.get(*key));
        let both_buy = is_one_pool && self.buys_for_blocked_work() && earlier.buys_for_blocked_work();
        let groups = [&earlier.groups[..], &self.groups].concat().join(",");
        (both_buy && !self.keys.names.is_empty()).then(|| {
            format!(
                "{both} each buy nodes for the same blocked work; make them one policy, with {} = {groups:?}",
                self.keys.names
            )
        })
    }
}
