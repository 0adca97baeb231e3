//! A node's addresses, and the ports that work asks for and holds on them.

use std::{net::IpAddr, ops::RangeInclusive};

use serde::Deserialize;

use crate::or_default;

/// One address of a host network.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Address {
    pub host_network: String,
    pub ip: Option<IpAddr>,
    pub reserved_ports: Vec<RangeInclusive<u16>>,
}

/// A port that an allocation holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Binding {
    pub port: u16,
    pub ip: Option<IpAddr>,
}

/// A port that a group asks for.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct PortAsk {
    /// None for a dynamic port.
    pub number: Option<u16>,
    /// It may be a node's attribute, such as `${meta.network}`.
    pub host_network: String,
    pub ignores_collision: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub(crate) struct RawPort {
    value: i64,
    host_network: String,
    #[serde(rename = "HostIP")]
    host_ip: String,
    ignore_collision: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub(crate) struct RawNetwork {
    mode: String,
    #[serde(rename = "IP")]
    ip: String,
    #[serde(rename = "MBits")]
    pub bandwidth: i64,
    #[serde(deserialize_with = "or_default")]
    reserved_ports: Vec<RawPort>,
    #[serde(deserialize_with = "or_default")]
    dynamic_ports: Vec<RawPort>,
}

impl RawPort {
    fn number(&self) -> Option<u16> {
        self.value.try_into().ok().filter(|number| *number > 0)
    }

    pub fn binding(&self) -> Option<Binding> {
        Some(Binding { port: self.number()?, ip: self.host_ip.parse().ok() })
    }

    fn ask(&self, number: Option<u16>) -> PortAsk {
        let host_network = if self.host_network.is_empty() { "default" } else { &self.host_network };
        PortAsk { number, host_network: host_network.into(), ignores_collision: self.ignore_collision }
    }
}

impl RawNetwork {
    pub fn mode(&self) -> String {
        if self.mode.is_empty() { "host".into() } else { self.mode.clone() }
    }

    pub fn asks(&self) -> impl Iterator<Item = PortAsk> {
        let fixed = self.reserved_ports.iter().map(|port| port.ask(port.number()));
        fixed.chain(self.dynamic_ports.iter().map(|port| port.ask(None)))
    }

    pub fn bindings(&self) -> impl Iterator<Item = Binding> {
        let numbers = self.reserved_ports.iter().chain(&self.dynamic_ports).filter_map(RawPort::number);
        numbers.map(|port| Binding { port, ip: self.ip.parse().ok() })
    }
}

/// Reads `22,8000-8100`.
pub(crate) fn port_ranges(text: &str) -> Vec<RangeInclusive<u16>> {
    let range = |part: &str| {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        Some(first.trim().parse().ok()?..=last.trim().parse().ok()?)
    };
    text.split(',').filter_map(range).collect()
}
