//! Puts a target's retirements and replacements on record, in its policy's next decision.

use std::collections::BTreeMap;

use jiff::Timestamp;
use tidewright_decision::{Decision, Policy, Reason};
use tidewright_sdk::target::{Cause, News};

use crate::telemetry::Telemetry;

/// Retirements that began by `reported_until` are left out, and it is moved past the rest.
pub fn report(
    news: News,
    reported_until: &mut Timestamp,
    decision: &mut Decision,
    policy: &Policy,
    telemetry: &Telemetry,
) {
    let since = *reported_until;
    let mut by_cause: BTreeMap<Cause, Vec<String>> = BTreeMap::new();
    for began in news.began.into_iter().filter(|began| began.at > since) {
        *reported_until = began.at.max(*reported_until);
        by_cause.entry(began.cause).or_default().push(began.instance);
    }
    for (cause, instances) in by_cause {
        let cause = cause.to_string();
        let labels = [("policy", policy.name.as_str()), ("policy_id", &policy.id), ("cause", &cause)];
        instances.iter().for_each(|_| telemetry.count("tidewright.retirements_total", &labels));
        decision.reasons.add(Reason::Retiring { cause, instances });
    }
    news.progress.into_iter().for_each(|progress| decision.reasons.add(Reason::Replacing { progress }));
}
