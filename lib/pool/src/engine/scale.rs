//! Starts a change: takes nodes back and raises desired capacity, or starts marked drains.

use tidewright_sdk::{
    Result,
    target::{Action, Scaled},
};

use super::Engine;
use crate::{
    Cloud, CloudError, Nomad,
    census::Census,
    member::Counted,
    plan::{
        Comeback, Hold,
        drains::{self, Choice, Choices, Surroundings},
        scale::{self, Course, Shrink},
    },
    writers::Writing,
};

fn scaled(reached: u32, shortfall: Option<Hold>) -> Scaled {
    shortfall.map_or(Scaled::AsAsked, |why| Scaled::Partly { reached, why: why.to_string() })
}

impl<C: Cloud, N: Nomad> Engine<'_, C, N> {
    /// Returns once the intent is durable. [`Self::advance`] does the rest.
    pub async fn scale(&self, action: &Action) -> Result<Scaled> {
        let Some(wanted) = action.count else { return Ok(Scaled::AsAsked) };
        let writing = self.shared.writers.lock(self.settings).await;
        self.outside.nomad.sync_nodes().await?;
        let census = self.fresh_census().await?;
        match self.plan(&census, |snapshot| scale::course(snapshot, action, wanted))? {
            Course::In(shrink) => self.scale_in(&census, shrink, &writing).await,
            // A host that does not say its `max` has at least kept `wanted` within it.
            Course::Out { take_back } => {
                self.scale_out(census, &take_back, wanted, action.max.unwrap_or(wanted), &writing).await
            }
        }
    }

    async fn scale_out(
        &self,
        mut census: Census,
        take_back: &[String],
        wanted: u32,
        max: u32,
        writing: &Writing<'_>,
    ) -> Result<Scaled> {
        let before = census.count();
        let mut count = before;
        for node in take_back {
            count += u32::from(self.take_back(node, &census.group.id, Comeback::Needed, writing).await?);
        }
        if count == wanted {
            return Ok(Scaled::AsAsked);
        } else if !census.retirements.is_empty() {
            census = self.fresh_census().await?;
        }
        let raise = self.plan(&census, |snapshot| scale::raise(snapshot, wanted, max));
        match (&raise.step, &raise.shortfall) {
            (Some(step), _) => self.write(step, writing).await?,
            (None, Some(hold)) if count == before => return Err(hold.clone().into()),
            (None, _) => {}
        }
        Ok(scaled(raise.count, raise.shortfall))
    }

    async fn scale_in(&self, first: &Census, shrink: Shrink, writing: &Writing<'_>) -> Result<Scaled> {
        let nomad = self.outside.nomad;
        if let Some(rollout) = self.cloud().paced(self.outside.cloud.rollout(&self.settings.group)).await? {
            return Err(Hold::Cloud(rollout).into());
        }
        Hold::unless_sighted(nomad.sight().await?, self.settings)?;
        let own_node = nomad.own_node().await?;
        // A full list is dear, so it is read only when the view shows a node that can go.
        self.choose(first, &[], own_node.as_deref(), &shrink).await?;
        nomad.relist().await?;
        let neighbours = if shrink.must_fit { self.fresh_neighbours().await? } else { Vec::new() };
        let census = self.fresh_census().await?;
        if [Counted::Serving, Counted::Starting].map(|counted| census.number(counted) == first.number(counted))
            != [true; 2]
        {
            return Err(Hold::PoolChanged.into());
        }
        let shrink = self.plan(&census, |snapshot| scale::allow(snapshot, shrink))?;
        let Choices { chosen, mut limit } = self.choose(&census, &neighbours, own_node.as_deref(), &shrink).await?;

        let mut started = 0;
        for choice in &chosen {
            match self.start_drain(&census, choice, writing).await {
                Ok(true) => started += 1,
                Ok(false) => limit = Some(Hold::NodesChanged),
                // Some drains are under way, so this is an action that needs its cooldown.
                Err(error) if started > 0 => {
                    limit = Some(Hold::Trouble(error.to_string()));
                    break;
                }
                Err(error) => return Err(error),
            }
        }
        if started == 0 { Err(Hold::NodesChanged.into()) } else { Ok(scaled(census.count() - started, limit)) }
    }

    async fn fresh_neighbours(&self) -> Result<Vec<Census>> {
        let neighbours = self.shared.roster.neighbours(self.settings, self.now());
        let names: Vec<_> = neighbours.iter().map(|neighbour| neighbour.settings.group.clone()).collect();
        let mut censuses = Vec::new();
        for (neighbour, survey) in neighbours.iter().zip(self.cloud().all_fresh(&names).await) {
            match survey {
                // It does not exist, or is not ours to read. Its own policy says so.
                Err(CloudError::Refused(_)) => {}
                survey => censuses.push(self.census_of(&*survey?, &neighbour.settings, &neighbour.memory).await?),
            }
        }
        Ok(censuses)
    }

    async fn choose(
        &self,
        census: &Census,
        neighbours: &[Census],
        own_node: Option<&str>,
        shrink: &Shrink,
    ) -> Result<Choices> {
        if shrink.must_fit {
            self.outside.nomad.load_for_the_model(&self.settings.pool).await?;
        }
        let choices = self.outside.nomad.read(|cluster| {
            self.plan(census, |snapshot| {
                drains::choose(snapshot, Surroundings { cluster, neighbours, own_node }, shrink)
            })
        });
        Ok(choices.await??)
    }

    /// Returns false if the node has changed since it was chosen.
    async fn start_drain(&self, census: &Census, choice: &Choice, writing: &Writing<'_>) -> Result<bool> {
        let fresh = self.fresh_node(&choice.node.id).await?;
        match fresh.and_then(|fresh| self.plan(census, |snapshot| drains::start(snapshot, choice, fresh))) {
            Some(step) => self.write(&step, writing).await.map(|()| true),
            None => Ok(false),
        }
    }
}
