//! Starts the drains that the cloud's notices call for, and orders their replacements.

use std::collections::BTreeSet;

use tidewright_nomad::Cluster;
use tidewright_sdk::{Error, Result, target::Intent};

use super::{Engine, muster::Muster};
use crate::{
    Cloud, Nomad, Notice, Threat,
    member::Standing,
    plan::{
        Step, forced,
        order::{self, Shares},
    },
    writers::Writing,
};

/// Of some notices, by instance.
#[derive(Default)]
pub struct Heeded {
    /// Their drains are recorded, or they need none.
    pub done: BTreeSet<String>,
    /// They are in the policy's groups, and must be tried again.
    pub failed: BTreeSet<String>,
}

impl<C: Cloud, N: Nomad> Engine<'_, C, N> {
    /// Without an `intent` there is no `max` to keep to, so ordering is left to the policy.
    pub async fn heed(&self, notices: &[Notice], intent: Option<Intent>) -> Result<Heeded> {
        let names = self.names().await?;
        let writing = self.shared.writers.lock(&names, &self.lineup.settings.pool).await;
        let muster = self.fresh_muster(&names).await?;
        let mut heeded = Heeded::default();
        let mut shares = Shares::new();
        for notice in notices {
            match self.heed_one(&muster, notice, intent, &mut shares, &writing).await {
                Ok(true) => drop(heeded.done.insert(notice.instance.clone())),
                Ok(false) => {}
                Err(error) => {
                    tracing::warn!("the notice for {} will be tried again: {error}", notice.instance);
                    heeded.failed.insert(notice.instance.clone());
                }
            }
        }
        let max = intent.unwrap_or_default().max;
        if let Err(error) = self.order_replacements(&muster, &shares, max, &writing, |_, _| {}).await {
            tracing::warn!("the replacement of interrupted nodes is left to their policy: {error}");
        }
        Ok(heeded)
    }

    /// Returns false if the instance is in none of the groups. Its replacement is added to `shares`.
    async fn heed_one(
        &self,
        muster: &Muster<'_, C, N>,
        notice: &Notice,
        intent: Option<Intent>,
        shares: &mut Shares,
        writing: &Writing<'_>,
    ) -> Result<bool> {
        let Some((index, member)) = muster.find(&notice.instance) else { return Ok(false) };
        if member.standing == Standing::NotJoined {
            return Err(Error::failed("it has not joined Nomad yet"));
        }
        let group = &muster.groups[index];
        let Some(node) = member.node.as_ref().filter(|_| member.standing != Standing::OutsidePool) else {
            return Ok(true);
        };
        let source = self.outside.nomad.read(|cluster| {
            let sourcing = muster.sourcing(self.lineup.choice, cluster);
            muster.plan(|groups| {
                let ceiling = intent?.max.saturating_add(self.lineup.settings.max_surge);
                let has_room = order::held(groups) + shares.values().sum::<u32>() < ceiling;
                let source = order::source_for(node, &groups[index], groups, &sourcing, shares).filter(|_| has_room)?;
                Some(sourcing.sources[source].name.clone())
            })
        });
        let source = source.await?.filter(|_| notice.threat != Threat::Stopped);
        let loses_batch_work = self.outside.nomad.read(Cluster::loses_batch_work_at_a_deadline).await?;

        let Some(fresh) = group.engine.fresh_node(&node.id).await? else { return Ok(true) };
        let leaves_a_gap = fresh.node.is_serving() && member.standing == Standing::Serving;
        let step =
            group.engine.plan(&group.census, |it| forced::on_notice(it, member, notice, fresh, loses_batch_work));
        let Some(mut step) = step else { return Ok(true) };
        if let Step::StartDrain { mark, .. } = &mut step {
            mark.refill |= leaves_a_gap && source.is_none();
        }
        group.engine.write(&step, writing).await?;
        if let Some(source) = source.filter(|_| leaves_a_gap) {
            *shares.entry(source).or_default() += 1;
        }
        Ok(true)
    }
}
