//! The groups that new nodes can come from.

use std::{collections::BTreeSet, sync::Arc};

use tidewright_sdk::number::money;

use super::{shape::Shape, trial::Fleet};

/// Where a group's shape came from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, strum::Display)]
pub enum Basis {
    #[strum(to_string = "its nodes")]
    Nodes,
    #[strum(to_string = "its last nodes")]
    Remembered,
    #[strum(to_string = "its last nodes, whose template may have changed")]
    Unconfirmed,
    #[strum(to_string = "its tags")]
    Tags,
    #[strum(to_string = "its instance type")]
    MachineType,
    #[default]
    #[strum(to_string = "one node on trial")]
    Unknown,
}

#[derive(Clone, Default)]
pub struct Source {
    pub name: String,
    /// It changes whenever the group may launch something else.
    pub edition: String,
    /// A new node is taken to be like the first. It may be like any of the others.
    pub shapes: Arc<[Shape]>,
    pub basis: Basis,
    pub price: Option<f64>,
    pub fleet: Fleet,
    /// The nodes that count as starting, and those of them that are room for work.
    pub starting: u32,
    pub coming: u32,
    /// How many more it can add now.
    pub headroom: u32,
}

impl Source {
    pub fn has_devices(&self) -> bool {
        self.shapes.first().is_some_and(|shape| !shape.node.devices.is_empty())
    }

    /// The nodes that it can bring, ordered or not.
    pub fn supply(&self) -> u32 {
        self.coming.saturating_add(self.headroom)
    }
}

#[derive(Clone, Default)]
pub struct Sourcing {
    /// In the order of preference.
    pub sources: Vec<Source>,
    /// Whether to look for the cheapest mix, and not take the first group that can run the work.
    pub by_price: bool,
}

/// What the work would take without the groups that were chosen.
pub struct RunnerUp {
    pub sources: BTreeSet<usize>,
    pub extra_price: f64,
}

impl Sourcing {
    /// Such as "2 spot at 0.03; on-demand would cost 0.14 more an hour". `orders` has the source of each new node.
    pub fn explain(&self, orders: &[usize], runner_up: Option<&RunnerUp>) -> Option<String> {
        if self.sources.len() < 2 || orders.is_empty() {
            return None;
        }
        let order = |(index, source): (usize, &Source)| {
            let count = orders.iter().filter(|ordered| **ordered == index).count();
            let price = source.price.map(|price| format!(" at {}", money(price))).unwrap_or_default();
            (count > 0).then(|| format!("{count} {}{price}", source.name))
        };
        let mut parts = vec![self.sources.iter().enumerate().filter_map(order).collect::<Vec<_>>().join(" and ")];
        if !self.by_price {
            parts.push("the groups are taken in their order".into());
        }
        if let Some(RunnerUp { sources, extra_price }) = runner_up {
            let names: Vec<&str> = sources.iter().map(|index| self.sources[*index].name.as_str()).collect();
            parts.push(format!("{} would cost {} more an hour", names.join(" and "), money(*extra_price)));
        }
        let unable =
            self.sources.iter().enumerate().filter(|(index, source)| source.headroom == 0 && !orders.contains(index));
        parts.extend(unable.take(3).map(|(_, source)| format!("{} cannot launch", source.name)));
        Some(parts.join("; "))
    }
}
