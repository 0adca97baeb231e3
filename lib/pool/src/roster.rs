//! The groups that one plugin tends. It outlives a reload.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use jiff::Timestamp;
use tidewright_sdk::duration::between;

use crate::{Settings, memory::GroupMemory};

/// A group whose policies have made no call for this long is no longer anybody's neighbour.
const SILENCE: Duration = Duration::from_secs(300);

#[derive(Clone, Default)]
pub struct Remembered(Arc<Mutex<GroupMemory>>);

impl Remembered {
    pub fn lock(&self) -> MutexGuard<'_, GroupMemory> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[derive(Clone)]
pub struct Tended {
    /// Those of the last call about it.
    pub settings: Settings,
    pub memory: Remembered,
    heard_at: Timestamp,
}

/// By the group's name.
#[derive(Default)]
pub struct Roster(Mutex<BTreeMap<String, Tended>>);

impl Roster {
    fn groups(&self) -> MutexGuard<'_, BTreeMap<String, Tended>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Notes a call about the group.
    pub fn enter(&self, settings: &Settings, now: Timestamp) -> Remembered {
        let mut groups = self.groups();
        let memory = groups.remove(&settings.group).map(|tended| tended.memory).unwrap_or_default();
        groups.insert(
            settings.group.clone(),
            Tended { settings: settings.clone(), memory: memory.clone(), heard_at: now },
        );
        memory
    }

    /// The other groups whose nodes could be in this pool.
    pub fn neighbours(&self, settings: &Settings, now: Timestamp) -> Vec<Tended> {
        let is_neighbour = |other: &&Tended| {
            other.settings.group != settings.group
                && other.settings.pool.may_overlap(&settings.pool)
                && between(other.heard_at, now) < SILENCE
        };
        self.groups().values().filter(is_neighbour).cloned().collect()
    }

    /// Notes that the policy of the group with this ID has asked for `required_nodes`.
    pub fn note_fit_query(&self, group_id: &str, now: Timestamp) {
        for tended in self.groups().values() {
            let mut memory = tended.memory.lock();
            if memory.group.as_deref() == Some(group_id) {
                memory.asked_what_fits = Some(now);
            }
        }
    }
}
