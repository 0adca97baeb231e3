//! A job, reduced to what decides where its groups can run.

use std::{collections::BTreeMap, fmt};

use serde::Deserialize;

use crate::{
    Device, Resources, or_default,
    resources::{self, Lifecycle, Network},
};

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct JobId {
    pub namespace: String,
    pub id: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct GroupId {
    pub job: JobId,
    pub name: String,
}

impl fmt::Display for GroupId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}/{}", self.job.namespace, self.job.id, self.name)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum JobKind {
    Batch,
    System,
    Sysbatch,
    /// Also any type that is new to us, since a service is what must not be stranded.
    #[default]
    #[serde(other)]
    Service,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default)]
pub struct Constraint {
    #[serde(rename = "LTarget")]
    pub left: String,
    #[serde(rename = "Operand")]
    pub operator: String,
    #[serde(rename = "RTarget")]
    pub right: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Volume {
    pub r#type: String,
    pub source: String,
    pub read_only: bool,
    pub per_alloc: bool,
    pub sticky: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(from = "RawGroup")]
pub struct Group {
    pub name: String,
    pub count: u32,
    /// The group's own and its tasks'.
    pub constraints: Vec<Constraint>,
    pub drivers: Vec<String>,
    /// `cpu` leaves out the MHz of reserved cores, which depend on the node.
    pub ask: Resources,
    pub static_ports: Vec<u16>,
    pub network_mode: Option<String>,
    pub host_networks: Vec<String>,
    pub devices: Vec<Device>,
    pub has_device_constraints: bool,
    pub wants_numa: bool,
    pub volumes: Vec<Volume>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Job {
    #[serde(rename = "ID")]
    pub id: String,
    pub namespace: String,
    #[serde(rename = "Type")]
    pub kind: JobKind,
    pub stop: bool,
    pub version: u64,
    pub job_modify_index: u64,
    /// Globs.
    #[serde(deserialize_with = "or_default")]
    pub datacenters: Vec<String>,
    pub node_pool: String,
    #[serde(deserialize_with = "or_default")]
    pub constraints: Vec<Constraint>,
    #[serde(rename = "TaskGroups", deserialize_with = "or_default")]
    pub groups: Vec<Group>,
}

impl Job {
    pub fn key(&self) -> JobId {
        JobId { namespace: self.namespace.clone(), id: self.id.clone() }
    }

    pub fn group(&self, name: &str) -> Option<&Group> {
        self.groups.iter().find(|group| group.name == name)
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct RawGroup {
    name: String,
    count: u32,
    #[serde(deserialize_with = "or_default")]
    constraints: Vec<Constraint>,
    #[serde(deserialize_with = "or_default")]
    tasks: Vec<RawTask>,
    #[serde(deserialize_with = "or_default")]
    networks: Vec<Network>,
    #[serde(deserialize_with = "or_default")]
    volumes: BTreeMap<String, Volume>,
    #[serde(deserialize_with = "or_default")]
    ephemeral_disk: RawDisk,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct RawDisk {
    #[serde(rename = "SizeMB")]
    size: u64,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct RawTask {
    driver: String,
    lifecycle: Option<Lifecycle>,
    #[serde(deserialize_with = "or_default")]
    constraints: Vec<Constraint>,
    #[serde(deserialize_with = "or_default")]
    resources: RawAsk,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct RawAsk {
    #[serde(rename = "CPU")]
    cpu: u64,
    cores: u64,
    #[serde(rename = "MemoryMB")]
    memory: u64,
    #[serde(deserialize_with = "or_default")]
    networks: Vec<Network>,
    #[serde(deserialize_with = "or_default")]
    devices: Vec<RawDeviceAsk>,
    #[serde(rename = "NUMA", deserialize_with = "or_default")]
    numa: RawNuma,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct RawNuma {
    affinity: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct RawDeviceAsk {
    name: String,
    count: u64,
    #[serde(deserialize_with = "or_default")]
    constraints: Vec<Constraint>,
}

impl From<RawGroup> for Group {
    fn from(raw: RawGroup) -> Self {
        let asks = || raw.tasks.iter().map(|task| &task.resources);
        let ports = || raw.networks.iter().chain(asks().flat_map(|ask| &ask.networks)).flat_map(Network::ports);
        let devices = || asks().flat_map(|ask| &ask.devices);
        let amounts = raw.tasks.iter().map(|RawTask { lifecycle, resources: ask, .. }| {
            (lifecycle.as_ref(), Resources { cpu: ask.cpu, memory: ask.memory, disk: 0, cores: 0 })
        });
        Self {
            // Each task gets cores of its own, whenever it runs.
            ask: Resources {
                disk: raw.ephemeral_disk.size,
                cores: asks().map(|ask| ask.cores).sum(),
                ..resources::peak(amounts)
            },
            static_ports: resources::numbers(ports()),
            network_mode: raw
                .networks
                .first()
                .map(|network| if network.mode.is_empty() { "host".into() } else { network.mode.clone() }),
            host_networks: ports().map(|port| port.host_network.clone()).filter(|name| !name.is_empty()).collect(),
            devices: devices().map(|ask| Device { name: ask.name.clone(), count: ask.count }).collect(),
            has_device_constraints: devices().any(|ask| !ask.constraints.is_empty()),
            wants_numa: asks().any(|ask| ask.numa.affinity == "require"),
            drivers: raw.tasks.iter().map(|task| task.driver.clone()).collect(),
            constraints: raw
                .constraints
                .into_iter()
                .chain(raw.tasks.into_iter().flat_map(|task| task.constraints))
                .collect(),
            volumes: raw.volumes.into_values().collect(),
            name: raw.name,
            count: raw.count,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tasks_before_the_main_ones_share_their_room() {
        let group: Group = serde_json::from_str(
            r#"{"EphemeralDisk":{"SizeMB":300},"Networks":[{"ReservedPorts":[{"Value":80}],"DynamicPorts":[{"Value":0}]}],"Tasks":[
                {"Resources":{"CPU":100,"MemoryMB":500}},
                {"Resources":{"CPU":400,"MemoryMB":50},"Lifecycle":{"Hook":"prestart"}},
                {"Resources":{"CPU":10,"MemoryMB":20},"Lifecycle":{"Hook":"prestart","Sidecar":true}}]}"#,
        )
        .unwrap();
        assert_eq!(
            (group.ask, group.static_ports),
            (Resources { cpu: 410, memory: 520, disk: 300, cores: 0 }, vec![80])
        );
    }
}
