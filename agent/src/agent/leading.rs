//! When this agent acts: always, or with high availability, for as long as it holds the lease.

use std::{net::SocketAddr, path::PathBuf, sync::Arc, time::Duration};

use tokio::{
    sync::watch,
    time::{Instant, sleep, sleep_until, timeout},
};

use super::{Agent, Role};
use crate::{
    control::{Control, saved::Saved},
    lease::{Lapse, Lease},
    shared::Locked,
};

/// Changes are gathered for this long before they are saved.
const GATHER: Duration = Duration::from_millis(200);

impl Agent {
    /// Returns once the agent has stopped acting for good.
    pub(super) async fn lead(&self, address: SocketAddr) {
        if !self.takes_the_lease() {
            let control = self.take_charge(None, None);
            self.stopping.run_until_cancelled(self.keep_saving(&control)).await;
            return self.stand_down(&control).await;
        }
        // In a Nomad job, NOMAD_ADDR_http is the address that others can reach.
        let reachable = std::env::var("NOMAD_ADDR_http").unwrap_or(address.to_string());
        let mut lease = Lease::new(&self.first, format!("{} (http://{reachable})", crate::telemetry::hostname()));
        *self.role.locked() = Role::Standby(Err("the lease has not been read yet".into()));
        let mut own = None;
        while let Some((until, saved)) = self
            .stopping
            .run_until_cancelled(lease.acquire(own.take(), || self.client(), |news| self.stand_by(news)))
            .await
        {
            tracing::info!("this agent is the leader");
            let (extend, ends) = watch::channel(until);
            let control = self.take_charge(Some(ends), saved);
            let why = self.stopping.run_until_cancelled(self.keep_lease(&mut lease, &control, &extend)).await;
            self.stand_by(Err(why.clone().unwrap_or("this agent is stopping".into())));
            self.stand_down(&control).await;
            own = Some(control.save());
            // The plugins have ended, so the next leader need not wait.
            if why.is_none()
                && !matches!(
                    timeout(Duration::from_secs(3), lease.renew(&self.client(), false, &control.save())).await,
                    Ok(Ok(_))
                )
            {
                tracing::warn!("the lease could not be released, so a standby waits for it to run out");
            }
        }
    }

    /// A shadow must not take the lease from the agents that do the work.
    fn takes_the_lease(&self) -> bool {
        self.first.flag("high_availability.enabled") && !self.first.flag("dry_run")
    }

    fn take_charge(&self, lease: Option<watch::Receiver<Instant>>, saved: Option<Saved>) -> Arc<Control> {
        let saved = saved.or_else(|| self.data_dir().map(|dir| Saved::read(&dir))).unwrap_or_default();
        let control = Control::new(self.services.clone(), &self.first, lease, saved);
        *self.role.locked() = Role::Leader(control.clone());
        self.apply(false);
        control
    }

    /// Stopping the plugins ends their permits, and any plain target's `Scale`.
    async fn stand_down(&self, control: &Control) {
        control.end();
        self.services.host.stop().await;
        self.save(control).await;
    }

    fn stand_by(&self, news: Result<String, String>) {
        let before = std::mem::replace(&mut *self.role.locked(), Role::Standby(news.clone()));
        match news {
            _ if matches!(&before, Role::Standby(old) if *old == news) || self.stopping.is_cancelled() => {}
            Ok(leader) => tracing::info!("standing by; the leader is {leader}"),
            Err(trouble) => tracing::warn!("standing by: {trouble}"),
        }
    }

    /// Returns why the lease ended.
    async fn keep_lease(&self, lease: &mut Lease, control: &Control, extend: &watch::Sender<Instant>) -> String {
        let (mut wait, mut last_error) = (lease.renewal_period(), String::new());
        loop {
            let ends = *extend.borrow();
            let renewal = async {
                if timeout(wait, self.services.unsaved.notified()).await.is_ok() {
                    sleep(GATHER.min(wait)).await;
                }
                let (as_of, patience) = (Instant::now(), lease.renewal_period().max(Duration::from_secs(1)));
                let renewed = timeout(patience, lease.renew(&self.client(), true, &control.save())).await;
                if let Ok(Ok(_)) = renewed {
                    self.in_lease.send_replace(as_of);
                }
                renewed
            };
            let renewed = tokio::select! {
                biased;
                () = sleep_until(ends) => return format!("the lease ran out before it could be renewed{last_error}"),
                renewed = renewal => renewed,
            };
            (wait, last_error) = match renewed {
                Ok(Ok(until)) => {
                    extend.send_replace(until);
                    (lease.renewal_period(), String::new())
                }
                Ok(Err(Lapse::Lost)) => return "someone else has written the lease".into(),
                Ok(Err(Lapse::Unsure(error))) => (Duration::from_millis(250), format!(" ({error})")),
                Err(_) => (Duration::ZERO, " (Nomad did not answer)".into()),
            };
        }
    }

    /// A shadow leaves the real agent's state alone.
    fn data_dir(&self) -> Option<PathBuf> {
        self.first.text("data_dir").filter(|_| !self.first.flag("dry_run")).map(PathBuf::from)
    }

    async fn keep_saving(&self, control: &Control) {
        loop {
            self.services.unsaved.notified().await;
            self.save(control).await;
            sleep(GATHER).await;
        }
    }

    /// Writes `state.json`, if there is a `data_dir`.
    pub async fn save(&self, control: &Control) {
        let Some(dir) = self.data_dir() else { return };
        let (_saving, saved) = (self.saving.lock().await, control.save());
        let written =
            tokio::task::spawn_blocking(move || saved.write(&dir)).await.map_err(std::io::Error::other).flatten();
        let error = written.err().map(|error| {
            format!("pauses and cooldowns will not survive a restart, since data_dir cannot be written: {error}")
        });
        if let (None, Some(error)) = (std::mem::replace(&mut *self.save_error.locked(), error.clone()), error) {
            tracing::error!("{error}");
        }
    }

    /// Why a pause that was just set could be lost, if it could.
    pub async fn why_unsaved(&self) -> Option<String> {
        if self.takes_the_lease() {
            let (now, mut written) = (Instant::now(), self.in_lease.subscribe());
            let is_late = timeout(Duration::from_secs(3), written.wait_for(|as_of| *as_of >= now)).await.is_err();
            return is_late
                .then(|| "this is not in Nomad yet, so another agent that takes over would not know of it".into());
        }
        let cause = if self.first.flag("dry_run") { "a dry run stores no pauses" } else { "the agent has no data_dir" };
        let has_no_disk = self.data_dir().is_none().then(|| format!("a restart ends this, since {cause}"));
        self.save_error.locked().clone().or(has_no_disk)
    }
}
