//! Allocations, and the evaluations that could not place theirs.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use serde::Deserialize;
use serde_json::value::RawValue;

use crate::{
    Binding, Device, GroupId, Job, JobId, JobKind, Resources,
    equipment::{Amounts, RawDevice},
    network::{RawNetwork, RawPort},
    or_default,
    resources::{self, Lifecycle, TaskAmounts, amount},
};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ClientStatus {
    #[default]
    Running,
    #[serde(alias = "complete", alias = "failed", alias = "lost")]
    Ended,
    /// Its node is disconnected. It may be running, and Nomad replaces it.
    Unknown,
    /// Also any status that is new to us: it may be running.
    #[serde(other)]
    Pending,
}

/// Reads the list's short form, the stream's form and the full object alike.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(from = "Raw")]
pub struct Alloc {
    pub id: Box<str>,
    pub node: Arc<str>,
    pub group: Arc<GroupId>,
    /// The stream does not say; the cluster fills it in.
    pub kind: Option<JobKind>,
    /// Only the list says.
    pub job_version: Option<u64>,
    /// When the scheduler last changed it. The list does not say.
    pub planned_index: u64,
    pub status: ClientStatus,
    /// Whether Nomad has told it to stop.
    pub stopping: bool,
    pub modify_index: u64,
    /// What the scheduler has set aside for it.
    pub resources: Resources,
    pub ports: Box<[Binding]>,
    pub devices: Box<[Device]>,
    /// What it takes cannot be read, so nothing can be said of its node's room.
    pub is_unjudged: bool,
}

impl Alloc {
    pub fn is_system(&self) -> bool {
        self.kind == Some(JobKind::System)
    }

    pub fn is_batch(&self) -> bool {
        self.kind == Some(JobKind::Batch)
    }

    /// Its group and its short ID, for people.
    pub fn label(&self) -> String {
        format!("{} ({:.8})", self.group, self.id)
    }

    /// Whether it runs, or will, and is meant to.
    pub fn is_wanted(&self) -> bool {
        !self.stopping && self.status != ClientStatus::Ended
    }

    /// Whether Nomad seeks no other in its place. An old version runs on while its canary or successor is blocked.
    pub fn fills_a_place_of(&self, job: &Job) -> bool {
        let is_current =
            self.job_version.map_or(self.planned_index >= job.job_modify_index, |version| version >= job.version);
        is_current && self.is_wanted() && self.status != ClientStatus::Unknown
    }

    /// Whether Nomad would start it elsewhere if its node were drained.
    pub fn must_move(&self) -> bool {
        self.is_wanted() && self.kind.unwrap_or_default() == JobKind::Service
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Raw {
    #[serde(rename = "ID")]
    id: String,
    #[serde(rename = "NodeID")]
    node_id: String,
    namespace: String,
    #[serde(rename = "JobID")]
    job_id: String,
    task_group: String,
    job_type: Option<JobKind>,
    job: Option<RawJob>,
    job_version: Option<u64>,
    alloc_modify_index: u64,
    client_status: ClientStatus,
    desired_status: String,
    modify_index: u64,
    allocated_resources: Option<Box<RawValue>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct RawJob {
    r#type: Option<JobKind>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct RawResources {
    #[serde(deserialize_with = "or_default")]
    tasks: BTreeMap<String, RawTask>,
    #[serde(deserialize_with = "or_default")]
    task_lifecycles: BTreeMap<String, Option<Lifecycle>>,
    shared: RawShared,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct RawTask {
    cpu: Amounts,
    memory: Amounts,
    #[serde(deserialize_with = "or_default")]
    networks: Vec<RawNetwork>,
    #[serde(deserialize_with = "or_default")]
    devices: Vec<RawDevice>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct RawShared {
    #[serde(rename = "DiskMB")]
    disk: i64,
    #[serde(deserialize_with = "or_default")]
    ports: Vec<RawPort>,
}

impl From<Raw> for Alloc {
    fn from(raw: Raw) -> Self {
        let read = raw.allocated_resources.map(|text| serde_json::from_str::<RawResources>(text.get()));
        let is_unjudged = matches!(read, Some(Err(_)));
        let RawResources { tasks, task_lifecycles, shared } = read.and_then(Result::ok).unwrap_or_default();
        let amounts = tasks.iter().map(|(name, task)| TaskAmounts {
            lifecycle: task_lifecycles.get(name).and_then(Option::as_ref),
            takes: task.cpu.resources() + task.memory.resources(),
        });
        let task_ports = tasks.values().flat_map(|task| &task.networks).flat_map(RawNetwork::bindings);
        let ports: BTreeSet<_> = shared.ports.iter().filter_map(RawPort::binding).chain(task_ports).collect();
        Self {
            is_unjudged,
            resources: Resources { disk: amount(shared.disk), ..resources::peak(amounts) },
            ports: ports.into_iter().collect(),
            devices: tasks.values().flat_map(|task| &task.devices).map(RawDevice::device).collect(),
            id: raw.id.into(),
            node: raw.node_id.into(),
            group: Arc::new(GroupId { job: JobId { namespace: raw.namespace, id: raw.job_id }, name: raw.task_group }),
            kind: raw.job_type.or(raw.job.and_then(|job| job.r#type)),
            job_version: raw.job_version,
            planned_index: raw.alloc_modify_index,
            status: raw.client_status,
            stopping: raw.desired_status != "run",
            modify_index: raw.modify_index,
        }
    }
}

/// What an evaluation is waiting to place.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(from = "RawEvaluation")]
pub struct Blocked {
    pub id: String,
    pub job: JobId,
    pub job_modify_index: u64,
    pub modify_index: u64,
    /// Each group's unplaced count. Empty unless the evaluation is blocked.
    pub groups: Vec<(String, u32)>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct RawEvaluation {
    #[serde(rename = "ID")]
    id: String,
    namespace: String,
    #[serde(rename = "JobID")]
    job_id: String,
    job_modify_index: u64,
    modify_index: u64,
    status: String,
    #[serde(rename = "FailedTGAllocs", deserialize_with = "or_default")]
    failed: BTreeMap<String, RawFailure>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct RawFailure {
    coalesced_failures: u32,
}

impl From<RawEvaluation> for Blocked {
    fn from(raw: RawEvaluation) -> Self {
        let failed = raw.failed.into_iter().filter(|_| raw.status == "blocked");
        Self {
            groups: failed.map(|(group, failure)| (group, failure.coalesced_failures.saturating_add(1))).collect(),
            id: raw.id,
            job: JobId { namespace: raw.namespace, id: raw.job_id },
            job_modify_index: raw.job_modify_index,
            modify_index: raw.modify_index,
        }
    }
}
