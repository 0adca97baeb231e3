//! One declared plugin over time: started on demand, restarted with backoff, and swapped at a reload.

use std::{
    sync::{
        Arc, Mutex,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use tidewright_sdk::{Error, Result};
use tokio::time::Instant;

use super::{Launch, Process, find};
use crate::shared::Locked;

/// A process that has run this long was healthy, and its end starts the backoff afresh.
const HEALTHY_AFTER: Duration = Duration::from_secs(30);

pub struct Plugin {
    launch: Mutex<Arc<Launch>>,
    /// Held while starting, so that callers share one attempt.
    slot: tokio::sync::Mutex<Slot>,
    restarts: AtomicU64,
}

#[derive(Default)]
struct Slot {
    running: Option<(Arc<Process>, Instant)>,
    /// Takes over once the running process has no `Scale` in flight.
    successor: Option<Process>,
    failures: u32,
    /// When to try again, and why the last try failed.
    resting: Option<(Instant, Error)>,
}

impl Slot {
    /// The first failure costs no wait, and later ones up to 30 s.
    fn failed(&mut self, error: Error) {
        let wait = Duration::from_millis(250 * ((1 << self.failures.min(7)) - 1)).min(Duration::from_secs(30));
        (self.failures, self.resting) = (self.failures.saturating_add(1), Some((Instant::now() + wait, error)));
    }

    fn live(&self) -> Option<Arc<Process>> {
        self.running.as_ref().map(|(process, _)| process.clone()).filter(|process| process.ending().is_none())
    }

    /// The old process is gone before the new one is used, so that two never work on one target.
    async fn hand_over(&mut self, label: &str) {
        if self.live().is_some_and(|process| process.is_scaling()) {
            return;
        }
        let Some(successor) = self.successor.take() else { return };
        if let Some((old, _)) = self.running.take() {
            old.stop().await;
            tracing::info!("the plugin {label:?} now runs from {}", successor.binary.path.display());
        }
        *self = Self { running: Some((Arc::new(successor), Instant::now())), ..Self::default() };
    }
}

impl Plugin {
    pub(super) fn new(launch: Launch) -> Self {
        Self { launch: Mutex::new(Arc::new(launch)), slot: <_>::default(), restarts: <_>::default() }
    }

    pub fn launch(&self) -> Arc<Launch> {
        self.launch.locked().clone()
    }

    pub fn restarts(&self) -> u64 {
        self.restarts.load(Relaxed)
    }

    pub async fn process(&self) -> Result<Arc<Process>> {
        let mut slot = self.slot.lock().await;
        match slot.live() {
            Some(process) if slot.successor.is_none() => Ok(process),
            // Boxed, because every idle policy would otherwise carry room for it.
            _ => Box::pin(self.replace(&mut slot)).await,
        }
    }

    async fn replace(&self, slot: &mut Slot) -> Result<Arc<Process>> {
        let launch = self.launch();
        slot.hand_over(&launch.label).await;
        if let Some(process) = slot.live() {
            return Ok(process);
        }
        if let Some((ended, since)) = slot.running.take() {
            let error =
                launch.blame(format!("it ended ({}), and is being restarted", ended.ending().unwrap_or_default()));
            tracing::warn!("{error}");
            slot.failures = if since.elapsed() > HEALTHY_AFTER { 0 } else { slot.failures };
            slot.failed(error);
            self.restarts.fetch_add(1, Relaxed);
        }
        if let Some((_, error)) = slot.resting.as_ref().filter(|(until, _)| Instant::now() < *until) {
            return Err(error.clone());
        }
        let process = Arc::new(Process::launch(&launch).await.inspect_err(|error| {
            slot.failures = slot.failures.max(2);
            slot.failed(error.clone());
        })?);
        tracing::debug!("started the plugin {:?} from {}", launch.label, process.binary.path.display());
        slot.running = Some((process.clone(), Instant::now()));
        Ok(process)
    }

    /// Makes sure that the plugin works under `launch`. Returns a new process if the running one will not do.
    pub(super) async fn prepare(&self, launch: &Launch) -> Result<Option<Process>> {
        let (running, is_outdated) = {
            let slot = self.slot.lock().await;
            (slot.live(), slot.successor.is_some())
        };
        let is_current = |process: &Process| {
            !is_outdated
                && *self.launch() == *launch
                && find::find(&launch.plugin_dir, &launch.driver).is_ok_and(|binary| binary == process.binary)
        };
        match running {
            // The same config again has it read rotated credential files.
            Some(process) if is_current(&process) && !(process.is_plain_target() && process.is_scaling()) => process
                .configure(&launch.config)
                .await
                .map(|()| None)
                .map_err(|error| launch.blame(format!("it refused its config: {error}"))),
            None if !launch.declared => Ok(None),
            _ => Process::launch(launch).await.map(Some),
        }
    }

    pub(super) async fn commit(&self, launch: Launch, successor: Option<Process>) {
        let mut slot = self.slot.lock().await;
        (slot.successor, slot.resting) = (successor, None);
        slot.hand_over(&launch.label).await;
        *self.launch.locked() = Arc::new(launch);
    }

    pub(super) async fn stop(&self) {
        let slot = std::mem::take(&mut *self.slot.lock().await);
        if let Some((process, _)) = slot.running {
            process.stop().await;
        }
    }
}
