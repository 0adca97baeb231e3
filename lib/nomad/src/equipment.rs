//! What a node has for work to use, as Nomad describes it.

use std::{collections::BTreeMap, ops::RangeInclusive};

use serde::{Deserialize, de::IgnoredAny};

use crate::{
    Address, Attributes, Device, HostVolume, Node, Resources,
    network::{RawNetwork, port_ranges},
    or_default,
    resources::amount,
};

const DEFAULT_DYNAMIC_PORTS: RangeInclusive<u16> = 20_000..=32_000;
/// For a node with no `node_max_allocs`.
const UNLIMITED_SLOTS: u64 = 1 << 32;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub(crate) struct Equipment {
    #[serde(deserialize_with = "or_default")]
    node_resources: RawResources,
    #[serde(deserialize_with = "or_default")]
    reserved_resources: RawReserved,
    node_max_allocs: i64,
    #[serde(deserialize_with = "or_default")]
    drivers: BTreeMap<String, Option<Health>>,
    #[serde(deserialize_with = "or_default")]
    host_volumes: BTreeMap<String, HostVolume>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct RawResources {
    cpu: Amounts,
    #[serde(deserialize_with = "or_default")]
    processors: Processors,
    memory: Amounts,
    disk: Amounts,
    #[serde(deserialize_with = "or_default")]
    networks: Vec<RawNetwork>,
    #[serde(deserialize_with = "or_default")]
    node_networks: Vec<Interface>,
    #[serde(deserialize_with = "or_default")]
    devices: Vec<RawDevice>,
    min_dynamic_port: u16,
    max_dynamic_port: u16,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct RawReserved {
    cpu: Amounts,
    memory: Amounts,
    disk: Amounts,
    networks: ReservedPorts,
}

/// The fields of Nomad's `Cpu`, `Memory` and `Disk` objects.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub(crate) struct Amounts {
    cpu_shares: i64,
    total_cpu_cores: u64,
    #[serde(
        alias = "ReservableCpuCores",
        alias = "ReservedCpuCores",
        alias = "ReservedCores",
        deserialize_with = "or_default"
    )]
    cores: Vec<u16>,
    #[serde(rename = "MemoryMB")]
    memory_mb: i64,
    #[serde(rename = "DiskMB")]
    disk_mb: i64,
}

impl Amounts {
    pub fn resources(&self) -> Resources {
        Resources {
            cpu: amount(self.cpu_shares),
            memory: amount(self.memory_mb),
            disk: amount(self.disk_mb),
            cores: self.cores.len() as u64,
            ..Resources::default()
        }
    }
}

/// From Nomad 1.7, the scheduler goes by this and not by `Cpu`.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Processors {
    #[serde(deserialize_with = "or_default")]
    topology: Topology,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Topology {
    #[serde(deserialize_with = "or_default")]
    cores: Vec<Core>,
    override_total_compute: u64,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Core {
    #[serde(rename = "ID")]
    id: u16,
    disable: bool,
    base_speed: u64,
    max_speed: u64,
    guess_speed: u64,
}

impl Core {
    fn mhz(&self) -> u64 {
        [self.base_speed, self.max_speed].into_iter().find(|speed| *speed > 0).unwrap_or(self.guess_speed)
    }
}

struct Compute {
    total_mhz: u64,
    /// Of the fastest core.
    core_mhz: u64,
    usable_cores: Vec<u16>,
}

impl RawResources {
    fn compute(&self) -> Compute {
        let Topology { cores, override_total_compute } = &self.processors.topology;
        if cores.is_empty() {
            let total_mhz = amount(self.cpu.cpu_shares);
            let core_mhz = total_mhz.checked_div(self.cpu.total_cpu_cores).unwrap_or(0);
            return Compute { total_mhz, core_mhz, usable_cores: self.cpu.cores.clone() };
        }
        let usable = || cores.iter().filter(|core| !core.disable);
        Compute {
            total_mhz: if *override_total_compute > 0 {
                *override_total_compute
            } else {
                cores.iter().map(Core::mhz).sum()
            },
            core_mhz: usable().map(Core::mhz).max().unwrap_or(0),
            usable_cores: usable().map(|core| core.id).collect(),
        }
    }

    fn dynamic_ports(&self) -> RangeInclusive<u16> {
        let or = |set: u16, default: &u16| if set > 0 { set } else { *default };
        or(self.min_dynamic_port, DEFAULT_DYNAMIC_PORTS.start())
            ..=or(self.max_dynamic_port, DEFAULT_DYNAMIC_PORTS.end())
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct ReservedPorts {
    reserved_host_ports: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Interface {
    #[serde(deserialize_with = "or_default")]
    addresses: Vec<RawAddress>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct RawAddress {
    alias: String,
    address: String,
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

impl Equipment {
    /// A node with this equipment, and nothing else set.
    pub fn into_node(self, attributes: &Attributes) -> Node {
        let has = &self.node_resources;
        let compute = has.compute();
        let addresses = self.addresses();
        let dynamic_ports = has.dynamic_ports();
        Node {
            capacity: Resources { ports: unreserved(&dynamic_ports, &addresses), ..self.capacity(&compute) },
            mhz_per_core: compute.core_mhz,
            addresses,
            dynamic_ports: Some(dynamic_ports),
            devices: has.devices.iter().map(RawDevice::device).collect(),
            network_modes: has.networks.iter().map(RawNetwork::mode).collect(),
            drivers: self.working_drivers(attributes),
            host_volumes: self.host_volumes.into_iter().map(|(name, volume)| HostVolume { name, ..volume }).collect(),
            ..Node::default()
        }
    }

    /// Less what is reserved, and without the ports.
    fn capacity(&self, compute: &Compute) -> Resources {
        let has = &self.node_resources;
        let reserved = &self.reserved_resources;
        let amounts = Resources { cpu: compute.total_mhz, ..has.memory.resources() + has.disk.resources() };
        Resources {
            // Some versions list the reserved cores as usable, and some do not.
            cores: compute.usable_cores.iter().filter(|core| !reserved.cpu.cores.contains(core)).count() as u64,
            slots: if self.node_max_allocs == 0 { UNLIMITED_SLOTS } else { amount(self.node_max_allocs) },
            ..amounts.less(reserved.cpu.resources() + reserved.memory.resources() + reserved.disk.resources())
        }
    }

    fn addresses(&self) -> Vec<Address> {
        let everywhere = port_ranges(&self.reserved_resources.networks.reserved_host_ports);
        let address = |raw: &RawAddress| Address {
            host_network: raw.alias.clone(),
            ip: raw.address.parse().ok(),
            reserved_ports: [port_ranges(&raw.reserved_ports), everywhere.clone()].concat(),
        };
        self.node_resources.node_networks.iter().flat_map(|interface| &interface.addresses).map(address).collect()
    }

    /// A driver that reports no health goes by its attribute.
    fn working_drivers(&self, attributes: &Attributes) -> Vec<String> {
        let is_healthy =
            |health: &Option<Health>| health.as_ref().is_some_and(|health| health.detected && health.healthy);
        let healthy = self.drivers.iter().filter(|(_, health)| is_healthy(health)).map(|(name, _)| name.as_str());
        let enabled = attributes.iter().filter(|(_, value)| tidewright_sdk::Config::parse_flag(value) == Some(true));
        let by_attribute = enabled
            .filter_map(|(key, _)| key.strip_prefix("driver."))
            .filter(|name| !name.contains('.') && !self.drivers.contains_key(*name));
        healthy.chain(by_attribute).map(String::from).collect()
    }
}

/// How many of the ports are reserved on no address.
fn unreserved(ports: &RangeInclusive<u16>, addresses: &[Address]) -> u64 {
    let reserved = addresses.iter().flat_map(|address| &address.reserved_ports).cloned().flatten();
    let reserved: std::collections::BTreeSet<u16> = reserved.filter(|port| ports.contains(port)).collect();
    (ports.len() - reserved.len()) as u64
}
