//! The shell around [`crate::plan`]: it reads, asks the plan, and writes. It makes no choices.
//!
//! Any call may be cut off between any two reads or writes. Nothing that it needs to carry on lives only in memory.

mod advance;
mod scale;
mod status;
mod write;

use std::sync::Arc;

use jiff::Timestamp;
use tidewright_sdk::Result;

use crate::{
    Cloud, Nomad, Settings, Survey,
    census::Census,
    cloud_view::{CloudReader, CloudView},
    plan::{FreshNode, Snapshot},
    roster::{Remembered, Roster},
    writers::Writers,
};

/// What all groups of one plugin share.
#[derive(Clone, Default)]
pub struct Shared {
    pub cloud_view: Arc<CloudView>,
    pub roster: Arc<Roster>,
    pub writers: Arc<Writers>,
}

/// The world, as an engine meets it.
pub struct Outside<'a, C, N> {
    pub cloud: &'a C,
    pub nomad: &'a N,
    pub now: &'a (dyn Fn() -> Timestamp + Sync),
    pub permitted: &'a (dyn Fn() -> bool + Sync),
}

/// Works for one policy on one group.
pub struct Engine<'a, C, N> {
    outside: Outside<'a, C, N>,
    shared: &'a Shared,
    settings: &'a Settings,
    memory: Remembered,
}

impl<'a, C: Cloud, N: Nomad> Engine<'a, C, N> {
    pub fn new(outside: Outside<'a, C, N>, shared: &'a Shared, settings: &'a Settings) -> Self {
        let memory = shared.roster.enter(settings, (outside.now)());
        Self { outside, shared, settings, memory }
    }

    fn now(&self) -> Timestamp {
        (self.outside.now)()
    }

    fn cloud(&self) -> CloudReader<'_, C> {
        CloudReader { cloud: self.outside.cloud, view: &self.shared.cloud_view, now: self.outside.now }
    }

    /// Joins a group with the watched nodes.
    async fn census_of(&self, survey: &Survey, settings: &Settings, memory: &Remembered) -> Result<Census> {
        let take = |cluster: &_| {
            Census::take(survey, cluster, C::INSTANCE_ATTRIBUTE, settings, &mut memory.lock(), self.now())
        };
        Ok(self.outside.nomad.read(take).await?)
    }

    async fn fresh_census(&self) -> Result<Census> {
        let survey = self.cloud().fresh(&self.settings.group).await?;
        self.census_of(&survey, self.settings, &self.memory).await
    }

    /// The node is read last, since that is what an operator changes. None if it has been purged.
    async fn fresh_node(&self, id: &str) -> Result<Option<FreshNode>> {
        let work = self.outside.nomad.work_on(id).await?;
        Ok(self.outside.nomad.node(id).await?.map(|node| FreshNode { node: Arc::new(node), work }))
    }

    fn plan<T>(&self, census: &Census, plan: impl FnOnce(Snapshot) -> T) -> T {
        let now = self.now();
        plan(Snapshot { census, settings: self.settings, memory: &self.memory.lock(), now })
    }
}
