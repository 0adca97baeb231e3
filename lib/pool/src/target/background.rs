//! The plugin's background tasks. Each works only while some policy permits it.

use std::{
    sync::Weak,
    time::{Duration, Instant},
};

use super::{PoolTarget, Provider, lock};
use crate::{GroupEngine, Lineup, Settings, permits::Mandate};

const PACE: Duration = Duration::from_millis(500);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Task {
    /// The retirements, hooks and failed orders of the group with this name.
    Group(String),
    /// The replacements of the policies that name their groups like this.
    Lineup(String),
    Queue,
}

impl Task {
    pub fn of(lineup: &Lineup) -> Self {
        Self::Lineup(lineup.naming.to_string())
    }
}

impl<C: Provider> PoolTarget<C> {
    /// Ends with the configuration that started it.
    pub(super) async fn run(this: Weak<Self>, task: Task) {
        while let Some(this) = this.upgrade() {
            let permitted = || this.is_permitted(&task);
            let mut has_more = false;
            match &task {
                _ if !permitted() => {}
                Task::Group(group) => this.tend(group, &task, &permitted).await,
                Task::Lineup(_) => this.renew(&task, &permitted).await,
                Task::Queue => has_more = this.read_the_queue().await,
            }
            drop(this);
            if !has_more {
                tokio::time::sleep(PACE).await;
            }
        }
    }

    async fn tend(&self, group: &str, task: &Task, permitted: &(dyn Fn() -> bool + Sync)) {
        let settings = lock(&self.permits).get(task).and_then(|permits| permits.settings(Instant::now()));
        if let Some(settings) = settings {
            let settings = Settings { group: group.into(), ..settings };
            GroupEngine::new(&self.outside(permitted), &self.shared, settings).advance().await;
        }
    }

    async fn renew(&self, task: &Task, permitted: &(dyn Fn() -> bool + Sync)) {
        let Some(Mandate { lineup, intent }) = self.mandate(task) else { return };
        let engine = self.engine(&lineup, permitted);
        if engine.is_renewal_due().await {
            // The pass meets the same trouble, and reports it.
            let _ = self.start_look_ups(&lineup).await;
            engine.renew(intent).await;
        }
    }
}
