//! The `nomad-target` target: a task group's count.

mod scales;

use std::sync::Arc;

use jiff::Timestamp;
use scales::Scales;
use serde_json::json;
use tidewright_nomad::{Client, GroupId, JobId};
use tidewright_sdk::{
    Config, Description, Error, Key, KeyType, Plugin, Result, Target,
    target::{self, Action, Ask, Status},
};

struct NomadTarget {
    client: Client,
    scales: Scales,
    /// For a policy that names none.
    namespace: String,
}

impl Plugin for NomadTarget {
    fn describe() -> Description {
        let text = |name| Key::policy(name, KeyType::Text);
        Description::new("nomad-target", env!("CARGO_PKG_VERSION"))
            .with_keys([text("Job").required(), text("Group").required(), text("Namespace").default("default")])
            .with_keys(tidewright_nomad::keys())
    }

    async fn configure(config: Config, _: Option<&Self>) -> Result<Self> {
        let client = Client::new(&config)?;
        let namespace = config.text("nomad_namespace").filter(|name| *name != "*").unwrap_or("default").into();
        Ok(Self { scales: Scales::new(client.clone()), client, namespace })
    }
}

impl NomadTarget {
    fn group(&self, policy: &Config) -> Result<GroupId> {
        let job = JobId {
            namespace: policy.text("Namespace").unwrap_or(&self.namespace).into(),
            id: policy.required("Job")?.into(),
        };
        Ok(GroupId { job, name: policy.required("Group")?.into() })
    }
}

impl Target for NomadTarget {
    async fn status(self: Arc<Self>, policy: Config, _: Ask) -> Result<Status> {
        let group = self.group(&policy)?;
        self.scales.watched(&group.job).await?.status(&group)
    }

    async fn scale(self: Arc<Self>, policy: Config, action: Action) -> Result<()> {
        let group = self.group(&policy)?;
        // Nomad has no check-and-set for this, scales stopped jobs, and makes a job version of an unchanged count.
        let status = self.scales.fresh(&group.job).await?.status(&group)?;
        let count = status.capacity().count();
        status.not_ready.map_or(Ok(()), |why| Err(Error::Declined(why)))?;
        action.check_count(count)?;
        if action.count == Some(count) {
            return Err(Error::declined(format!("the count is {count} already")));
        } else if action.permit_until.is_some_and(|until| until <= Timestamp::now()) {
            return Err(Error::declined("its permit has run out"));
        }
        // With no count, Nomad records only the event.
        let body = json!({ "Count": action.count, "Target": { "Job": group.job.id, "Group": group.name }, "Message": action.reason, "Meta": action.meta });
        let sent = self
            .client
            .put::<serde_json::Value>(&["job", &group.job.id, "scale"], &[("namespace", &group.job.namespace)], &body)
            .await;
        self.scales.forget(&group.job);
        match sent {
            Err(tidewright_nomad::Error::Refused { text, .. }) if text.contains("active deployment") => {
                Err(Error::declined("a deployment is running, and Nomad allows no scaling until it ends"))
            }
            other => Ok(other.map(drop)?),
        }
    }
}

fn main() -> std::process::ExitCode {
    target::serve::<NomadTarget>()
}
