//! What runs beside a policy's evaluations: its permit, its watches, and a look at its keys.

use std::{
    collections::BTreeSet,
    sync::{Arc, Weak},
    time::Duration,
};

use futures_util::StreamExt;
use jiff::Timestamp;
use tidewright_decision::duration::between;
use tidewright_sdk::Result;
use tokio::time::{Instant, sleep};

use super::{Control, Runner};
use crate::{
    host::{Kind, Process},
    policy::{Spec, lint},
    shared::{Locked, Task, task},
};

const RENEWAL: Duration = Duration::from_secs(2);

pub fn start(control: &Arc<Control>, runner: &Arc<Runner>, spec: &Arc<Spec>) -> Task {
    let (control, runner, spec) = (control.clone(), runner.clone(), spec.clone());
    // A finished task keeps its allocation for as long as its handle lives.
    task(Box::pin(async move {
        let queries: BTreeSet<_> = spec
            .policy
            .checks
            .iter()
            .filter(|check| !check.query.is_empty())
            .map(|check| (&check.source, &check.query))
            .collect();
        let mut watches = Vec::new();
        for (source, query) in queries {
            watches.push(watch(&control, &runner, source, query));
        }
        tokio::join!(
            renew_permit(&control, &spec),
            futures_util::future::join_all(watches),
            warn_of_keys(&control, &spec)
        );
    }))
}

/// Also while the policy is paused or off schedule, so that retirements under way are finished.
async fn renew_permit(control: &Control, spec: &Spec) {
    if spec.policy.dry_run {
        return;
    }
    loop {
        let mut wait = RENEWAL;
        if let Ok(target) = control.services.host.process(Kind::Target, &spec.policy.target.label).await
            && let Some(until) = control.permit()
        {
            let (policy, now) = (&spec.policy, Timestamp::now());
            let is_held =
                !policy.is_on_schedule(now) || control.pauses().iter().any(|pause| pause.holds(&policy.name, now));
            if target.permit(policy, until, is_held).await == Ok(false) {
                return;
            }
            wait = (between(Timestamp::now(), until) / 3).clamp(Duration::from_millis(100), RENEWAL);
        }
        sleep(wait).await;
    }
}

/// Ends the permit of a policy that has stopped, unless it goes on in a new version.
pub async fn revoke_unless_continued(control: &Control, runner: &Runner, spec: &Spec) {
    let is_held =
        runner.target.locked().policies.iter().any(|next| next.policy.id == spec.policy.id && !next.policy.dry_run);
    if !is_held
        && !spec.policy.dry_run
        && let Ok(target) = control.services.host.process(Kind::Target, &spec.policy.target.label).await
    {
        // If this fails, the permit runs out by itself.
        let _ = target.permit(&spec.policy, Timestamp::UNIX_EPOCH, true).await;
    }
}

async fn watch(control: &Control, runner: &Runner, source: &str, query: &str) {
    let mut watched: Option<Weak<Process>> = None;
    let mut follow = async || -> Result<bool> {
        let (apm, opened) = (control.services.host.process(Kind::Apm, source).await?, Instant::now());
        let Some(mut wakes) = apm.watch(query).await? else { return Ok(false) };
        // A new process cannot say what changed while there was none, and has not been told the target's reach.
        if watched.replace(Arc::downgrade(&apm)).is_some_and(|before| before.as_ptr() != Arc::as_ptr(&apm)) {
            runner.wake();
        }
        drop(apm);
        let mut woke = false;
        while let Some(wake) = wakes.next().await {
            wake?;
            runner.wake();
            woke = true;
        }
        // A stream that ends at once is for a query that is never worth reading early.
        Ok(woke || opened.elapsed() > Duration::from_secs(5))
    };
    while follow().await != Ok(false) {
        sleep(Duration::from_secs(1)).await;
    }
}

async fn warn_of_keys(control: &Control, spec: &Spec) {
    let mut uses = vec![(Kind::Target, &spec.policy.target)];
    uses.extend(spec.policy.checks.iter().map(|check| (Kind::Strategy, &check.strategy)));
    for (kind, used) in uses {
        if let Ok(process) = control.services.host.process(kind, &used.label).await
            && let Some(description) = &process.description
        {
            for (_, _, message) in lint::keys(kind, description, lint::Site::Policy, &used.keys) {
                tracing::warn!("{}: {message}", spec.policy.name);
            }
        }
    }
}
