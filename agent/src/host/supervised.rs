//! One plugin of the config over time: started on demand, restarted with backoff, and swapped at a reload.

use std::{
    sync::{
        Arc, Mutex,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use tidewright_sdk::{Error, Result};
use tokio::{sync::Semaphore, time::Instant};

use super::{
    find::Binary,
    process::{Launcher, Process},
};
use crate::{
    plugin::{Launch, PluginId, Profile},
    shared::Locked,
};

/// A process that has run this long was healthy, and its end starts the backoff afresh.
const HEALTHY_AFTER: Duration = Duration::from_secs(30);

pub struct Supervised {
    pub id: PluginId,
    /// Taken for each part of a long window's past, so that other queries find the APM's connections free.
    pub long_queries: Semaphore,
    launcher: Arc<dyn Launcher>,
    launch: Mutex<Arc<Launch>>,
    /// Held while starting, so that callers share one attempt.
    slot: tokio::sync::Mutex<Slot>,
    restarts: AtomicU64,
}

#[derive(Default)]
struct Slot {
    running: Option<Started>,
    /// Takes over once the running process has no `Scale` in flight.
    successor: Option<Arc<dyn Process>>,
    failures: u32,
    resting: Option<Rest>,
    /// What this executable said when it was last started only to be asked.
    described: Option<(Binary, Arc<Profile>)>,
}

struct Started {
    process: Arc<dyn Process>,
    at: Instant,
}

/// The wait after a failure.
struct Rest {
    until: Instant,
    error: Error,
}

/// A plugin that is known to work under a new config.
pub struct Prepared {
    /// None if the running process will do, or none is needed yet.
    successor: Option<Arc<dyn Process>>,
    pub profile: Arc<Profile>,
}

impl Slot {
    /// The first failure costs no wait, and later ones up to 30 s.
    fn failed(&mut self, error: Error) {
        let wait = Duration::from_millis(250 * ((1 << self.failures.min(7)) - 1)).min(Duration::from_secs(30));
        self.failures = self.failures.saturating_add(1);
        self.resting = Some(Rest { until: Instant::now() + wait, error });
    }

    fn live(&self) -> Option<Arc<dyn Process>> {
        self.running.as_ref().map(|started| started.process.clone()).filter(|process| process.ending().is_none())
    }

    /// The old process is gone before the new one is used, so that two never work on one target.
    async fn hand_over(&mut self, label: &str) {
        if self.live().is_some_and(|process| process.is_scaling()) {
            return;
        }
        let Some(process) = self.successor.take() else { return };
        if let Some(old) = self.running.take() {
            old.process.stop().await;
            tracing::info!("the plugin {label:?} now runs from {}", process.about().binary.path.display());
        }
        *self = Self { running: Some(Started { process, at: Instant::now() }), ..Self::default() };
    }
}

async fn configure(process: &dyn Process, launch: &Launch) -> Result<()> {
    process.configure(&launch.config).await.map_err(|error| launch.blame(format!("it refused its config: {error}")))
}

impl Supervised {
    pub(super) fn new(launcher: Arc<dyn Launcher>, launch: Launch) -> Self {
        Self {
            id: launch.id.clone(),
            long_queries: Semaphore::new(2),
            launcher,
            launch: Mutex::new(Arc::new(launch)),
            slot: <_>::default(),
            restarts: <_>::default(),
        }
    }

    fn launch(&self) -> Arc<Launch> {
        self.launch.locked().clone()
    }

    pub fn restarts(&self) -> u64 {
        self.restarts.load(Relaxed)
    }

    pub async fn process(&self) -> Result<Arc<dyn Process>> {
        let mut slot = self.slot.lock().await;
        match slot.live() {
            Some(process) if slot.successor.is_none() => Ok(process),
            // Boxed, because every idle policy would otherwise carry room for it.
            _ => Box::pin(self.replace(&mut slot)).await,
        }
    }

    /// A second process, which nothing else uses.
    pub async fn spare_process(&self) -> Result<Arc<dyn Process>> {
        self.start(&self.launch()).await
    }

    async fn start(&self, launch: &Launch) -> Result<Arc<dyn Process>> {
        let process = self.launcher.start(launch).await?;
        configure(&*process, launch).await.map(|()| process)
    }

    async fn replace(&self, slot: &mut Slot) -> Result<Arc<dyn Process>> {
        let launch = self.launch();
        slot.hand_over(&self.id.label).await;
        if let Some(process) = slot.live() {
            return Ok(process);
        }
        if let Some(ended) = slot.running.take() {
            let how = ended.process.ending().unwrap_or_default();
            let error = launch.blame(format!("it ended ({how}), and is being restarted"));
            tracing::warn!("{error}");
            if ended.at.elapsed() > HEALTHY_AFTER {
                slot.failures = 0;
            }
            slot.failed(error);
            self.restarts.fetch_add(1, Relaxed);
        }
        if let Some(rest) = slot.resting.as_ref().filter(|rest| Instant::now() < rest.until) {
            return Err(rest.error.clone());
        }
        let process = self.start(&launch).await.inspect_err(|error| {
            slot.failures = slot.failures.max(2);
            slot.failed(error.clone());
        })?;
        tracing::debug!("started the plugin {:?} from {}", self.id.label, process.about().binary.path.display());
        slot.running = Some(Started { process: process.clone(), at: Instant::now() });
        Ok(process)
    }

    /// Starts the executable only to ask it, unless it has been asked before. One that does not start fails when needed.
    pub(super) async fn describe(&self, launch: &Launch) -> Arc<Profile> {
        let known = self.slot.lock().await.described.clone();
        if let Some((_, profile)) = known.filter(|(binary, _)| self.launcher.find(launch).as_ref() == Ok(binary)) {
            return profile;
        }
        let Ok(process) = self.launcher.start(launch).await else { return Arc::new(Profile::assumed(&launch.driver)) };
        process.stop().await;
        let about = process.about();
        self.slot.lock().await.described = Some((about.binary.clone(), about.profile.clone()));
        about.profile.clone()
    }

    /// Makes sure that the plugin works under `launch`.
    pub(super) async fn prepare(&self, launch: &Launch) -> Result<Prepared> {
        let slot = self.slot.lock().await;
        let running = slot.live();
        let is_unchanged = slot.successor.is_none() && *self.launch() == *launch;
        drop(slot);
        let will_do = |process: &dyn Process| {
            let is_blocked = process.is_plain() == Some(true) && process.is_scaling();
            is_unchanged && !is_blocked && self.launcher.find(launch).as_ref() == Ok(&process.about().binary)
        };
        match running {
            // The same config again has it read rotated credential files.
            Some(process) if will_do(&*process) => {
                configure(&*process, launch).await?;
                Ok(Prepared { successor: None, profile: process.about().profile.clone() })
            }
            None if !launch.declared => Ok(Prepared { successor: None, profile: self.describe(launch).await }),
            _ => {
                let process = self.start(launch).await?;
                Ok(Prepared { profile: process.about().profile.clone(), successor: Some(process) })
            }
        }
    }

    pub(super) async fn commit(&self, launch: Launch, prepared: Prepared) {
        let mut slot = self.slot.lock().await;
        slot.successor = prepared.successor;
        slot.resting = None;
        slot.hand_over(&self.id.label).await;
        *self.launch.locked() = Arc::new(launch);
    }

    /// A `Scale` under way is left to end.
    pub(super) async fn stop_if_idle(&self) {
        if self.slot.lock().await.live().is_some_and(|process| !process.is_scaling()) {
            tracing::debug!("no policy uses the plugin {:?}, so it is stopped", self.id.label);
            self.stop().await;
        }
    }

    pub(super) async fn stop(&self) {
        let slot = std::mem::take(&mut *self.slot.lock().await);
        if let Some(started) = slot.running {
            started.process.stop().await;
        }
    }
}
