//! The fresh reads that each chore's step rests on.

use std::{sync::Arc, time::Duration};

use tidewright_nomad::{Alloc, Cluster};
use tidewright_sdk::{
    Result,
    duration::{after, between},
};

use super::{GroupEngine, advance::MOST_AGE};
use crate::{
    Cloud, Nomad,
    census::Census,
    plan::{
        FreshNode, Hold, Step, drains,
        forced::{self, HookEvidence},
        upkeep::{self, Evidence},
        withdraw::withdrawal,
    },
    retirement::{Retirement, Stage},
};

const HOOK_CHECK: Duration = Duration::from_secs(60);

impl<C: Cloud, N: Nomad> GroupEngine<'_, C, N> {
    /// Only a hook that is known to exist is relied on.
    pub(super) async fn check_the_hook(&self) {
        let Some(hook) = &self.settings.hook else { return self.memory.lock().hooks = <_>::default() };
        let now = self.now();
        if self.memory.lock().hooks.checked_at.is_none_or(|checked| between(checked, now) >= HOOK_CHECK) {
            let exists = self.cloud().paced(self.outside.cloud.has_hook(&self.settings.group, hook)).await;
            let hooks = &mut self.memory.lock().hooks;
            hooks.exists = Some(exists.map_err(|error| error.to_string()));
            hooks.checked_at = Some(now);
        }
    }

    pub(super) async fn recheck_hook(&self, instance: &str) -> Result<Option<Step>> {
        let nomad = self.outside.nomad;
        let is_sighted = nomad.sight().await.is_ok_and(|sight| Hold::unless_sighted(sight, &self.settings).is_ok());
        let survey = self.cloud().fresh(&self.settings.group).await?;
        let waiting_in = |census: &Census| census.waiting.iter().find(|waiting| waiting.instance == instance).cloned();
        let mut census = self.census_of(&survey).await?;
        // The view may lack a node that has just joined or come back.
        if waiting_in(&census).is_some_and(|waiting| waiting.node.is_none()) {
            nomad.sync_nodes().await?;
            census = self.census_of(&survey).await?;
        }
        let Some(waiting) = waiting_in(&census) else { return Ok(None) };
        let loses_batch_work = nomad.read(Cluster::loses_batch_work_at_a_deadline).await?;
        let fresh = match &waiting.node {
            Some(node) => self.fresh_node(&node.id).await?,
            None => None,
        };
        if let Some(fresh) = fresh.as_ref().filter(|fresh| forced::has_only_system_jobs(fresh)) {
            self.note_disk_copies(fresh);
            self.memory.lock().hooks.held.entry(instance.into()).or_default().idle_since.get_or_insert(self.now());
        }
        Ok(self.plan(&census, |it| forced::on_hook(it, instance, HookEvidence { fresh, is_sighted, loses_batch_work })))
    }

    fn note_disk_copies(&self, FreshNode { node, work }: &FreshNode) {
        let limit = after(self.now(), self.settings.disk_copy_timeout);
        self.memory.lock().note_disk_copies(&node.id, work.copying.iter().map(Alloc::label).collect(), limit);
    }

    pub(super) async fn recheck_hand_drained(&self, node: &str) -> Result<Option<Step>> {
        Hold::unless_sighted(self.outside.nomad.sight().await?, &self.settings)?;
        let own_node = self.outside.nomad.own_node().await?;
        let census = self.fresh_census().await?;
        let member = census.members.iter().find(|member| member.node.as_ref().is_some_and(|own| own.id == node));
        let Some((member, fresh)) = member.zip(self.fresh_node(node).await?) else { return Ok(None) };
        Ok(self.plan(&census, |snapshot| drains::adopt(snapshot, member, fresh, own_node.as_deref())))
    }

    pub(super) async fn recheck_retirement(&self, node: &str, needs_activities: bool) -> Result<Option<Step>> {
        // Only some steps need it, so a failure does not stop the others.
        let sight = self.outside.nomad.sight().await.map_err(|error| Hold::Trouble(error.to_string()));
        let sight = sight.and_then(|sight| Hold::unless_sighted(sight, &self.settings));
        let census = self.fresh_census().await?;
        let activities = match needs_activities {
            true => Some(self.cloud().paced(self.outside.cloud.activities(&self.settings.group)).await?),
            false => None,
        };
        let Some(fresh) = self.fresh_node(node).await? else { return Ok(None) };
        let allocs = fresh.work.allocs.iter();
        let retirement = Retirement::of(&fresh.node, allocs, &census.group, &census.members, census.identity);
        let Some(retirement) = retirement else { return Ok(None) };
        if retirement.stage == Stage::Empty {
            self.note_disk_copies(&fresh);
        }
        Ok(self.plan(&census, |snapshot| upkeep::step(snapshot, retirement, Evidence { sight, activities }))?)
    }

    pub(super) async fn recheck_shut_down(&self, node: &str, instance: String) -> Result<Option<Step>> {
        let remembered = self.memory.lock().was_member.get(&instance).copied();
        let was_member = match remembered {
            Some(known) => known,
            None => self.cloud().paced(self.outside.cloud.has_terminated(&self.settings.group, &instance)).await?,
        };
        self.memory.lock().was_member.insert(instance.clone(), was_member);
        let fresh = self.outside.nomad.node(node).await?;
        Ok(fresh.and_then(|node| upkeep::purge_shut_down(Arc::new(node), instance, was_member)))
    }

    pub(super) async fn recheck_failed_order(&self) -> Result<Option<Step>> {
        let nomad = self.outside.nomad;
        let plan = async |census: &Census| nomad.read(|cluster| self.plan(census, |it| withdrawal(it, cluster))).await;
        // A full list is dear, so it is read only when the view shows no work at risk.
        let survey = self.cloud().recent(&self.settings.group, MOST_AGE).await?;
        if plan(&self.census_of(&survey).await?).await?.is_err() {
            return Ok(None);
        }
        Hold::unless_sighted(nomad.sight().await?, &self.settings)?;
        let survey = self.cloud().fresh(&self.settings.group).await?;
        nomad.relist().await?;
        Ok(plan(&self.census_of(&survey).await?).await?.ok())
    }

    pub(super) async fn recheck_never_joined(&self) -> Result<Option<Step>> {
        self.outside.nomad.sync_nodes().await?;
        let census = self.fresh_census().await?;
        let replace = |cluster: &_| self.plan(&census, |snapshot| upkeep::replace_never_joined(snapshot, cluster));
        Ok(self.outside.nomad.read(replace).await?)
    }
}
