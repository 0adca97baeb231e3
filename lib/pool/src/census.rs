//! Joins a cloud group with Nomad's nodes: who serves, who is starting, who is leaving.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use jiff::Timestamp;
use tidewright_nomad::{Cluster, Node, NodeStatus};
use tidewright_sdk::duration::between;

use crate::{
    Group, Instance, Lifecycle, Memory, Settings,
    mark::{Claim, claim},
    retirement::Retirement,
};

/// How an instance of the group stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    Serving,
    NotJoined,
    NeverJoined,
    /// It had a node, which Nomad no longer lists. Work may still run there, so it is never replaced.
    Forgotten,
    Initializing,
    Down,
    /// Its node does not match the pool. It is counted as starting, so that it is not ordered again, and never touched.
    OutsidePool,
    Retiring,
    InDoubt,
    Cordoned,
    LongDown,
    Terminating,
    SetAside,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Serving,
    Starting,
    Leaving,
    LeftOut,
}

impl Standing {
    pub fn role(self) -> Role {
        match self {
            Self::Serving => Role::Serving,
            Self::NotJoined
            | Self::NeverJoined
            | Self::Forgotten
            | Self::Initializing
            | Self::Down
            | Self::OutsidePool => Role::Starting,
            Self::Retiring | Self::InDoubt | Self::Cordoned | Self::LongDown | Self::Terminating => Role::Leaving,
            Self::SetAside => Role::LeftOut,
        }
    }
}

#[derive(Clone, Debug)]
pub struct Member {
    pub instance: Instance,
    pub node: Option<Arc<Node>>,
    pub standing: Standing,
    /// Another live node has the same instance ID, so draining this one would not empty the machine.
    pub shared: bool,
}

impl Member {
    /// Whether it fills one of the group's desired places.
    pub fn is_live(&self) -> bool {
        !matches!(self.standing, Standing::Terminating | Standing::SetAside)
    }

    fn is_down(&self) -> bool {
        self.node.as_ref().is_some_and(|node| node.status == NodeStatus::Down)
    }
}

#[derive(Clone, Debug)]
pub struct Census {
    pub group: Group,
    pub members: Vec<Member>,
    /// Desired places that have no instance yet.
    pub unfilled: u32,
    pub retirements: Vec<Retirement>,
    /// Nodes that still take work, although their instances are terminating, set aside or gone.
    pub doomed: BTreeSet<String>,
}

impl Census {
    /// Also updates the timers in `memory`, and drops those of instances that are gone.
    pub fn take(
        group: Group,
        cluster: &Cluster,
        attribute: &str,
        settings: &Settings,
        memory: &mut Memory,
        now: Timestamp,
    ) -> Self {
        let mut nodes: HashMap<&str, Vec<&Arc<Node>>> = HashMap::new();
        for node in cluster.nodes() {
            nodes.entry(node.attributes.get(attribute).unwrap_or_default()).or_default().push(node);
        }
        let (mut old_timers, mut old_attempts) =
            (std::mem::take(&mut memory.nodeless_since), std::mem::take(&mut memory.attempts));
        let mut joined_before = std::mem::take(&mut memory.joined);
        let mut members = Vec::with_capacity(group.instances.len());
        for instance in &group.instances {
            let nodes = nodes.get(instance.id.as_str()).map(Vec::as_slice).unwrap_or_default();
            // A client that lost its state comes back as a second node.
            let node = nodes
                .iter()
                .max_by_key(|node| (node.status != NodeStatus::Down, node.create_index))
                .map(|node| Arc::clone(node));
            memory.attempts.extend(old_attempts.remove_entry(&instance.id));
            let joined = joined_before.take(&instance.id).or_else(|| node.as_ref().map(|_| instance.id.clone()));
            let has_joined = joined.is_some();
            memory.joined.extend(joined);
            let standing = match (instance.lifecycle, &node) {
                (Lifecycle::Terminating, _) => Standing::Terminating,
                _ if memory.attempts.get(&instance.id).is_some_and(|attempts| attempts.accepted) => {
                    Standing::Terminating
                }
                (Lifecycle::SetAside, _) => Standing::SetAside,
                (_, Some(node)) => standing_of(node, &group.id, settings, now),
                (_, None) if has_joined => Standing::Forgotten,
                (_, None) => {
                    let since = old_timers.remove(&instance.id).unwrap_or(now);
                    memory.nodeless_since.insert(instance.id.clone(), since);
                    if between(since, now) >= settings.join_timeout {
                        Standing::NeverJoined
                    } else {
                        Standing::NotJoined
                    }
                }
            };
            let shared = nodes.iter().filter(|node| node.status != NodeStatus::Down).count() > 1;
            members.push(Member { instance: instance.clone(), node, standing, shared });
        }
        let mut departed = std::mem::take(&mut memory.departed);
        departed.extend(joined_before);
        let serving_on = |instance: &str| nodes.get(instance).into_iter().flatten().filter(|node| node.is_serving());
        departed.retain(|instance| !memory.joined.contains(instance) && serving_on(instance).next().is_some());
        let going =
            members.iter().filter(|member| !member.is_live()).map(|member| &member.instance.id).chain(&departed);
        let doomed = going.flat_map(|instance| serving_on(instance)).map(|node| node.id.clone()).collect();
        memory.departed = departed;
        // An instance that we terminated may still be listed, with the old desired capacity.
        let listed_live = group
            .instances
            .iter()
            .filter(|instance| matches!(instance.lifecycle, Lifecycle::Launching | Lifecycle::InService));
        let unfilled = group.desired.saturating_sub(listed_live.count() as u32);
        let retirements = cluster
            .nodes()
            .filter_map(|node| Retirement::of(node, cluster.allocs_on(&node.id), &group, &members, attribute))
            .collect();
        memory.group = Some(group.id.clone());
        Self { group, members, unfilled, retirements, doomed }
    }

    pub fn number(&self, role: Role) -> u32 {
        let members = self.members.iter().filter(|member| member.standing.role() == role).count() as u32;
        members + if role == Role::Starting { self.unfilled } else { 0 }
    }

    pub fn count(&self) -> u32 {
        self.number(Role::Serving) + self.number(Role::Starting)
    }

    /// So many nodes going down at once points at the network or the servers, and not at the instances.
    pub fn outage(&self) -> Option<String> {
        let (down, live) = self.widespread(Member::is_down)?;
        Some(format!("{down} of {live} instances have down nodes, so nothing is removed"))
    }

    /// Nomad forgets nodes that stay down, and the wrong Nomad knows none. Busy machines then look as if they never joined.
    pub fn too_many_unseen(&self) -> Option<String> {
        let (unseen, live) = self.widespread(|member| {
            member.is_down() || matches!(member.standing, Standing::NeverJoined | Standing::Forgotten)
        })?;
        Some(format!("{unseen} of {live} instances have a down node or none, so none is replaced"))
    }

    /// How many live instances it holds for, and of how many, if that is over 45% and more than three.
    fn widespread(&self, holds: impl Fn(&Member) -> bool) -> Option<(usize, usize)> {
        let live = || self.members.iter().filter(|member| member.is_live());
        let (some, all) = (live().filter(|member| holds(member)).count(), live().count());
        (some > 3 && some * 100 > all * 45).then_some((some, all))
    }
}

fn standing_of(node: &Node, group: &str, settings: &Settings, now: Timestamp) -> Standing {
    let down_for = between(Timestamp::from_second(node.status_since).unwrap_or(now), now);
    match (claim(node, group), node.status) {
        (Claim::Ours(_), _) => Standing::Retiring,
        _ if !settings.pool.has(node) => Standing::OutsidePool,
        (Claim::InDoubt, _) => Standing::InDoubt,
        _ if node.ineligible || node.draining => Standing::Cordoned,
        (Claim::NotOurs, NodeStatus::Ready) => Standing::Serving,
        (Claim::NotOurs, NodeStatus::Initializing) => Standing::Initializing,
        (Claim::NotOurs, NodeStatus::Down) if down_for >= settings.join_timeout => Standing::LongDown,
        (Claim::NotOurs, NodeStatus::Down) => Standing::Down,
    }
}
