//! A group's status. It changes nothing, and needs no permit.

use tidewright_sdk::{
    Result,
    duration::after,
    target::{Ask, Status},
};

use super::Engine;
use crate::{Activities, Cloud, Nomad, report};

impl<C: Cloud, N: Nomad> Engine<'_, C, N> {
    pub async fn status(&self, ask: Ask) -> Result<Status> {
        let name = &self.settings.group;
        let survey = self.cloud().recent(name, self.settings.status_period).await?;
        // Activities explain; only a strict pool depends on them.
        let activities = match self.settings.strict.activities {
            true => Ok(self.cloud().paced(self.outside.cloud.activities(name)).await?),
            false => self.cloud().activities(name, &survey).await,
        };
        let census = self.census_of(&survey, self.settings, &self.memory).await?;
        // Nothing in Nomad shows that a parked node's instance is back.
        if !census.retirements.is_empty() {
            self.memory.lock().poll_by(after(self.now(), self.settings.retry_interval));
        }
        let status = self.outside.nomad.read(|cluster| {
            let unknown = Activities::default();
            let activities = activities.as_ref().unwrap_or(&unknown);
            let mut status = self.plan(&census, |snapshot| report::status(snapshot, cluster, activities));
            if ask == Ask::Members {
                status.members = report::members(&census, cluster, self.settings);
            }
            status
        });
        let mut status = status.await?;
        for neighbour in self.shared.roster.neighbours(self.settings, self.now()) {
            status.reach.doomed.extend(neighbour.memory.lock().doomed.iter().cloned());
        }
        if let Err(unread) = activities {
            // The last event is unknown, so it may have been just now. A plain host would start a cooldown at every call.
            status.last_event = status.last_event.max((ask != Ask::Plain).then(|| self.now()));
            status.warnings.push(unread.to_string());
        }
        Ok(status)
    }
}
