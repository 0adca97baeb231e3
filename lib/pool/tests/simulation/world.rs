//! A cloud group and a Nomad cluster in virtual time, and the things that happen to them from outside.

use std::collections::BTreeMap;

use fastrand::Rng;
use jiff::Timestamp;
use tidewright_nomad::{
    Alloc, ClientStatus, Cluster, DrainStatus, Group as TaskGroup, GroupId, Job, JobId, JobKind, LastDrain, Node,
    NodeEvent, NodeStatus, Resources,
};
use tidewright_pool::{Group, Instance, Lifecycle};

pub const ATTRIBUTE: &str = "instance";

/// Who last took a node out of service. The engine cannot see this; it is what its writes are judged by.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Owner {
    Nobody,
    Us,
    Operator,
}

#[derive(Clone)]
pub struct Machine {
    pub instance: Instance,
    /// When it joins Nomad, if it ever does, and when it leaves the group.
    pub joins: Option<i64>,
    pub ends: Option<i64>,
}

#[derive(Clone)]
pub struct Client {
    pub node: Node,
    pub owner: Owner,
    pub deadline: Option<i64>,
    /// All its allocations were stopping when the drain began, so Nomad does not see them end.
    pub overlooked: bool,
    /// Each with the time at which it ends by itself.
    pub allocs: Vec<(Alloc, Option<i64>)>,
}

#[derive(Clone)]
pub struct World {
    pub random: Rng,
    pub now: i64,
    pub group: Group,
    pub machines: Vec<Machine>,
    /// By node ID, which is also the instance ID.
    pub clients: BTreeMap<String, Client>,
    pub index: u64,
}

pub fn time(second: i64) -> Timestamp {
    Timestamp::from_second(second).unwrap_or_default()
}

fn group_of(kind: JobKind) -> GroupId {
    GroupId { job: JobId { namespace: "default".into(), id: format!("{kind:?}") }, name: "g".into() }
}

impl Client {
    pub fn note(&mut self, index: &mut u64, event: Option<NodeEvent>) {
        *index += 1;
        self.node.modify_index = *index;
        self.node.events.extend(event.map(|event| (*index, event)));
        let surplus = self.node.events.len().saturating_sub(10);
        self.node.events.drain(..surplus);
    }

    pub fn start_drain(
        &mut self,
        index: &mut u64,
        owner: Owner,
        deadline: Option<i64>,
        meta: BTreeMap<String, String>,
    ) {
        let (event, old) =
            (if self.node.draining { NodeEvent::Changed } else { NodeEvent::DrainSet }, self.node.last_drain.take());
        // Updating a drain without meta keeps the meta that it had.
        let meta = old.filter(|_| self.node.draining && meta.is_empty()).map_or(meta, |old| old.meta);
        if !self.node.draining || self.deadline != deadline {
            self.overlooked = !self.allocs.is_empty() && self.allocs.iter().all(|(alloc, _)| alloc.stopping);
        }
        (self.node.draining, self.node.ineligible, self.owner, self.deadline) = (true, true, owner, deadline);
        self.node.last_drain = Some(LastDrain { status: DrainStatus::Draining, meta, started_at: String::new() });

        self.note(index, Some(event));
    }

    pub fn end_drain(&mut self, index: &mut u64, status: DrainStatus, meta: Option<BTreeMap<String, String>>) {
        if let Some(drain) = self.node.last_drain.as_mut().filter(|_| self.node.draining) {
            (drain.status, self.node.draining) = (status, false);
            drain.meta = meta.unwrap_or(drain.meta.clone());
            self.note(
                index,
                Some(if status == DrainStatus::Complete { NodeEvent::DrainComplete } else { NodeEvent::DrainDisabled }),
            );
        }
    }

    pub fn set_eligible(&mut self, index: &mut u64, eligible: bool) {
        if self.node.ineligible == eligible {
            (self.node.ineligible, self.owner) = (!eligible, if eligible { Owner::Nobody } else { Owner::Operator });
            self.note(index, Some(NodeEvent::Changed));
        }
    }

    pub fn set_status(&mut self, index: &mut u64, status: NodeStatus, now: i64) {
        if self.node.status != status {
            (self.node.status, self.node.status_since) = (status, now);
            self.allocs.retain(|_| status != NodeStatus::Down);
            self.note(index, None);
        }
    }
}

impl World {
    pub fn new(seed: u64, desired: u32, max: u32) -> Self {
        let group = Group { id: "g".into(), desired, max, ..Group::default() };
        let mut world = Self {
            random: Rng::with_seed(seed),
            now: 1_000_000,
            group,
            machines: Vec::new(),
            clients: BTreeMap::new(),
            index: 1,
        };
        (0..12).for_each(|_| world.pass(10));
        world
    }

    pub fn describe(&self) -> Group {
        Group {
            instances: self.machines.iter().map(|machine| machine.instance.clone()).collect(),
            ..self.group.clone()
        }
    }

    pub fn cluster(&self, with_allocs: bool) -> Cluster {
        let mut cluster = Cluster::default();
        let groups = vec![TaskGroup {
            name: "g".into(),
            ask: Resources { cpu: 10, ..Resources::default() },
            ..TaskGroup::default()
        }];
        cluster.put_job(Job {
            id: "Service".into(),
            namespace: "default".into(),
            datacenters: vec!["*".into()],
            node_pool: "all".into(),
            groups,
            ..Job::default()
        });
        for client in self.clients.values() {
            cluster.put_node(client.node.clone());
            client.allocs.iter().filter(|_| with_allocs).for_each(|(alloc, _)| cluster.put_alloc(alloc.clone()));
        }
        cluster
    }

    pub fn machine(&mut self, id: &str) -> Option<&mut Machine> {
        self.machines.iter_mut().find(|machine| machine.instance.id == id)
    }

    pub fn shut_down(&mut self, id: &str) {
        let ends = self.now + self.random.i64(0..120);
        if let Some(machine) = self.machine(id) {
            (machine.instance.lifecycle, machine.ends) = (Lifecycle::Terminating, machine.ends.or(Some(ends)));
        }
    }

    /// What the cloud and Nomad do by themselves.
    pub fn pass(&mut self, seconds: i64) {
        self.now += seconds;
        let now = self.now;
        for machine in self.machines.extract_if(.., |machine| machine.ends.is_some_and(|ends| ends <= now)) {
            self.clients
                .entry(machine.instance.id)
                .and_modify(|client| client.set_status(&mut self.index, NodeStatus::Down, now));
        }
        while self.machines.iter().filter(|machine| machine.ends.is_none()).count() < self.group.desired as usize {
            self.index += 1;
            let instance = Instance {
                id: format!("i{:06}", self.index),
                zone: self.random.u8(..2).to_string(),
                lifecycle: Lifecycle::InService,
                healthy: true,
                protected: false,
            };
            self.machines.push(Machine { instance, joins: Some(now + self.random.i64(10..90)), ends: None });
        }
        for machine in self.machines.iter_mut().filter(|machine| machine.joins.is_some_and(|joins| joins <= now)) {
            (machine.joins, self.index) = (None, self.index + 1);
            let (id, capacity) = (machine.instance.id.clone(), Resources { cpu: 1000, ..Resources::default() });
            let node = Node {
                attributes: [(ATTRIBUTE, &id)].into_iter().collect(),
                id: id.clone(),
                class: "work".into(),
                capacity,
                create_index: self.index,
                modify_index: self.index,
                ..Node::default()
            };
            self.clients.insert(
                id,
                Client { node, owner: Owner::Nobody, deadline: None, overlooked: false, allocs: Vec::new() },
            );
        }
        for client in self.clients.values_mut() {
            client.allocs.retain(|(_, ends)| ends.is_none_or(|ends| ends > now));
            let (draining, is_late) = (client.node.draining, client.deadline.is_some_and(|deadline| deadline <= now));
            for (alloc, ends) in client
                .allocs
                .iter_mut()
                .filter(|(alloc, _)| draining && !alloc.stopping && (is_late || alloc.must_move()))
            {
                (alloc.stopping, *ends) = (true, Some(now + self.random.i64(1..45)));
            }
            // At its deadline a drain ends while allocations are still stopping.
            if is_late || (client.allocs.is_empty() && !client.overlooked) {
                client.end_drain(&mut self.index, DrainStatus::Complete, None);
            }
        }
    }

    fn pick(&mut self) -> Option<String> {
        let ids: Vec<_> = self.machines.iter().map(|machine| machine.instance.id.clone()).collect();
        self.random.choice(ids)
    }

    pub fn place_work(&mut self) {
        let (kind, ends) = if self.random.bool() {
            (JobKind::Service, None)
        } else {
            (JobKind::Batch, Some(self.now + self.random.i64(10..900)))
        };
        let Some(client) =
            self.pick().and_then(|id| self.clients.get_mut(&id)).filter(|client| client.node.is_serving())
        else {
            return;
        };
        self.index += 1;
        let (id, node, resources) = (
            self.index.to_string().into(),
            client.node.id.as_str().into(),
            Resources { cpu: 10, ..Resources::default() },
        );
        client.allocs.push((
            Alloc {
                id,
                node,
                group: group_of(kind).into(),
                kind: Some(kind),
                status: ClientStatus::Running,
                resources,
                ..Alloc::default()
            },
            ends,
        ));
    }

    /// A spot notice: its handler drains the node, and the instance goes two minutes later.
    pub fn reclaim(&mut self, id: &str) {
        let ends = self.now + 120;
        if let Some(client) = self.clients.get_mut(id) {
            client.start_drain(&mut self.index, Owner::Operator, Some(ends), BTreeMap::new());
        }
        self.machine(id).into_iter().for_each(|machine| {
            (machine.instance.lifecycle, machine.ends) = (Lifecycle::Terminating, machine.ends.or(Some(ends)))
        });
    }

    /// One act of an operator, or one accident.
    pub fn meddle(&mut self) {
        let (Some(id), act, now) = (self.pick(), self.random.u8(..16), self.now) else { return };
        let index = &mut self.index;
        match (act, self.clients.get_mut(&id)) {
            (0, Some(client)) => client.start_drain(index, Owner::Operator, Some(now + 300), BTreeMap::new()),
            (1..=5, Some(client)) => {
                client.end_drain(index, DrainStatus::Canceled, None);
                client.set_eligible(index, true);
                // Our old mark is still on it.
                if act >= 4 {
                    client.set_eligible(index, false);
                }
            }
            (6, Some(client)) if client.node.draining => {
                client.end_drain(index, DrainStatus::Canceled, None);
                client.owner = Owner::Operator;
            }
            (7, Some(client)) => client.set_status(
                index,
                if client.node.status == NodeStatus::Down { NodeStatus::Ready } else { NodeStatus::Down },
                now,
            ),
            (8, _) => self.reclaim(&id),
            (9, _) => self.shut_down(&id),
            (10, _) => self.machine(&id).into_iter().for_each(|machine| machine.instance.protected ^= true),
            (11, _) => self.group.no_terminations = (self.random.u8(..4) == 0).then(|| "suspended".into()),
            (12, _) => self.group.min = self.random.u32(..3).min(self.group.desired),
            (14.., Some(client)) => {
                client.allocs.iter_mut().for_each(|(alloc, ends)| (alloc.stopping, *ends) = (true, Some(now + 60)))
            }
            (_, None) => self.machine(&id).into_iter().for_each(|machine| machine.joins = None),
            _ => {}
        }
    }

    /// The operator tidies up what is theirs. What is ours is left for the engine.
    pub fn calm(&mut self, replace_never_joined: bool) {
        (self.group.min, self.group.no_terminations) = (0, None);
        // The engine leaves more than three to the operator.
        let are_few =
            self.machines.iter().filter(|machine| !self.clients.contains_key(&machine.instance.id)).count() <= 3;
        for machine in &mut self.machines {
            machine.instance.protected = false;
            match self.clients.get_mut(&machine.instance.id) {
                None if replace_never_joined && are_few => {}
                None => machine.joins = Some(self.now),
                Some(client) => {
                    client.allocs.iter_mut().for_each(|(_, ends)| *ends = ends.or(Some(self.now)));
                    client.set_status(&mut self.index, NodeStatus::Ready, self.now);
                    if client.owner == Owner::Operator {
                        client.end_drain(&mut self.index, DrainStatus::Canceled, None);
                        client.set_eligible(&mut self.index, true);
                    }
                }
            }
        }
    }
}
