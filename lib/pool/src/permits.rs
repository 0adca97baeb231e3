//! The permits that a group's policies hold, and the one set of settings that background work runs with.

use std::{collections::BTreeMap, time::Instant};

use crate::Settings;

pub struct Grant {
    pub until: Instant,
    pub settings: Settings,
    /// The policy is paused or off schedule: its retirements are finished, and nothing is started.
    pub finish_only: bool,
}

/// By policy.
#[derive(Default)]
pub struct Permits(BTreeMap<String, Grant>);

impl Permits {
    pub fn put(&mut self, policy: &str, grant: Grant, now: Instant) {
        self.0.retain(|_, grant| now < grant.until);
        self.0.insert(policy.into(), grant);
    }

    /// The policy's permit, while it lasts.
    pub fn of(&self, policy: &str, now: Instant) -> Option<&Grant> {
        self.0.get(policy).filter(|grant| now < grant.until)
    }

    /// None without a permit. A retirement does not say whose it is, so every policy's guards apply to it.
    pub fn settings(&self, now: Instant) -> Option<Settings> {
        let live = || self.0.values().filter(|grant| now < grant.until);
        let replaces = |grant: &Grant| grant.settings.replace_never_joined && !grant.finish_only;
        let first = live().max_by_key(|grant| (replaces(grant), grant.settings.join_timeout))?;
        Some(Settings {
            replace_never_joined: replaces(first),
            may_start: live().any(|grant| !grant.finish_only),
            respect_protection: live().any(|grant| grant.settings.respect_protection),
            disk_copy_timeout: live().map(|grant| grant.settings.disk_copy_timeout).max()?,
            trust_token: live().all(|grant| grant.settings.trust_token),
            ..first.settings.clone()
        })
    }
}

#[test]
fn every_policys_guards_apply_and_only_one_that_may_act_replaces() {
    let mut permits = Permits::default();
    let start = Instant::now();
    let at = |second| start + std::time::Duration::from_secs(second);
    let mut put = |policy, until, finish_only, key| {
        let settings = Settings::new("g", &<_>::default(), &[("node_class", "c"), key].into()).unwrap();
        permits.put(policy, Grant { until: at(until), settings, finish_only }, start);
    };
    put("careful", 10, true, ("scale_in_protection", "true"));
    put("eager", 20, false, ("node_join_timeout_action", "terminate"));
    put("paused", 30, true, ("node_join_timeout_action", "terminate"));
    put("trusting", 40, false, ("token_sees_all_namespaces", "true"));
    let guards = |second| {
        permits.settings(at(second)).map(|all| [all.respect_protection, all.replace_never_joined, all.trust_token])
    };
    let yes = true;
    let no = false;
    assert_eq!(
        [0, 10, 20, 30, 40].map(guards),
        [Some([yes, yes, no]), Some([no, yes, no]), Some([no, no, no]), Some([no, no, yes]), None]
    );
}
