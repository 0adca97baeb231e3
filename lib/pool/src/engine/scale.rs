//! Starts a change: takes nodes back and raises desired capacity, or starts marked drains.

use std::time::Duration;

use tidewright_nomad::{Alloc, NodeStatus};
use tidewright_sdk::{Error, Result, target::Action};

use super::Engine;
use crate::{
    Cloud, Drain, Lifecycle, Nomad,
    census::{Census, Role},
    mark::Mark,
    retirement::{Retirement, Stage},
    select::{Choice, Wish, select},
};

impl<C: Cloud, N: Nomad> Engine<'_, C, N> {
    /// Returns once the intent is durable. [`Self::advance`] does the rest.
    pub async fn scale(&self, action: &Action) -> Result<()> {
        let Some(wanted) = action.count else { return Ok(()) };
        self.nomad.sync_nodes().await?;
        let census = self.census().await?;
        if let Some(why) = &census.group.unusable {
            return Err(Error::declined(why));
        }
        let count = census.count();
        action.check_count(count)?;
        match wanted.cmp(&count) {
            std::cmp::Ordering::Equal => Err(Error::declined(format!("the count is {count} already"))),
            // A host that does not say its `max` has at least kept `wanted` within it.
            std::cmp::Ordering::Greater => self.scale_out(census, wanted, action.max.unwrap_or(wanted)).await,
            std::cmp::Ordering::Less => {
                // A node that goes down still counts, as starting.
                let serving = census.number(Role::Serving);
                if let Some(then) = action.serving.filter(|then| *then > serving) {
                    return Err(Error::declined(format!(
                        "serving nodes fell from {then} to {serving} while this was decided"
                    )));
                }
                // Above `max`, go unchecked only as far as `max`; the rest waits for the next evaluation.
                let (wanted, must_fit) = match action.max.filter(|max| count > *max && wanted > 0) {
                    Some(max) => (wanted.max(max), false),
                    None => (wanted, wanted > 0),
                };
                self.scale_in(&census, count - wanted, must_fit && self.settings.fit_check).await
            }
        }
    }

    async fn scale_out(&self, mut census: Census, wanted: u32, max: u32) -> Result<()> {
        let before = census.count();
        let mut returnable: Vec<&Retirement> =
            census.retirements.iter().filter(|retirement| self.could_serve_again(retirement)).collect();
        // The busiest first: that spares the most work a move.
        returnable.sort_by_key(|retirement| std::cmp::Reverse(retirement.waiting_for.len()));
        let mut taken_back = 0;
        for retirement in returnable.into_iter().take((wanted - before) as usize) {
            taken_back +=
                u32::from(self.take_back(&retirement.node.id, &census.group.id, "the pool needs it again").await?);
        }
        if before + taken_back == wanted {
            return Ok(());
        } else if !census.retirements.is_empty() {
            census = self.census().await?;
        }

        let (group, missing) = (&census.group, wanted.saturating_sub(census.count()));
        let ceiling = max.saturating_add(self.settings.max_surge).min(group.max);
        let desired = group.desired.saturating_add(missing).min(ceiling).max(group.desired);
        let short = missing - (desired - group.desired);
        let limit = if ceiling == group.max { "the group's maximum size" } else { "max plus max_surge" };
        let shortfall = format!(
            "{short} short of {wanted}: desired capacity is {desired} with leaving nodes, and {limit} is {ceiling}"
        );
        if desired > group.desired {
            self.check_permit()?;
            self.cloud.raise_desired(&self.settings.group, desired).await?;
            tracing::info!(
                "raised the desired capacity of {} from {} to {desired}",
                self.settings.group,
                group.desired
            );
        } else if taken_back == 0 && short > 0 {
            return Err(Error::Declined(shortfall));
        }
        if short > 0 {
            tracing::warn!("{} is {shortfall}", self.settings.group);
        }
        Ok(())
    }

    fn could_serve_again(&self, retirement: &Retirement) -> bool {
        let in_service =
            retirement.member.as_ref().is_some_and(|member| member.instance.lifecycle == Lifecycle::InService);
        // A parked node that is back counts as starting already.
        in_service
            && !retirement.mark.parked
            && retirement.node.status == NodeStatus::Ready
            && !retirement.is_committed(&self.memory(), (self.now)())
    }

    /// How many more nodes may be drained now.
    fn allowance(&self, census: &Census) -> Result<u32> {
        let refused = self
            .memory()
            .recent_refusal((self.now)())
            .map(|why| format!("a termination was refused in the last 15m: {why}"));
        if let Some(why) =
            census.group.no_terminations.clone().or(census.outage()).or(census.about_excess()).or(refused)
        {
            return Err(Error::Declined(why));
        }
        let number = |stages: &[Stage]| {
            census.retirements.iter().filter(|retirement| stages.contains(&retirement.stage)).count() as u32
        };
        let (draining, most) = (number(&[Stage::Draining]), self.settings.max_parallel_drains);
        let above_min = census
            .group
            .desired
            .saturating_sub(number(&[Stage::Draining, Stage::Empty]))
            .saturating_sub(census.group.min);
        match (above_min, most.saturating_sub(draining)) {
            (0, _) => {
                Err(Error::declined(format!("the group would go below its minimum size of {}", census.group.min)))
            }
            (_, 0) => Err(Error::declined(format!("{draining} nodes are draining, and max_parallel_drains is {most}"))),
            (above_min, slots) => Ok(above_min.min(slots)),
        }
    }

    async fn scale_in(&self, census: &Census, nodes: u32, must_fit: bool) -> Result<()> {
        let nodes = nodes.min(self.allowance(census)?);
        if let Some(why) = self.cloud.rollout(&self.settings.group).await? {
            return Err(Error::Declined(why));
        }
        self.check_sight().await?;
        let own_node = self.nomad.own_node().await?;
        let wish = Wish { nodes, must_fit, own_node: own_node.as_deref() };
        // A full list is dear, so it is read only when the view shows a node that can go.
        self.choose(census, &wish).await?;
        self.nomad.relist().await?;
        let fresh = self.census().await?;
        if [Role::Serving, Role::Starting].iter().any(|role| fresh.number(*role) != census.number(*role)) {
            return Err(Error::declined("the pool changed while this was decided"));
        }
        let chosen = self.choose(&fresh, &Wish { nodes: nodes.min(self.allowance(&fresh)?), ..wish }).await?;

        let mut started = false;
        for choice in chosen {
            let node = &choice.node;
            match self.start_retirement(&choice, &census.group.id, must_fit).await {
                Ok(went) => started |= went,
                // Some drains are under way, so this is an action that needs its cooldown.
                Err(error) if started => {
                    tracing::warn!("stopped before draining {}: {error}", node.name);
                    break;
                }
                Err(error) => return Err(error),
            }
        }
        if started { Ok(()) } else { Err(Error::declined("the chosen nodes changed before they could be drained")) }
    }

    async fn choose(&self, census: &Census, wish: &Wish<'_>) -> Result<Vec<Choice>> {
        if wish.must_fit {
            self.nomad.load_for_the_model(&self.settings.pool).await?;
        }
        self.nomad.read(|cluster| select(census, cluster, self.settings, wish)).await?.map_err(Error::Declined)
    }

    /// The marked drain is the first write and the only cordon.
    async fn start_retirement(&self, choice: &Choice, group: &str, must_fit: bool) -> Result<bool> {
        let node = &choice.node.id;
        let selector = self.settings.selector;
        let allocs = self.nomad.work_on(node).await?.allocs;
        let is_unchecked = |alloc: &Alloc| must_fit && alloc.must_move() && !choice.services.contains(&alloc.id);
        if allocs.iter().any(|alloc| selector.is_put_off_by(alloc) || is_unchecked(alloc)) {
            return Ok(false);
        }
        let would_lose_work = allocs.iter().any(|alloc| alloc.is_batch() && alloc.is_wanted())
            && self.nomad.read(|cluster| cluster.loses_batch_work_at_a_deadline()).await?;
        let Some(fresh) = self.nomad.node(node).await?.filter(|node| node.is_serving()) else { return Ok(false) };
        // With no deadline, work that lands on an empty node at the last moment is never killed.
        let has_no_deadline = selector.takes_only_empty() || (would_lose_work && !self.settings.deadline_is_set);
        let drain = Drain {
            deadline: if has_no_deadline { Duration::ZERO } else { self.settings.drain.deadline },
            ..self.settings.drain
        };
        let mark = Mark {
            group: group.into(),
            instance: choice.instance.clone(),
            after: fresh.modify_index,
            purge: self.settings.purge,
            ignore_system_jobs: drain.ignore_system_jobs,
            only_if_empty: selector.takes_only_empty(),
            ..Mark::default()
        };
        self.check_permit()?;
        self.nomad.drain(node, Some(drain), mark.to_meta()).await?;
        tracing::info!("draining {} ({})", fresh.name, mark.instance);
        Ok(true)
    }
}
