//! Keeps the catalog in step with the policy directory and with Nomad's jobs.

use std::{sync::Arc, time::Duration};

use tokio::time::sleep;

use super::Agent;
use crate::{
    policy::{files, jobs::Follower},
    shared::Locked,
    syntax::Problem,
};

impl Agent {
    fn report(&self, source: &str, problems: &[Problem]) {
        problems.iter().for_each(Problem::log);
        problems
            .iter()
            .filter(|problem| problem.is_error())
            .for_each(|_| self.services.telemetry.count("policy.source.error_count", &[("policy_source", source)]));
    }

    pub(super) fn read_files(&self) {
        let problems = self.catalog.locked().read_files(&self.config());
        self.report("file", &problems);
    }

    pub(super) fn read_jobs(&self, again: bool) {
        let problems = self.catalog.locked().read_jobs(&self.jobs.locked(), &self.config(), again);
        self.report("nomad", &problems);
    }

    /// Polling works on every file system. A change is read once it has stood still for a poll, so never half-written.
    pub(super) async fn follow_files(self: Arc<Self>) {
        let look = || self.config().policy_dir().map(|dir| files::fingerprint(&dir));
        // Nothing counts as read yet, in case a file changed since the start.
        let (mut read, mut seen) = (None, look());
        loop {
            sleep(Duration::from_secs(1)).await;
            let is_still = std::mem::replace(&mut seen, look()) == seen;
            if is_still && seen != read {
                read = seen.clone();
                self.read_files();
                self.apply(false);
            }
        }
    }

    pub(super) async fn follow_jobs(self: Arc<Self>) {
        let (mut follower, mut failures) = (Follower::default(), 0);
        loop {
            let (config, client) = (self.config(), self.client());
            let outcome = if config.has_source("nomad") {
                tokio::select! {
                    outcome = follower.advance(&client, &config) => outcome,
                    () = self.reconnect.notified() => continue,
                }
            } else {
                follower = Follower::default();
                Ok(())
            };
            let error = outcome.err().map(|error| format!("cannot read the policies of jobs: {error}"));
            match (std::mem::replace(&mut self.catalog.locked().jobs_error, error.clone()), &error) {
                (None, Some(error)) => tracing::error!("{error}; those already read keep running"),
                (Some(_), None) => tracing::info!("reading the policies of jobs again"),
                _ => {}
            }
            *self.jobs.locked() = follower.jobs.clone();
            self.read_jobs(false);
            self.apply(false);

            failures = if error.is_some() { failures + 1 } else { 0 };
            if error.is_some() {
                self.services.telemetry.count("policy.source.error_count", &[("policy_source", "nomad")]);
            } else if !config.has_source("nomad") {
                self.reconnect.notified().await;
            }
            // Each list is of every policy, so changes are gathered for a moment, longer in a large fleet.
            let gather = Duration::from_millis(200 + follower.jobs.len() as u64 / 5);
            sleep(gather.max(Duration::from_secs(failures.min(5)).mul_f64(0.5 + fastrand::f64()))).await;
        }
    }
}
