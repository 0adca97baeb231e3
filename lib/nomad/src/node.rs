//! A Nomad client node, reduced to what scaling needs.

use std::{collections::BTreeMap, ops::RangeInclusive};

use serde::{Deserialize, de::IgnoredAny};

use crate::{Resources, or_default, resources::Network};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum NodeStatus {
    #[default]
    Ready,
    Initializing,
    /// Also `disconnected`, and any status that is new to us.
    #[serde(other)]
    Down,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum DrainStatus {
    Draining,
    Complete,
    #[default]
    #[serde(other)]
    Canceled,
}

/// It outlives the drain, and even the node becoming eligible again.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct LastDrain {
    pub status: DrainStatus,
    #[serde(deserialize_with = "or_default")]
    pub meta: BTreeMap<String, String>,
    /// RFC 3339.
    #[serde(deserialize_with = "or_default")]
    pub started_at: String,
}

/// The node events that concern drains and eligibility.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NodeEvent {
    DrainSet,
    DrainComplete,
    DrainDisabled,
    /// A drain update or an eligibility change.
    Changed,
}

/// A sorted string map in two allocations, because thousands of nodes have sixty attributes each.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Attributes {
    text: Box<str>,
    /// Where each key starts, its value starts, and its value ends.
    spans: Box<[[u32; 3]]>,
}

impl Attributes {
    pub fn get(&self, key: &str) -> Option<&str> {
        let part = |from: u32, to: u32| self.text.get(from as usize..to as usize).unwrap_or_default();
        let found = self.spans.binary_search_by(|[start, middle, _]| part(*start, *middle).cmp(key)).ok()?;
        self.spans.get(found).map(|[_, middle, end]| part(*middle, *end))
    }
}

impl<K: AsRef<str> + Ord, V: AsRef<str>> FromIterator<(K, V)> for Attributes {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(pairs: I) -> Self {
        let mut text = String::new();
        let mut push = |part: &str| {
            text.push_str(part);
            text.len() as u32
        };
        let sorted: BTreeMap<K, V> = pairs.into_iter().collect();
        let spans = sorted.iter().map(|(key, value)| [push(""), push(key.as_ref()), push(value.as_ref())]).collect();
        Self { text: text.into(), spans }
    }
}

/// A number of like devices.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Device {
    /// `vendor/type/model` on a node or an allocation. A job may give only `type` or `vendor/type`.
    pub name: String,
    pub count: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(from = "Raw")]
pub struct Node {
    pub id: String,
    pub name: String,
    pub datacenter: String,
    pub class: String,
    pub pool: String,
    /// Equal for nodes that agree in every attribute and meta key that is not `unique`.
    pub computed_class: String,
    pub status: NodeStatus,
    /// Unix seconds.
    pub status_since: i64,
    pub ineligible: bool,
    pub draining: bool,
    /// RFC 3339; empty without a drain or a deadline.
    pub drain_deadline: String,
    pub last_drain: Option<LastDrain>,
    /// Oldest first, each with its Raft index. Nomad keeps only ten events of all kinds.
    pub events: Vec<(u64, NodeEvent)>,
    pub create_index: u64,
    pub modify_index: u64,
    pub attributes: Attributes,
    pub meta: Attributes,
    /// Less what is reserved.
    pub capacity: Resources,
    pub mhz_per_core: u64,
    pub reserved_ports: Vec<RangeInclusive<u16>>,
    pub devices: Vec<Device>,
    /// Those that are detected and healthy.
    pub drivers: Vec<String>,
    /// Each name, and whether it is read-only.
    pub host_volumes: Vec<(String, bool)>,
    pub network_modes: Vec<String>,
    pub host_networks: Vec<String>,
}

impl Node {
    /// Whether it takes work now.
    pub fn is_serving(&self) -> bool {
        self.status == NodeStatus::Ready && !self.ineligible && !self.draining
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Raw {
    #[serde(rename = "ID")]
    id: String,
    name: String,
    datacenter: String,
    node_class: String,
    node_pool: String,
    computed_class: String,
    status: NodeStatus,
    status_updated_at: i64,
    scheduling_eligibility: String,
    drain_strategy: Option<RawDrain>,
    last_drain: Option<LastDrain>,
    #[serde(deserialize_with = "or_default")]
    events: Vec<RawEvent>,
    create_index: u64,
    modify_index: u64,
    #[serde(deserialize_with = "or_default")]
    attributes: BTreeMap<String, String>,
    #[serde(deserialize_with = "or_default")]
    meta: BTreeMap<String, String>,
    #[serde(deserialize_with = "or_default")]
    node_resources: RawResources,
    #[serde(deserialize_with = "or_default")]
    reserved_resources: RawReserved,
    #[serde(deserialize_with = "or_default")]
    drivers: BTreeMap<String, Option<Health>>,
    #[serde(deserialize_with = "or_default")]
    host_volumes: BTreeMap<String, RawVolume>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct RawDrain {
    #[serde(deserialize_with = "or_default")]
    force_deadline: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct RawEvent {
    message: String,
    subsystem: String,
    create_index: u64,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct RawResources {
    cpu: Amounts,
    memory: Amounts,
    disk: Amounts,
    #[serde(deserialize_with = "or_default")]
    networks: Vec<Network>,
    #[serde(deserialize_with = "or_default")]
    node_networks: Vec<RawInterface>,
    #[serde(deserialize_with = "or_default")]
    devices: Vec<RawDevice>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct RawReserved {
    cpu: Amounts,
    memory: Amounts,
    disk: Amounts,
    networks: RawPorts,
}

/// The fields of Nomad's `Cpu`, `Memory` and `Disk` objects.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub(crate) struct Amounts {
    pub cpu_shares: i64,
    total_cpu_cores: u64,
    #[serde(
        alias = "ReservableCpuCores",
        alias = "ReservedCpuCores",
        alias = "ReservedCores",
        deserialize_with = "or_default"
    )]
    cores: Vec<IgnoredAny>,
    #[serde(rename = "MemoryMB")]
    memory_mb: i64,
    #[serde(rename = "DiskMB")]
    disk_mb: i64,
}

impl Amounts {
    pub fn resources(&self) -> Resources {
        let amount = |signed: i64| signed.try_into().unwrap_or(0);
        Resources {
            cpu: amount(self.cpu_shares),
            memory: amount(self.memory_mb),
            disk: amount(self.disk_mb),
            cores: self.cores.len() as u64,
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct RawPorts {
    reserved_host_ports: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct RawInterface {
    #[serde(deserialize_with = "or_default")]
    addresses: Vec<RawAddress>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct RawAddress {
    alias: String,
    reserved_ports: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub(crate) struct RawDevice {
    vendor: String,
    r#type: String,
    name: String,
    /// On a node.
    #[serde(deserialize_with = "or_default")]
    instances: Vec<Health>,
    /// On an allocation.
    #[serde(rename = "DeviceIDs", deserialize_with = "or_default")]
    device_ids: Vec<IgnoredAny>,
}

impl RawDevice {
    pub fn device(&self) -> Device {
        let count = self.device_ids.len() + self.instances.iter().filter(|instance| instance.healthy).count();
        Device { name: format!("{}/{}/{}", self.vendor, self.r#type, self.name), count: count as u64 }
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Health {
    detected: bool,
    healthy: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct RawVolume {
    read_only: bool,
}

impl RawEvent {
    fn kind(&self) -> Option<NodeEvent> {
        match self.message.as_str() {
            "Node drain strategy set" => Some(NodeEvent::DrainSet),
            "Node drain complete" => Some(NodeEvent::DrainComplete),
            "Node drain disabled" => Some(NodeEvent::DrainDisabled),
            other => (self.subsystem == "Drain" || other.contains("eligible")).then_some(NodeEvent::Changed),
        }
    }
}

/// Reads `22,8000-8100`.
fn port_ranges(text: &str) -> impl Iterator<Item = RangeInclusive<u16>> {
    text.split(',').filter_map(|part| {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        Some(first.trim().parse().ok()?..=last.trim().parse().ok()?)
    })
}

impl From<Raw> for Node {
    fn from(raw: Raw) -> Self {
        let (has, reserved) = (&raw.node_resources, &raw.reserved_resources);
        let total = |parts: [&Amounts; 3]| parts.into_iter().map(Amounts::resources).sum::<Resources>();
        let addresses = || has.node_networks.iter().flat_map(|interface| &interface.addresses);
        let port_lists =
            addresses().map(|address| &address.reserved_ports).chain([&reserved.networks.reserved_host_ports]);
        let works = |health: &Option<Health>| health.as_ref().is_some_and(|health| health.detected && health.healthy);
        Self {
            capacity: total([&has.cpu, &has.memory, &has.disk]).less(total([
                &reserved.cpu,
                &reserved.memory,
                &reserved.disk,
            ])),
            mhz_per_core: has.cpu.resources().cpu.checked_div(has.cpu.total_cpu_cores).unwrap_or(0),
            reserved_ports: port_lists.flat_map(|list| port_ranges(list)).collect(),
            devices: has.devices.iter().map(RawDevice::device).collect(),
            network_modes: has
                .networks
                .iter()
                .map(|network| if network.mode.is_empty() { "host".into() } else { network.mode.clone() })
                .collect(),
            host_networks: addresses().map(|address| address.alias.clone()).collect(),
            drivers: raw.drivers.into_iter().filter(|(_, health)| works(health)).map(|(name, _)| name).collect(),
            host_volumes: raw.host_volumes.into_iter().map(|(name, volume)| (name, volume.read_only)).collect(),
            events: raw.events.iter().filter_map(|event| Some((event.create_index, event.kind()?))).collect(),
            id: raw.id,
            name: raw.name,
            datacenter: raw.datacenter,
            class: raw.node_class,
            computed_class: raw.computed_class,
            pool: if raw.node_pool.is_empty() { "default".into() } else { raw.node_pool },
            status: raw.status,
            status_since: raw.status_updated_at,
            ineligible: raw.scheduling_eligibility != "eligible",
            draining: raw.drain_strategy.is_some(),
            // Go's zero time, which Nomad writes as null or as the year 1, stands for "no deadline".
            drain_deadline: raw
                .drain_strategy
                .map(|drain| drain.force_deadline)
                .filter(|time| !time.starts_with("0001"))
                .unwrap_or_default(),
            last_drain: raw.last_drain,
            create_index: raw.create_index,
            modify_index: raw.modify_index,
            attributes: raw.attributes.into_iter().collect(),
            meta: raw.meta.into_iter().collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_capacity_less_reservations_and_tolerates_nulls() {
        let node: Node = serde_json::from_str(
            r#"{"ID":"n","Status":"disconnected","SchedulingEligibility":"eligible","Meta":null,"Events":null,
                "Attributes":{"b":"2","a":"","é":"3"},
                "NodeResources":{"Cpu":{"CpuShares":4000,"TotalCpuCores":4,"ReservableCpuCores":[0,1,2,3]},"Memory":{"MemoryMB":2048},"Devices":null},
                "ReservedResources":{"Cpu":{"CpuShares":100,"ReservedCpuCores":[0]},"Memory":{"MemoryMB":102},"Networks":{"ReservedHostPorts":"22, 80-82"}}}"#,
        )
        .unwrap();
        assert_eq!(node.capacity, Resources { cpu: 3900, memory: 1946, disk: 0, cores: 3 });
        assert_eq!((node.mhz_per_core, node.status, node.pool.as_str()), (1000, NodeStatus::Down, "default"));
        assert_eq!(node.reserved_ports, [22..=22, 80..=82]);
        assert_eq!(["a", "b", "é", "c"].map(|key| node.attributes.get(key)), [Some(""), Some("2"), Some("3"), None]);
    }
}

#[test]
fn a_drain_with_no_deadline_has_null_times() {
    let node: Node = serde_json::from_str(
        r#"{"DrainStrategy":{"ForceDeadline":null},"LastDrain":{"Status":"draining","StartedAt":null}}"#,
    )
    .unwrap();
    assert!(node.draining && node.drain_deadline.is_empty());
}
