//! Cloud groups and a Nomad cluster in virtual time, and what they do by themselves.

use std::{collections::BTreeMap, sync::Arc};

use fastrand::Rng;
use jiff::Timestamp;
use tidewright_nomad::{
    Alloc, Blocked, ClientStatus, Cluster, DrainStatus, GroupId, Job, JobId, JobKind, Node, NodeStatus, Resources,
    TaskGroup,
};
use tidewright_pool::{Activities, Group, Instance, Lifecycle, Notice, Origin, Records, Survey, Template};

use crate::client::{Client, Running};

pub const ATTRIBUTE: &str = "instance";
/// So long a hook holds a machine, from the start or from a heartbeat.
pub const HOOK_TIMEOUT: i64 = 300;
const MOST_BLOCKED: usize = 4;
/// A node holds only a few of these, so fit binds.
const WORK_SIZES: [u64; 3] = [100, 300, 600];

#[derive(Clone)]
pub struct Machine {
    pub group: String,
    pub instance: Instance,
    /// When it joins Nomad, if it ever does, and when it leaves the group.
    pub joins: Option<i64>,
    pub ends: Option<i64>,
    pub template: u32,
    /// The termination hook holds it.
    pub is_held: bool,
}

/// A machine that has left its group, and is still shutting down.
#[derive(Clone)]
pub struct Departed {
    pub group: String,
    pub instance: String,
    off_at: i64,
}

#[derive(Clone, Default)]
pub struct CloudGroup {
    /// Without its instances.
    pub settings: Group,
    node_cpu: u64,
    price: f64,
    /// The version that it launches.
    pub template: u32,
    pub is_refreshing: bool,
    pub launches_fail: bool,
    pub has_ever_failed: bool,
    launch_failed_at: Option<Timestamp>,
    last_event: Option<Timestamp>,
}

/// A group as the world begins.
#[derive(Clone, Copy)]
pub struct Start {
    pub name: &'static str,
    pub desired: u32,
    pub node_cpu: u64,
    pub price: f64,
}

#[derive(Clone)]
pub struct World {
    pub random: Rng,
    pub now: i64,
    /// By name.
    pub groups: BTreeMap<String, CloudGroup>,
    pub machines: Vec<Machine>,
    pub departed: Vec<Departed>,
    /// By node ID, which is also the instance ID.
    pub clients: BTreeMap<String, Client>,
    /// The sizes of the services that wait for room.
    pub blocked: Vec<u64>,
    pub has_hook: bool,
    /// The queue. A message stays until it is deleted, and may come twice.
    pub notices: Vec<Notice>,
    /// How many nodes have joined.
    pub joins: u32,
    /// Counts what operators and accidents have done.
    pub meddlings: u32,
    pub index: u64,
}

pub fn time(second: i64) -> Timestamp {
    Timestamp::from_second(second).unwrap_or_default()
}

fn cpu(cpu: u64) -> Resources {
    Resources { cpu, ..Resources::default() }
}

fn job_of(kind: JobKind) -> JobId {
    JobId { namespace: "default".into(), id: format!("{kind:?}") }
}

impl World {
    pub fn new(seed: u64, groups: &[Start], max: u32) -> Self {
        let group = |Start { name, desired, node_cpu, price }: Start| {
            let settings = Group { id: name.into(), desired, max, ..Group::default() };
            (name.into(), CloudGroup { settings, node_cpu, price, ..CloudGroup::default() })
        };
        let mut world = Self {
            random: Rng::with_seed(seed),
            now: 1_000_000,
            groups: groups.iter().copied().map(group).collect(),
            machines: Vec::new(),
            departed: Vec::new(),
            clients: BTreeMap::new(),
            blocked: Vec::new(),
            has_hook: false,
            notices: Vec::new(),
            joins: 0,
            meddlings: 0,
            index: 1,
        };
        (0..2).for_each(|_| world.pass(100));
        for client in world.clients.values_mut() {
            client.node.first_event_at = time(world.now - world.random.i64(0..3600)).to_string();
        }
        world
    }

    pub fn group(&mut self, name: &str) -> &mut CloudGroup {
        self.groups.get_mut(name).unwrap()
    }

    pub fn machines_of(&self, group: &str) -> impl Iterator<Item = &Machine> {
        self.machines.iter().filter(move |machine| machine.group == group)
    }

    pub fn machine(&mut self, id: &str) -> Option<&mut Machine> {
        self.machines.iter_mut().find(|machine| machine.instance.id == id)
    }

    pub fn live_in(&self, group: &str) -> u32 {
        self.machines_of(group).filter(|machine| machine.ends.is_none()).count() as u32
    }

    pub fn describe(&self, name: &str) -> Survey {
        let group = &self.groups[name];
        let instances = self.machines_of(name).map(|machine| machine.instance.clone()).collect();
        let mut survey = Survey::from(Group { instances, ..group.settings.clone() });
        let tags = [("price", group.price), ("cpu", group.node_cpu as f64), ("memory", 1.0)];
        survey.tags = tags.map(|(name, value)| (format!("tidewright/{name}"), value.to_string())).into();
        let template = |version: u32| Template { id: name.into(), version: version.to_string() };
        survey.blueprint.templates.insert(template(group.template));
        for machine in self.machines_of(name) {
            let mut origin = Origin::default();
            origin.template = Some(template(machine.template));
            survey.origins.insert(machine.instance.id.clone(), origin);
            survey.waiting.extend(machine.is_held.then(|| machine.instance.id.clone()));
        }
        survey
    }

    pub fn records(&self, name: &str) -> Records {
        let group = &self.groups[name];
        let ending =
            self.machines_of(name).filter(|machine| machine.ends.is_some()).map(|machine| &machine.instance.id);
        let departed = self.departed.iter().filter(|departed| departed.group == name);
        let terminations = ending.chain(departed.map(|departed| &departed.instance));
        let mut records = Records::from(Activities {
            last_event: group.last_event,
            unfinished: terminations.map(|id| format!("Terminating {id}")).collect(),
            launch_failure: group.launch_failed_at.map(|_| "no capacity".into()),
        });
        records.launch_failed_at = group.launch_failed_at;
        records
    }

    pub fn cluster(&self, with_allocs: bool) -> Cluster {
        let mut cluster = Cluster::default();
        let task_group =
            |size: u64| TaskGroup { name: size.to_string(), count: 999, ask: cpu(size), ..TaskGroup::default() };
        let JobId { namespace, id } = job_of(JobKind::Service);
        cluster.put_job(Job {
            id,
            namespace,
            datacenters: vec!["*".into()],
            node_pool: "all".into(),
            groups: WORK_SIZES.map(task_group).into(),
            ..Job::default()
        });
        let waiting =
            |size: u64| (size.to_string(), self.blocked.iter().filter(|blocked| **blocked == size).count() as u32);
        if !self.blocked.is_empty() {
            let groups = WORK_SIZES.map(waiting).into();
            cluster.put_evaluation(Blocked { job: job_of(JobKind::Service), groups, ..Blocked::default() });
        }
        for client in self.clients.values() {
            cluster.put_node(client.node.clone());
            client.allocs().filter(|_| with_allocs).for_each(|alloc| cluster.put_alloc(alloc.clone()));
        }
        cluster
    }

    pub fn shut_down(&mut self, id: &str) {
        let is_held = self.has_hook;
        let ends = self.now + if is_held { HOOK_TIMEOUT } else { self.random.i64(0..120) };
        self.machine(id)
            .filter(|machine| machine.ends.is_none())
            .into_iter()
            .for_each(|machine| machine.is_held = is_held);
        self.end_at(id, ends);
    }

    pub fn end_at(&mut self, id: &str, ends: i64) {
        if let Some(machine) = self.machine(id) {
            machine.instance.lifecycle = Lifecycle::Terminating;
            machine.ends.get_or_insert(ends);
        }
    }

    pub fn pass(&mut self, seconds: i64) {
        self.now += seconds;
        self.end_machines();
        self.launch_machines();
        self.join_nodes();
        self.run_drains();
        std::mem::take(&mut self.blocked).into_iter().for_each(|size| self.place(JobKind::Service, size));
    }

    fn end_machines(&mut self) {
        let now = self.now;
        for machine in self.machines.extract_if(.., |machine| machine.ends.is_some_and(|ends| ends <= now)) {
            let off_at = now + self.random.i64(-30..30);
            self.departed.push(Departed { group: machine.group, instance: machine.instance.id, off_at });
        }
        for departed in self.departed.extract_if(.., |departed| departed.off_at <= now) {
            self.groups.entry(departed.group).and_modify(|group| group.last_event = Some(time(now)));
            if let Some(client) = self.clients.get_mut(&departed.instance) {
                client.set_status(&mut self.index, NodeStatus::Down, now);
            }
        }
    }

    fn launch_machines(&mut self) {
        for name in self.groups.keys().cloned().collect::<Vec<_>>() {
            for _ in self.live_in(&name)..self.groups[&name].settings.desired {
                let now = time(self.now);
                let group = self.group(&name);
                if group.launches_fail {
                    group.last_event = Some(now);
                    group.launch_failed_at = Some(now);
                    group.has_ever_failed = true;
                } else {
                    self.launch(&name);
                }
            }
        }
    }

    pub fn launch(&mut self, name: &str) {
        let now = self.now;
        let group = self.group(name);
        group.last_event = Some(time(now));
        group.launch_failed_at = None;
        self.index += 1;
        let instance = Instance {
            id: format!("i{:06}", self.index),
            zone: self.random.u8(..2).to_string(),
            lifecycle: Lifecycle::InService,
            healthy: true,
            protected: false,
        };
        let joins = Some(now + self.random.i64(10..90));
        let template = self.groups[name].template;
        self.machines.push(Machine { group: name.into(), instance, joins, ends: None, template, is_held: false });
    }

    fn join_nodes(&mut self) {
        for index in 0..self.machines.len() {
            if self.machines[index].joins.take_if(|joins| *joins <= self.now).is_some() {
                self.index += 1;
                self.joins += 1;
                let node = self.node_of(&self.machines[index]);
                self.clients.insert(node.id.clone(), Client::new(node));
            }
        }
    }

    /// As it would be if it joined now.
    pub fn node_of(&self, machine: &Machine) -> Node {
        Node {
            attributes: [(ATTRIBUTE, &machine.instance.id)].into_iter().collect(),
            id: machine.instance.id.clone(),
            class: "work".into(),
            capacity: cpu(self.groups[&machine.group].node_cpu),
            create_index: self.index,
            modify_index: self.index,
            first_event_at: time(self.now).to_string(),
            ..Node::default()
        }
    }

    fn run_drains(&mut self) {
        let now = self.now;
        let mut moving = Vec::new();
        for client in self.clients.values_mut() {
            client.work.retain(|running| running.ends.is_none_or(|ends| ends > now));
            let is_late = client.deadline.is_some_and(|deadline| deadline <= now);
            for Running { alloc, ends } in client.work.iter_mut().filter(|_| client.node.draining) {
                if !alloc.stopping && (is_late || alloc.must_move()) {
                    moving.extend(alloc.must_move().then_some(alloc.resources.cpu));
                    alloc.stopping = true;
                    *ends = Some(now + self.random.i64(1..45));
                }
            }
            // At its deadline a drain ends while allocations are still stopping.
            if is_late || (client.work.is_empty() && !client.overlooked) {
                client.end_drain(&mut self.index, DrainStatus::Complete, None);
            }
        }
        moving.into_iter().for_each(|size| self.place(JobKind::Service, size));
    }

    pub fn place_work(&mut self) {
        let kind = if self.random.bool() { JobKind::Service } else { JobKind::Batch };
        let size = self.random.choice(WORK_SIZES).unwrap();
        self.place(kind, size);
    }

    /// On any node that has room.
    fn place(&mut self, kind: JobKind, size: u64) {
        let has_room = |client: &&mut Client| client.node.is_serving() && client.free_cpu() >= size;
        let open: Vec<_> = self.clients.values_mut().filter(has_room).collect();
        let Some(client) = self.random.choice(open) else {
            return self
                .blocked
                .extend((kind == JobKind::Service && self.blocked.len() < MOST_BLOCKED).then_some(size));
        };
        self.index += 1;
        let alloc = Alloc {
            id: self.index.to_string().into(),
            node: client.node.id.as_str().into(),
            group: Arc::new(GroupId { job: job_of(kind), name: size.to_string() }),
            kind: Some(kind),
            status: ClientStatus::Running,
            resources: cpu(size),
            ..Alloc::default()
        };
        let ends = (kind == JobKind::Batch).then(|| self.now + self.random.i64(10..400));
        client.work.push(Running { alloc, ends });
    }
}
