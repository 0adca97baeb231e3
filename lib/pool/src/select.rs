//! Which nodes go in a scale-in.

use std::{cmp::Reverse, collections::HashMap, sync::Arc};

use tidewright_nomad::{Alloc, ClientStatus, Cluster, Node, Resources};

use crate::{
    Lifecycle, Settings,
    census::{Census, Member, Standing},
    fit::DrainCheck,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Selector {
    LeastBusy,
    Empty,
    EmptyIgnoreSystem,
    Newest,
    Oldest,
    CheapestToMove,
}

impl Selector {
    pub const CHOICES: [(&str, Self); 6] = [
        ("least_busy", Self::LeastBusy),
        ("empty", Self::Empty),
        ("empty_ignore_system", Self::EmptyIgnoreSystem),
        ("newest_create_index", Self::Newest),
        ("oldest_create_index", Self::Oldest),
        ("cheapest_to_move", Self::CheapestToMove),
    ];

    pub fn takes_only_empty(self) -> bool {
        matches!(self, Self::Empty | Self::EmptyIgnoreSystem)
    }

    /// Whether this allocation keeps its node from being chosen.
    pub fn is_put_off_by(self, alloc: &Alloc) -> bool {
        self.takes_only_empty() && alloc.is_wanted() && !(self == Self::EmptyIgnoreSystem && alloc.is_system())
    }

    /// Lower goes first.
    fn rank(self, cluster: &Cluster, node: &Node) -> [u64; 3] {
        match self {
            Self::Empty | Self::EmptyIgnoreSystem => [0; 3],
            Self::Newest => [u64::MAX - node.create_index, 0, 0],
            Self::Oldest => [node.create_index, 0, 0],
            Self::CheapestToMove => cost_to_move(cluster, node),
            Self::LeastBusy => {
                let busy = cluster
                    .allocs_on(&node.id)
                    .filter(|alloc| alloc.status == ClientStatus::Running || alloc.is_wanted());
                let used: Resources = busy.map(|alloc| alloc.resources).sum();
                let percent = used.times(100).zip(node.capacity, |used, has| used.div_ceil(has.max(1)));
                [(percent.cpu + percent.memory).div_ceil(2), 0, 0]
            }
        }
    }
}

/// Its batch allocations, which a drain must wait for or kill; then its services; then their memory.
pub fn cost_to_move(cluster: &Cluster, node: &Node) -> [u64; 3] {
    cluster.allocs_on(&node.id).filter(|alloc| alloc.is_wanted() && !alloc.is_system()).fold(
        [0; 3],
        |[batch, services, memory], alloc| {
            if alloc.must_move() {
                [batch, services + 1, memory + alloc.resources.memory]
            } else {
                [batch + 1, services, memory]
            }
        },
    )
}

pub fn is_protected(node: &Node) -> bool {
    node.meta.get("tidewright.protect").is_some_and(|value| tidewright_sdk::Config::parse_flag(value) != Some(false))
}

pub struct Wish<'a> {
    pub nodes: u32,
    /// Whether their services must be sure of a place on the nodes that stay.
    pub must_fit: bool,
    pub own_node: Option<&'a str>,
}

pub struct Choice {
    pub node: Arc<Node>,
    pub instance: String,
    /// The allocations whose move was judged.
    pub services: Vec<Box<str>>,
}

/// The chosen nodes. If there are none, the reason.
pub fn select(census: &Census, cluster: &Cluster, settings: &Settings, wish: &Wish) -> Result<Vec<Choice>, String> {
    let (mut zones, mut candidates, mut passed_over) = (HashMap::new(), Vec::new(), Vec::new());
    for member in census.members.iter().filter(|member| member.standing == Standing::Serving) {
        let Some(node) = &member.node else { continue };
        *zones.entry(member.instance.zone.as_str()).or_insert(0u32) += 1;
        match exemption(member, node, cluster, settings, wish) {
            Some(why) => passed_over.push(format!("{}: {why}", member.instance.id)),
            None => candidates.push((settings.selector.rank(cluster, node), member, node)),
        }
    }
    let mut chosen = Vec::new();
    DrainCheck::with(&settings.pool, cluster, &census.unsafe_room(), |mut check| {
        // Among equals: from the fullest zone, and then the newest.
        while chosen.len() < wish.nodes as usize
            && let Some(best) = (0..candidates.len()).min_by_key(|index| {
                let (rank, member, node) = candidates[*index];
                (rank, Reverse(zones.get(member.instance.zone.as_str())), Reverse(node.create_index))
            })
        {
            let (_, member, node) = candidates.swap_remove(best);
            match if wish.must_fit { check.remove(&node.id) } else { Ok(()) } {
                Err(why) => passed_over.insert(0, format!("{}: {why}", member.instance.id)),
                Ok(()) => {
                    zones.entry(&member.instance.zone).and_modify(|serving| *serving -= 1);
                    let services = cluster.allocs_on(&node.id).filter(|alloc| alloc.must_move());
                    let services = services.map(|alloc| alloc.id.clone()).collect();
                    chosen.push(Choice { node: node.clone(), instance: member.instance.id.clone(), services });
                }
            }
        }
    });
    if chosen.is_empty() {
        Err(format!("no node can go ({})", crate::report::some_of(&passed_over, "; ")))
    } else {
        Ok(chosen)
    }
}

fn exemption(
    member: &Member,
    node: &Node,
    cluster: &Cluster,
    settings: &Settings,
    wish: &Wish,
) -> Option<&'static str> {
    let exemptions = [
        (wish.own_node == Some(&node.id), "the agent runs there"),
        (is_protected(node), "its node has the meta tidewright.protect"),
        (cluster.allocs_on(&node.id).any(|alloc| settings.selector.is_put_off_by(alloc)), "it is not empty"),
    ];
    machine_exemption(member, settings).or_else(|| first(exemptions))
}

/// The exemptions that cannot be seen from Nomad alone.
pub(crate) fn machine_exemption(Member { instance, shared, .. }: &Member, settings: &Settings) -> Option<&'static str> {
    first([
        (instance.protected && settings.respect_protection, "it is protected from scale-in"),
        (instance.lifecycle != Lifecycle::InService || !instance.healthy, "it is not healthy and in service"),
        (*shared, "it has two nodes"),
    ])
}

fn first(exemptions: [(bool, &'static str); 3]) -> Option<&'static str> {
    exemptions.into_iter().find(|(applies, _)| *applies).map(|(_, why)| why)
}
