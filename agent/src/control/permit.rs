//! Keeps a target's permit for background work alive, for as long as its policy runs and this agent may act.
//!
//! This is what stops the plugins of a dry run, a standby and a frozen leader: nobody renews their permits.

use std::time::Duration;

use jiff::Timestamp;
use tidewright_decision::{Policy, duration::between};
use tokio::time::sleep;

use super::{ledger::Serial, messages::Message, term::Term};
use crate::{host::PermitTerms, plugin::PluginKind};

const RENEWAL: Duration = Duration::from_secs(2);
const SHORTEST_RENEWAL: Duration = Duration::from_millis(100);

/// Also while the policy is paused or off schedule, so that retirements under way are finished. It returns if the target
/// has no use for permits.
pub async fn keep_renewing(term: &Term, serial: Serial, policy: &Policy) {
    let services = &term.services;
    if policy.dry_run {
        return;
    }
    loop {
        let mut wait = RENEWAL;
        if let Ok(target) = services.host.process(PluginKind::Target, &policy.target.label).await
            && let Some(terms) = term.control.ask(|reply| Message::PermitTerms { serial, reply }).await.flatten()
            && let Some(until) = term.authority.permit_until(services.now())
        {
            if target.permit(policy, until, terms).await == Ok(false) {
                return;
            }
            wait = (between(services.now(), until) / 3).clamp(SHORTEST_RENEWAL, RENEWAL);
        }
        sleep(wait).await;
    }
}

pub async fn revoke(term: &Term, policy: &Policy) {
    if let Ok(target) = term.services.host.process(PluginKind::Target, &policy.target.label).await {
        // If this fails, the permit runs out by itself.
        let _ = target.permit(policy, Timestamp::UNIX_EPOCH, PermitTerms { finish_only: true, intent: None }).await;
    }
}
