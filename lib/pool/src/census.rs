//! Joins a cloud group with Nomad's nodes: who serves, who is starting, who is leaving.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use jiff::Timestamp;
use tidewright_nomad::{Cluster, Node, NodeStatus};
use tidewright_sdk::duration::between;

use crate::{
    Group, Instance, Lifecycle, Memory, Settings, Survey,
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
    /// Its node joined ineligible, and waits for its owner.
    NeverEligible,
    /// It has come back from a warm pool, as the node that we retired.
    Reused,
    Down,
    /// Its node does not match the pool. It is counted as starting, so that it is not ordered again, and never touched.
    OutsidePool,
    Retiring,
    InDoubt,
    Cordoned,
    LongDown,
    Terminating,
    SetAside,
    /// See [`Survey::retained`].
    Retained,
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
            | Self::NeverEligible
            | Self::Reused
            | Self::Down
            | Self::OutsidePool => Role::Starting,
            Self::Retiring | Self::InDoubt | Self::Cordoned | Self::LongDown | Self::Terminating => Role::Leaving,
            Self::SetAside | Self::Retained => Role::LeftOut,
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
        !matches!(self.standing, Standing::Terminating | Standing::SetAside | Standing::Retained)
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
    /// Live instances beyond desired capacity. The cloud will end as many, and does not say which.
    pub excess: u32,
    pub retirements: Vec<Retirement>,
    /// Nodes that still take work, although their instances are terminating, set aside or gone.
    pub doomed: BTreeSet<String>,
    /// Nodes of the pool that drained themselves as they stopped, which erases any mark, and have no instance in the group.
    pub shut_down: Vec<Arc<Node>>,
}

impl Census {
    /// Also updates the timers in `memory`, and drops those of instances that are gone.
    pub fn take(
        Survey { group, retained }: Survey,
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
                _ if retained.contains(&instance.id) => Standing::Retained,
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
        memory.was_member.extend(joined_before.iter().map(|instance| (instance.clone(), true)));
        memory.was_member.retain(|instance, _| nodes.contains_key(instance.as_str()));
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
        let excess = (members.iter().filter(|member| member.is_live()).count() as u32).saturating_sub(group.desired);
        let retirements: Vec<_> = cluster
            .nodes()
            .filter_map(|node| Retirement::of(node, cluster.allocs_on(&node.id), &group, &members, attribute))
            .collect();
        let is_shut_down = |node: &&Arc<Node>| {
            let is_outside = |instance| !memory.joined.contains(instance);
            node.status == NodeStatus::Down
                && node.has_drained_itself()
                && settings.pool.has(node)
                && node.attributes.get(attribute).is_some_and(is_outside)
        };
        let shut_down = cluster.nodes().filter(is_shut_down).cloned().collect();
        memory.disk_copies.retain(|node, _| retirements.iter().any(|retirement| retirement.node.id == *node));
        // A refusal says nothing of the next termination if its instance was going anyway.
        let is_live = |instance: &str| members.iter().any(|member| member.instance.id == instance && member.is_live());
        memory.refusal.take_if(|refusal| !is_live(&refusal.instance));
        memory.group = Some(group.id.clone());
        Self { group, members, unfilled, excess, retirements, doomed, shut_down }
    }

    /// The excess counts as leaving. It is taken from those that are starting first.
    pub fn number(&self, role: Role) -> u32 {
        let with = |role| self.members.iter().filter(|member| member.standing.role() == role).count() as u32;
        let starting_excess = self.excess.min(with(Role::Starting));
        let serving_excess = (self.excess - starting_excess).min(with(Role::Serving));
        match role {
            Role::Serving => with(role) - serving_excess,
            Role::Starting => with(role) - starting_excess + self.unfilled,
            Role::Leaving => with(role) + starting_excess + serving_excess,
            Role::LeftOut => with(role),
        }
    }

    pub fn count(&self) -> u32 {
        self.number(Role::Serving) + self.number(Role::Starting)
    }

    /// Whether a change in the cloud alone could give the background work something to do.
    pub fn awaits_the_cloud(&self) -> bool {
        let has_shut_down = |member: &Member| member.node.as_ref().is_some_and(|node| node.has_drained_itself());
        let is_going = |member: &Member| member.standing == Standing::Terminating && has_shut_down(member);
        !self.retirements.is_empty() || self.members.iter().any(is_going)
    }

    pub fn about_excess(&self) -> Option<String> {
        let Self { excess, group, .. } = self;
        (*excess > 0).then(|| {
            format!(
                "the group is {excess} over its desired capacity of {}, so the cloud is about to end instances itself",
                group.desired
            )
        })
    }

    /// The nodes whose work must find room elsewhere: the doomed, and those that the cloud replaces as unhealthy.
    pub fn unsafe_room(&self) -> BTreeSet<String> {
        let unhealthy = self.members.iter().filter(|member| !member.instance.healthy);
        let nodes = unhealthy.filter_map(|member| member.node.as_ref()).filter(|node| node.is_serving());
        nodes.map(|node| &node.id).chain(&self.doomed).cloned().collect()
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
        (Claim::Ours(mark), _) if mark.parked => Standing::Reused,
        (Claim::Ours(_), _) => Standing::Retiring,
        _ if !settings.pool.has(node) => Standing::OutsidePool,
        (Claim::InDoubt, _) => Standing::InDoubt,
        (_, NodeStatus::Ready | NodeStatus::Initializing) if node.never_eligible => Standing::NeverEligible,
        _ if node.ineligible || node.draining => Standing::Cordoned,
        (Claim::NotOurs, NodeStatus::Ready) => Standing::Serving,
        (Claim::NotOurs, NodeStatus::Initializing) => Standing::Initializing,
        (Claim::NotOurs, NodeStatus::Down) if down_for >= settings.join_timeout => Standing::LongDown,
        (Claim::NotOurs, NodeStatus::Down) => Standing::Down,
    }
}
