//! A Nomad client node, reduced to what scaling needs.

use std::{collections::BTreeMap, ops::RangeInclusive};

use serde::Deserialize;
use serde_json::value::RawValue;

use crate::{Address, Device, HostVolume, Resources, equipment::Equipment, known, or_default};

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
        let found = self.spans.binary_search_by(|span| self.pair(span).0.cmp(key)).ok()?;
        self.spans.get(found).map(|span| self.pair(span).1)
    }

    /// Keys and values, in the order of the keys.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.spans.iter().map(|span| self.pair(span))
    }

    fn pair(&self, [start, middle, end]: &[u32; 3]) -> (&str, &str) {
        let part = |from: u32, to: u32| self.text.get(from as usize..to as usize).unwrap_or_default();
        (part(*start, *middle), part(*middle, *end))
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

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(try_from = "Box<RawValue>")]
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
    /// It joined ineligible, as with `default_ineligible`, and nobody has changed that or drained it.
    pub never_eligible: bool,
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
    /// In the order that the scheduler tries them.
    pub addresses: Vec<Address>,
    pub dynamic_ports: Option<RangeInclusive<u16>>,
    pub devices: Vec<Device>,
    /// Those that are detected and healthy.
    pub drivers: Vec<String>,
    pub host_volumes: Vec<HostVolume>,
    pub network_modes: Vec<String>,
    /// What it has that keeps the placement model from judging it.
    pub unjudged: Option<String>,
}

impl Node {
    /// Whether it takes work now.
    pub fn is_serving(&self) -> bool {
        self.status == NodeStatus::Ready && !self.ineligible && !self.draining
    }

    /// Whether its last drain is the one that a client with `drain_on_shutdown` starts as it stops.
    pub fn has_drained_itself(&self) -> bool {
        let message = self.last_drain.as_ref().and_then(|drain| drain.meta.get("message"));
        self.ineligible && message.is_some_and(|message| message == "shutting down")
    }
}

/// Who the node is and how it stands. Without these, nothing can be said of the cluster.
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

impl TryFrom<Box<RawValue>> for Node {
    type Error = serde_json::Error;

    fn try_from(text: Box<RawValue>) -> serde_json::Result<Self> {
        let raw: Raw = serde_json::from_str(text.get())?;
        let (equipment, unjudged) = known::read::<Equipment>(&text, &known::NODE);
        let attributes = raw.attributes.into_iter().collect();
        let equipped = equipment.into_node(&attributes);
        let events: Vec<_> = raw.events.iter().filter_map(|event| Some((event.create_index, event.kind()?))).collect();
        let ineligible = raw.scheduling_eligibility != "eligible";
        let has_all_events = raw.events.first().is_some_and(|event| event.message == "Node registered");
        Ok(Self {
            never_eligible: ineligible && has_all_events && events.is_empty() && raw.last_drain.is_none(),
            ineligible,
            events,
            unjudged,
            id: raw.id,
            name: raw.name,
            datacenter: raw.datacenter,
            class: raw.node_class,
            computed_class: raw.computed_class,
            pool: if raw.node_pool.is_empty() { "default".into() } else { raw.node_pool },
            status: raw.status,
            status_since: raw.status_updated_at,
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
            attributes,
            meta: raw.meta.into_iter().collect(),
            ..equipped
        })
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
        assert_eq!(
            node.capacity,
            Resources { cpu: 3900, memory: 1946, disk: 0, cores: 3, slots: 1 << 32, ports: 12_001 }
        );
        assert_eq!((node.mhz_per_core, node.status, node.pool.as_str()), (1000, NodeStatus::Down, "default"));
        assert_eq!(["a", "b", "é", "c"].map(|key| node.attributes.get(key)), [Some(""), Some("2"), Some("3"), None]);
    }

    fn node(text: &str) -> Node {
        serde_json::from_str(text).unwrap()
    }

    #[test]
    fn a_reserved_core_that_the_topology_disables_is_taken_off_once() {
        let node = node(
            r#"{"NodeResources":{"Cpu":{"CpuShares":6000,"TotalCpuCores":2,"ReservableCpuCores":[1,2]},"Processors":{"Topology":
                {"Cores":[{"ID":0,"Disable":true,"BaseSpeed":2000},{"ID":1,"MaxSpeed":2000},{"ID":2,"GuessSpeed":2000}]}}},
                "ReservedResources":{"Cpu":{"CpuShares":2000,"ReservedCpuCores":[0]}}}"#,
        );
        assert_eq!((node.capacity.cpu, node.capacity.cores, node.mhz_per_core), (4000, 2, 2000));
    }

    #[test]
    fn a_node_with_a_new_or_unreadable_field_is_unjudged_and_keeps_its_state() {
        assert_eq!(node(r#"{"Taints":["gpu"]}"#).unjudged.as_deref(), Some("unknown field Taints"));
        assert_eq!(node(r#"{"Taints":null,"BootID":"b","SeenAt":7}"#).unjudged, None);
        let odd = node(r#"{"ID":"n","SchedulingEligibility":"eligible","NodeResources":{"Memory":"lots"}}"#);
        assert!(odd.is_serving() && odd.unjudged.is_some());
    }

    #[test]
    fn a_node_that_joined_ineligible_is_told_from_one_that_was_cordoned() {
        let never_eligible = |messages: &[&str]| {
            let events: Vec<_> = messages.iter().map(|message| serde_json::json!({ "Message": message })).collect();
            node(&serde_json::json!({ "SchedulingEligibility": "ineligible", "Events": events }).to_string())
                .never_eligible
        };
        assert!(never_eligible(&["Node registered", "Healthy"]));
        assert!(!never_eligible(&["Node registered", "Node marked as ineligible for scheduling"]));
        assert!(!never_eligible(&["Healthy"]));
    }

    #[test]
    fn a_drain_with_no_deadline_has_null_times() {
        let node =
            node(r#"{"DrainStrategy":{"ForceDeadline":null},"LastDrain":{"Status":"draining","StartedAt":null}}"#);
        assert!(node.draining && node.drain_deadline.is_empty());
    }
}
