//! Starts marked drains.

use tidewright_sdk::{Result, target::Scaled};

use super::{Engine, GroupEngine, roll::Roll, scaled};
use crate::{
    Cloud, CloudError, Nomad,
    census::Census,
    member::Counted,
    plan::{
        Hold,
        drains::{self, Choice, Choices, Surroundings},
        scale::{self, Shrink},
    },
    writers::Writing,
};

impl<C: Cloud, N: Nomad> Engine<'_, C, N> {
    pub(super) async fn scale_in(
        &self,
        first: &Roll<'_, C, N>,
        shrink: Shrink,
        writing: &Writing<'_>,
    ) -> Result<Scaled> {
        let nomad = self.outside.nomad;
        let names = first.names();
        let mut rollouts = Vec::new();
        for group in &first.groups {
            let ask = self.outside.cloud.rollout(&group.engine.settings.group);
            rollouts.push(if group.census.members.is_empty() { None } else { self.cloud().paced(ask).await? });
        }
        let shrink = first.plan(|groups| scale::allow(groups, &rollouts, shrink))?;
        Hold::unless_sighted(nomad.sight().await?, &self.lineup.settings)?;
        let own_node = nomad.own_node().await?;
        // A full list is dear, so it is read only when the view shows a node that can go.
        self.choose(first, &[], own_node.as_deref(), &shrink).await?;
        nomad.relist().await?;
        let neighbours = if shrink.must_fit { self.fresh_neighbours(&names).await? } else { Vec::new() };
        let roll = self.fresh_roll(&names).await?;
        let numbers = |roll: &Roll<C, N>| {
            let of_each =
                roll.groups.iter().map(|group| [Counted::Serving, Counted::Starting].map(|it| group.census.number(it)));
            of_each.collect::<Vec<_>>()
        };
        if numbers(&roll) != numbers(first) {
            return Err(Hold::PoolChanged.into());
        }
        let shrink = roll.plan(|groups| scale::allow(groups, &rollouts, shrink))?;
        let Choices { chosen, mut limit } = self.choose(&roll, &neighbours, own_node.as_deref(), &shrink).await?;

        let mut started = 0;
        for choice in &chosen {
            let group = &roll.groups[choice.group];
            match group.engine.start_drain(&group.census, choice, writing).await {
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
        if started == 0 { Err(Hold::NodesChanged.into()) } else { Ok(scaled(roll.plan(scale::count) - started, limit)) }
    }

    async fn fresh_neighbours(&self, own: &[String]) -> Result<Vec<Census>> {
        let neighbours = self.shared.roster.neighbours(own, &self.lineup.settings.pool, self.now());
        let names: Vec<_> = neighbours.iter().map(|neighbour| neighbour.settings.group.clone()).collect();
        let mut censuses = Vec::new();
        for (neighbour, survey) in neighbours.into_iter().zip(self.cloud().all_fresh(&names).await) {
            let engine = GroupEngine::new(&self.outside, self.shared, neighbour.settings);
            match survey {
                // It does not exist, or is not ours to read. Its own policy says so.
                Err(CloudError::Refused(_)) => {}
                survey => censuses.push(engine.census_of(&*survey?).await?),
            }
        }
        Ok(censuses)
    }

    async fn choose(
        &self,
        roll: &Roll<'_, C, N>,
        neighbours: &[Census],
        own_node: Option<&str>,
        shrink: &Shrink,
    ) -> Result<Choices> {
        if shrink.must_fit {
            self.outside.nomad.load_for_the_model(&self.lineup.settings.pool).await?;
        }
        let choices = self.outside.nomad.read(|cluster| {
            roll.plan(|groups| drains::choose(groups, Surroundings { cluster, neighbours, own_node }, shrink))
        });
        Ok(choices.await??)
    }
}

impl<C: Cloud, N: Nomad> GroupEngine<'_, C, N> {
    /// Returns false if the node has changed since it was chosen.
    async fn start_drain(&self, census: &Census, choice: &Choice, writing: &Writing<'_>) -> Result<bool> {
        let fresh = self.fresh_node(&choice.node.id).await?;
        match fresh.and_then(|fresh| self.plan(census, |snapshot| drains::start(snapshot, choice, fresh))) {
            Some(step) => self.write(&step, writing).await.map(|()| true),
            None => Ok(false),
        }
    }
}
