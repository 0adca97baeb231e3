//! A fresh read of what a node's machine is still needed for.

use serde::Deserialize;
use serde_json::value::RawValue;

use crate::{Alloc, Client, ClientStatus, Error, or_default};

#[derive(Clone, Debug, Default)]
pub struct Work {
    /// Also those that have ended.
    pub allocs: Vec<Alloc>,
    /// Allocations elsewhere that have yet to copy their `ephemeral_disk` from this node. They start to copy only after
    /// the allocation that they replace has ended.
    pub copying: Vec<Alloc>,
}

/// What an allocation leaves to the next.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Succession {
    next_allocation: String,
    task_group: String,
    #[serde(deserialize_with = "or_default")]
    job: RawJob,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct RawJob {
    #[serde(deserialize_with = "or_default")]
    task_groups: Vec<RawGroup>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct RawGroup {
    name: String,
    #[serde(deserialize_with = "or_default")]
    ephemeral_disk: RawDisk,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct RawDisk {
    migrate: bool,
}

impl Succession {
    fn hands_its_disk_on(&self) -> bool {
        let migrates = |group: &RawGroup| group.name == self.task_group && group.ephemeral_disk.migrate;
        !self.next_allocation.is_empty() && self.job.task_groups.iter().any(migrates)
    }
}

impl Client {
    pub async fn work_on(&self, node: &str) -> Result<Work, Error> {
        let texts: Option<Vec<Box<RawValue>>> = self.get(&["node", node, "allocations"], &[("namespace", "*")]).await?;
        let unreadable = |error: serde_json::Error| Error::Unreadable {
            call: format!("/v1/node/{node}/allocations"),
            why: error.to_string(),
        };
        let mut work = Work::default();
        for text in texts.into_iter().flatten() {
            let alloc: Alloc = serde_json::from_str(text.get()).map_err(unreadable)?;
            let succession: Succession = serde_json::from_str(text.get()).map_err(unreadable)?;
            if succession.hands_its_disk_on() {
                let query = [("namespace", alloc.group.job.namespace.as_str())];
                let next: Option<Alloc> = self.find(&["allocation", &succession.next_allocation], &query).await?;
                work.copying.extend(next.filter(|next| next.is_wanted() && next.status == ClientStatus::Pending));
            }
            work.allocs.push(alloc);
        }
        Ok(work)
    }
}
