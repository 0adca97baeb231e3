//! Amounts of what a node has and an allocation takes.

use std::ops::Add;

use serde::Deserialize;

use crate::or_default;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Resources {
    /// MHz.
    pub cpu: u64,
    /// MB.
    pub memory: u64,
    /// MB.
    pub disk: u64,
    pub cores: u64,
}

impl Resources {
    pub const NAMES: [&str; 4] = ["MHz of CPU", "MB of memory", "MB of disk", "cores"];

    pub fn parts(self) -> [u64; 4] {
        [self.cpu, self.memory, self.disk, self.cores]
    }

    pub fn zip(self, other: Self, each: impl Fn(u64, u64) -> u64) -> Self {
        Self {
            cpu: each(self.cpu, other.cpu),
            memory: each(self.memory, other.memory),
            disk: each(self.disk, other.disk),
            cores: each(self.cores, other.cores),
        }
    }

    /// What is left after `other`, never below zero.
    pub fn less(self, other: Self) -> Self {
        self.zip(other, u64::saturating_sub)
    }

    pub fn max(self, other: Self) -> Self {
        self.zip(other, u64::max)
    }

    pub fn times(self, count: u64) -> Self {
        self.zip(self, |amount, _| amount.saturating_mul(count))
    }

    pub fn covers(self, ask: Self) -> bool {
        ask.less(self) == Self::default()
    }
}

impl Add for Resources {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        self.zip(other, u64::saturating_add)
    }
}

impl std::iter::Sum for Resources {
    fn sum<I: Iterator<Item = Self>>(amounts: I) -> Self {
        amounts.fold(Self::default(), Add::add)
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub(crate) struct Lifecycle {
    hook: String,
    sidecar: bool,
}

/// What the scheduler sets aside for a group's tasks: those that run before or after the main ones share their room.
pub(crate) fn peak<'a>(tasks: impl Iterator<Item = (Option<&'a Lifecycle>, Resources)>) -> Resources {
    let [mut before, mut main, mut after, mut throughout] = [Resources::default(); 4];
    for (lifecycle, amount) in tasks {
        let phase = match lifecycle.map(|lifecycle| (lifecycle.hook.as_str(), lifecycle.sidecar)) {
            Some(("prestart", true)) => &mut throughout,
            Some(("prestart", false)) => &mut before,
            Some(("poststop", _)) => &mut after,
            _ => &mut main,
        };
        *phase = *phase + amount;
    }
    throughout + before.max(main).max(after)
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub(crate) struct Port {
    pub value: i64,
    pub host_network: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub(crate) struct Network {
    pub mode: String,
    #[serde(deserialize_with = "or_default")]
    pub reserved_ports: Vec<Port>,
    #[serde(deserialize_with = "or_default")]
    pub dynamic_ports: Vec<Port>,
}

impl Network {
    pub fn ports(&self) -> impl Iterator<Item = &Port> {
        self.reserved_ports.iter().chain(&self.dynamic_ports)
    }
}

/// The distinct port numbers among `ports`. A dynamic port that is not assigned yet has none.
pub(crate) fn numbers<'a>(ports: impl Iterator<Item = &'a Port>) -> Vec<u16> {
    let mut numbers: Vec<u16> =
        ports.filter_map(|port| port.value.try_into().ok()).filter(|number| *number > 0).collect();
    numbers.sort_unstable();
    numbers.dedup();
    numbers
}
