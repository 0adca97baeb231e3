//! Follows the policies in Nomad's jobs, for the loader.

use std::{sync::Arc, time::Duration};

use tokio::{sync::watch, time::sleep};

use super::loader::{JobNews, Loaded};
use crate::{control::Services, policy::jobs::Follower};

pub async fn follow_jobs(
    services: Arc<Services>,
    mut loaded: watch::Receiver<Arc<Loaded>>,
    news: watch::Sender<JobNews>,
) {
    let mut follower = Follower::default();
    let mut failures = 0;
    loop {
        let Loaded { config, client, .. } = Loaded::clone(&loaded.borrow());
        if !config.policy.reads_jobs {
            follower = Follower::default();
            news.send_replace(JobNews::default());
            if loaded.wait_for(|new| new.config.policy.reads_jobs).await.is_err() {
                return;
            }
            continue;
        }
        // A blocking query keeps its place at the server after it is dropped, so it is dropped only for a reason.
        let has_moved = |new: &Arc<Loaded>| new.config.nomad != config.nomad || !new.config.policy.reads_jobs;
        let outcome = tokio::select! {
            outcome = follower.advance(&client, &config) => outcome,
            true = async { loaded.wait_for(has_moved).await.is_ok() } => continue,
        };
        let error = outcome.err().map(|error| format!("cannot read the policies of jobs: {error}"));
        match &error {
            Some(error) if failures == 0 => tracing::error!("{error}; those already read keep running"),
            None if failures > 0 => tracing::info!("reading the policies of jobs again"),
            _ => {}
        }
        failures = if error.is_some() { failures + 1 } else { 0 };
        if error.is_some() {
            services.telemetry.count("policy.source.error_count", &[("policy_source", "nomad")]);
        }
        news.send_replace(JobNews { jobs: Arc::new(follower.jobs.clone()), error });
        // Each list is of every policy, so changes are gathered for a moment, longer in a large fleet.
        let gather = Duration::from_millis(200 + follower.jobs.len() as u64 / 5);
        sleep(gather.max(Duration::from_secs(failures.min(5)).mul_f64(0.5 + fastrand::f64()))).await;
    }
}
