//! The reads of one group.

use std::sync::Arc;

use jiff::Timestamp;
use tidewright_nomad::ClientStatus;
use tidewright_sdk::Result;

use super::{Outside, Shared};
use crate::{
    Cloud, Nomad, Settings, Survey,
    census::Census,
    cloud_view::CloudReader,
    identity::Identity,
    plan::{FreshNode, Snapshot},
    roster::Remembered,
};

/// Works on one group.
pub struct GroupEngine<'a, C, N> {
    pub(super) outside: Outside<'a, C, N>,
    pub(super) shared: &'a Shared,
    pub(super) settings: Settings,
    pub(super) memory: Remembered,
}

impl<'a, C: Cloud, N: Nomad> GroupEngine<'a, C, N> {
    pub fn new(outside: &Outside<'a, C, N>, shared: &'a Shared, settings: Settings) -> Self {
        Self { outside: Outside { ..*outside }, shared, memory: shared.roster.memory_of(&settings), settings }
    }

    pub(super) fn now(&self) -> Timestamp {
        (self.outside.now)()
    }

    pub(super) fn cloud(&self) -> CloudReader<'a, C> {
        self.outside.reader(self.shared)
    }

    /// Joins the group with the watched nodes.
    pub(super) async fn census_of(&self, survey: &Survey) -> Result<Census> {
        let take = |cluster: &_| {
            Census::take(survey, cluster, Identity::on::<C>(), &self.settings, &mut self.memory.lock(), self.now())
        };
        Ok(self.outside.nomad.read(take).await?)
    }

    pub(super) async fn fresh_census(&self) -> Result<Census> {
        self.census_of(&*self.cloud().fresh(&self.settings.group).await?).await
    }

    /// The node is read last, since that is what an operator changes. None if it has been purged.
    pub(super) async fn fresh_node(&self, id: &str) -> Result<Option<FreshNode>> {
        let mut work = self.outside.nomad.work_on(id).await?;
        work.allocs.retain(|alloc| alloc.status != ClientStatus::Ended);
        Ok(self.outside.nomad.node(id).await?.map(|node| FreshNode { node: Arc::new(node), work }))
    }

    pub(super) fn plan<T>(&self, census: &Census, plan: impl FnOnce(Snapshot) -> T) -> T {
        let now = self.now();
        plan(Snapshot { census, settings: &self.settings, memory: &self.memory.lock(), now })
    }
}
