//! The status of a policy's groups. It changes nothing, and needs no permit.

use std::time::Duration;

use futures_util::future::join_all;
use tidewright_sdk::{
    Result,
    duration::after,
    target::{Ask, GroupReport, Status},
};

use super::{
    Engine,
    roll::{Roll, Surveyed, Surveys},
};
use crate::{Activities, Cloud, CloudError, LookUp, Nomad, Records, census, lineup::GroupChoice, report};

/// Another policy that has called about a group within this long, and about two intervals, is taken to be live.
const LIVE: Duration = Duration::from_secs(30);

impl<C: Cloud, N: Nomad> Engine<'_, C, N> {
    pub async fn status(&self, ask: Ask) -> Result<Status> {
        let Surveys { groups, left_out } = self.recent_surveys().await?;
        let mut activities = Vec::new();
        let mut unread = None;
        for records in join_all(groups.iter().map(|group| self.read_records(group))).await {
            match records {
                Ok(records) => activities.push(records.activities),
                // Activities explain; only a strict pool depends on them.
                Err(error) if self.lineup.settings.strict.activities => return Err(error.into()),
                Err(error) => {
                    activities.push(Activities::default());
                    unread = Some(error);
                }
            }
        }
        let roll = self.roll_of(groups).await?;
        self.hurry_the_background(&roll);
        let pool = &self.lineup.settings.pool;
        let status = self.outside.nomad.read(|cluster| {
            let sourcing = roll.sourcing(self.lineup.choice, cluster);
            self.shared.planners.with(pool, &roll.target, |planner| planner.sourcing = Some(sourcing));
            roll.plan(|groups| report::status(groups, &activities, cluster, ask))
        });
        let mut status = status.await?;
        status.reach.group.clone_from(&roll.target);
        for neighbour in self.shared.roster.neighbours(&roll.names(), pool, self.now()) {
            status.reach.doomed.extend(neighbour.memory.lock().doomed.iter().cloned());
        }
        status.warnings.splice(..0, left_out);
        status.warnings.extend(self.warnings_of_the_lineup(&roll));
        if let Some(unread) = unread {
            // The last event is unknown, so it may have been just now. A plain host would start a cooldown at every call.
            status.last_event = status.last_event.max((ask != Ask::Plain).then(|| self.now()));
            status.warnings.push(unread.to_string());
        }
        Ok(status)
    }

    /// Also notes a failed launch.
    async fn read_records(&self, Surveyed { engine, survey }: &Surveyed<'_, C, N>) -> Result<Records, CloudError> {
        let settings = &engine.settings;
        let records = match settings.strict.activities {
            true => self.cloud().paced(self.outside.cloud.records(&settings.group)).await?,
            false => self.cloud().records(&settings.group, survey).await?,
        };
        engine.memory.lock().launches.observe(census::unfilled(&survey.group), &records, settings.backoff, self.now());
        Ok(records)
    }

    /// Nothing in Nomad shows that a launch has failed, or that a parked node's instance is back.
    fn hurry_the_background(&self, roll: &Roll<C, N>) {
        for group in &roll.groups {
            let mut memory = group.engine.memory.lock();
            if group.census.stalled > 0 {
                memory.poll_by(self.now());
            } else if !group.census.retirements.is_empty() {
                memory.poll_by(after(self.now(), group.engine.settings.retry_interval));
            }
        }
    }

    fn warnings_of_the_lineup(&self, roll: &Roll<C, N>) -> Vec<String> {
        let naming = &self.lineup.naming;
        let live = LIVE + self.lineup.settings.status_period.saturating_mul(3);
        let shared = |name: String| {
            let other = self.shared.roster.other_naming(&name, naming, live, self.now())?;
            Some(format!(
                "{name} is also scaled by the policy for {other}, so both count its nodes; keep it in one policy"
            ))
        };
        let mut warnings: Vec<String> = roll.names().into_iter().filter_map(shared).collect();
        let unpriced = roll.groups.iter().find(|group| group.census.price().is_none());
        if let Some(group) = unpriced.filter(|_| roll.groups.len() > 1 && self.lineup.choice == GroupChoice::Cheapest) {
            warnings.push(format!(
                "the price of {} is unknown, so group_choice \"cheapest\" acts as \"ordered\"; tag it with tidewright/price",
                group.engine.settings.group
            ));
        }
        warnings
    }

    /// Each group's shape, price, counts and backoff.
    pub async fn groups(&self) -> Result<Vec<GroupReport>> {
        let roll = self.roll_of(self.recent_surveys().await?.groups).await?;
        let reports = self.outside.nomad.read(|cluster| {
            let sourcing = roll.sourcing(self.lineup.choice, cluster);
            roll.plan(|groups| report::groups(groups, &sourcing))
        });
        Ok(reports.await?)
    }

    /// The look-ups that are due. A policy's only group needs none, unless it is empty and its last nodes were too small.
    pub async fn look_ups(&self) -> Result<Vec<LookUp>> {
        let settings = &self.lineup.settings;
        let has_hopeless_work =
            self.shared.planners.with_all(&settings.pool, |all| all.values().any(|planner| planner.has_hopeless_work));
        if !settings.is_one_of_several && !has_hopeless_work {
            return Ok(Vec::new());
        }
        let needs_one = |group: &Surveyed<C, N>| settings.is_one_of_several || group.survey.group.instances.is_empty();
        let begin = |group: Surveyed<C, N>| {
            LookUp::begin(&group.engine.memory, &group.survey, settings.is_one_of_several, self.now())
        };
        Ok(self.recent_surveys().await?.groups.into_iter().filter(needs_one).filter_map(begin).collect())
    }
}
