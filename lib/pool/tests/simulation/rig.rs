//! The world as the engine meets it: through calls that fail, lose their replies or are cut off by a crash.
//! Every write is held against the design's promises before it takes effect.
//!
//! Others act before each of the engine's reads, but not between its last read and its write. Neither Nomad nor AWS has
//! a conditional write, so no engine could close that gap.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Mutex, MutexGuard, PoisonError},
};

use tidewright_nomad::{Cluster, DrainStatus, Error, JobId, Node, Sight, VolumeId, Work};
use tidewright_pool::{Activities, Cloud, CloudError, Drain, Group, Lifecycle, Nomad, Vacancy};

use crate::world::{ATTRIBUTE, Owner, World};

/// Blinds one of the engine's guards, to show that the promise behind it is really checked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Blinded {
    Allocations,
    NodeEvents,
    OwnNode,
    Permit,
    Lifecycle,
}

#[derive(Clone)]
pub struct State {
    pub world: World,
    /// The watched view, which lags.
    pub view: Cluster,
    pub faulty: bool,
    pub blinded: Option<Blinded>,
    /// Crashes at this many more moments before or after a call.
    pub crash_in: Option<u32>,
    pub permitted: bool,
    pub own_node: Option<String>,
    pub ceiling: u32,
    pub may_replace: bool,
    pub broken: Vec<String>,
    pub writes: BTreeMap<&'static str, u64>,
}

pub struct Rig(pub Mutex<State>);

enum Fault {
    Refused,
    Lost,
}

impl State {
    fn chance(&mut self, one_in: u32) -> bool {
        self.faulty && self.world.random.u32(..one_in) == 0
    }

    fn promise(&mut self, kept: bool, what: &str) {
        self.broken.extend((!kept).then(|| what.into()));
    }

    fn as_seen(&self, mut node: Node) -> Node {
        node.events.retain(|(_, event)| {
            self.blinded != Some(Blinded::NodeEvents) || *event != tidewright_nomad::NodeEvent::Changed
        });
        node
    }

    pub fn catch_up(&mut self) {
        self.view = self.world.cluster(self.blinded != Some(Blinded::Allocations));
        if self.blinded == Some(Blinded::NodeEvents) {
            self.world
                .clients
                .values()
                .map(|client| self.as_seen(client.node.clone()))
                .collect::<Vec<_>>()
                .into_iter()
                .for_each(|node| self.view.put_node(node));
        }
    }

    fn refresh(&mut self, id: &str) -> Option<Node> {
        let node = self.world.clients.get(id).map(|client| self.as_seen(client.node.clone()));
        match node.clone() {
            Some(node) => self.view.put_node(node),
            None => self.view.retain_nodes(|node| node.id != id),
        }
        node
    }

    fn owner(&self, node: &str) -> Option<Owner> {
        self.world.clients.get(node).map(|client| client.owner)
    }
}

impl Rig {
    pub fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// A crash is a call that never returns. The driver then drops the engine, and its memory.
    async fn may_crash(&self) {
        let crashes = {
            let mut state = self.state();
            let is_time = state.crash_in == Some(0);
            state.crash_in = state.crash_in.and_then(|left| left.checked_sub(1));
            is_time || state.chance(150)
        };
        if crashes {
            std::future::pending::<()>().await;
        }
    }

    async fn read_with<T>(&self, look: impl FnOnce(&mut State) -> T) -> Result<T, Fault> {
        self.may_crash().await;
        let mut state = self.state();
        if state.chance(30) {
            state.world.meddle();
        }
        if state.chance(15) {
            state.world.place_work();
        }
        state.permitted &= !state.chance(80);
        if state.chance(50) { Err(Fault::Refused) } else { Ok(look(&mut state)) }
    }

    async fn write_with(&self, name: &'static str, change: impl FnOnce(&mut State)) -> Result<(), Fault> {
        self.may_crash().await;
        {
            let mut state = self.state();
            let permitted = state.permitted;
            state.promise(permitted, "wrote without a permit");
            if state.chance(10) {
                return Err(Fault::Refused);
            }
            *state.writes.entry(name).or_default() += 1;
            change(&mut state);
        }
        if self.state().chance(8) {
            self.state().crash_in = Some(0);
        }
        self.may_crash().await;
        if self.state().chance(8) { Err(Fault::Lost) } else { Ok(()) }
    }

    async fn write_node(&self, name: &'static str, node: &str, change: impl FnOnce(&mut State)) -> Result<(), Error> {
        let written = self.write_with(name, change).await;
        self.state().refresh(node);
        written.map_err(nomad)
    }
}

fn cloud(fault: Fault) -> CloudError {
    match fault {
        Fault::Refused => CloudError::Busy("throttled".into()),
        Fault::Lost => CloudError::Unsure("no reply".into()),
    }
}

fn nomad(_: Fault) -> Error {
    Error::Unreachable("no reply".into())
}

impl Cloud for Rig {
    const INSTANCE_ATTRIBUTE: &str = ATTRIBUTE;

    async fn group(&self, _: &str) -> Result<Group, CloudError> {
        let describe = |state: &mut State| {
            let mut group = state.world.describe();
            group
                .instances
                .iter_mut()
                .filter(|_| state.blinded == Some(Blinded::Lifecycle))
                .for_each(|instance| instance.lifecycle = Lifecycle::InService);
            group
        };
        self.read_with(describe).await.map_err(cloud)
    }

    async fn activities(&self, _: &str) -> Result<Activities, CloudError> {
        self.read_with(|_| Activities::default()).await.map_err(cloud)
    }

    async fn rollout(&self, _: &str) -> Result<Option<String>, CloudError> {
        self.read_with(|_| None).await.map_err(cloud)
    }

    async fn raise_desired(&self, _: &str, desired: u32) -> Result<(), CloudError> {
        let raise = |state: &mut State| {
            state.promise(desired > state.world.group.desired, "lowered desired capacity without naming an instance");
            state.promise(desired <= state.ceiling.min(state.world.group.max), "raised desired capacity too far");
            state.world.group.desired = desired;
        };
        self.write_with("raise", raise).await.map_err(cloud)
    }

    async fn terminate(&self, instance: &str, vacancy: Vacancy) -> Result<(), CloudError> {
        // The group is read before the node is, so it may have changed. AWS refuses then.
        let is_refused = {
            let mut state = self.state();
            let is_live = state.world.machine(instance).is_some_and(|machine| machine.ends.is_none());
            let was_us = state.world.machine(instance).is_some_and(|machine| !machine.instance.healthy);
            state.promise(!was_us, "terminated an instance twice");
            !is_live
                || (vacancy == Vacancy::Close && state.world.group.desired <= state.world.group.min)
                || state.chance(30)
        };
        if is_refused {
            return Err(CloudError::Refused("ValidationError".into()));
        }
        let terminate = |state: &mut State| {
            match state.world.clients.get(instance).cloned() {
                None => state.promise(
                    state.may_replace && vacancy == Vacancy::Refill,
                    "terminated an instance that has no node",
                ),
                Some(client) => {
                    state.promise(
                        client.node.ineligible && !client.node.draining && client.allocs.is_empty(),
                        "terminated an instance before its node had drained",
                    );
                    state.promise(client.owner == Owner::Us, "terminated someone else's node");
                }
            }
            state.world.group.desired -= u32::from(vacancy == Vacancy::Close);
            state.world.shut_down(instance);
            state.world.machine(instance).into_iter().for_each(|machine| machine.instance.healthy = false);
        };
        self.write_with(if vacancy == Vacancy::Close { "terminate" } else { "replace" }, terminate).await.map_err(cloud)
    }
}

impl Nomad for Rig {
    async fn read<T: Send>(&self, look: impl FnOnce(&Cluster) -> T + Send) -> Result<T, Error> {
        // `look` asks for the time, which needs the lock.
        let view = std::mem::take(&mut self.state().view);
        let seen = look(&view);
        self.state().view = view;
        Ok(seen)
    }

    async fn sync_nodes(&self) -> Result<(), Error> {
        self.read_with(State::catch_up).await.map_err(nomad)
    }

    async fn load_jobs(&self, _: BTreeSet<JobId>) -> Result<(), Error> {
        self.read_with(|_| ()).await.map_err(nomad)
    }

    async fn load_volumes(&self, _: BTreeSet<VolumeId>) -> Result<(), Error> {
        Ok(())
    }

    async fn relist(&self) -> Result<(), Error> {
        self.read_with(State::catch_up).await.map_err(nomad)
    }

    async fn node(&self, id: &str) -> Result<Option<Node>, Error> {
        self.read_with(|state| state.refresh(id)).await.map_err(nomad)
    }

    async fn work_on(&self, node: &str) -> Result<Work, Error> {
        let list = |state: &mut State| {
            let client = state.world.clients.get(node).filter(|_| state.blinded != Some(Blinded::Allocations));
            let allocs = client.into_iter().flat_map(|client| &client.allocs).map(|(alloc, _)| alloc.clone());
            Work { allocs: allocs.collect(), copying: Vec::new() }
        };
        self.read_with(list).await.map_err(nomad)
    }

    async fn sight(&self) -> Result<Sight, Error> {
        self.read_with(|_| Sight::Everything).await.map_err(nomad)
    }

    async fn own_node(&self) -> Result<Option<String>, Error> {
        self.read_with(|state| state.own_node.clone().filter(|_| state.blinded != Some(Blinded::OwnNode)))
            .await
            .map_err(nomad)
    }

    async fn drain(&self, node: &str, drain: Option<Drain>, meta: BTreeMap<String, String>) -> Result<(), Error> {
        let repeats = drain.is_some() && meta["tidewright.repeated"] == "true";
        let change = |state: &mut State| {
            state.promise(
                state.owner(node) == Some(if drain.is_some() && !repeats { Owner::Nobody } else { Owner::Us }),
                "changed the drain of someone else's node",
            );
            state.promise(state.own_node.as_deref() != Some(node), "drained the agent's own node");
            let World { clients, index, now, .. } = &mut state.world;
            match (clients.get_mut(node), drain) {
                (Some(client), Some(drain)) => client.start_drain(
                    index,
                    Owner::Us,
                    (!drain.deadline.is_zero()).then(|| *now + drain.deadline.as_secs() as i64),
                    meta,
                ),
                (Some(client), None) => client.end_drain(index, DrainStatus::Canceled, Some(meta)),
                (None, _) => {}
            }
        };
        self.write_node(if repeats { "repeat" } else { "drain" }, node, change).await
    }

    async fn make_eligible(&self, node: &str) -> Result<(), Error> {
        let change = |state: &mut State| {
            state.promise(state.owner(node) == Some(Owner::Us), "made someone else's node eligible");
            let was_terminated = state.world.machine(node).is_some_and(|machine| !machine.instance.healthy);
            state.promise(!was_terminated, "took back a node whose instance it had terminated");
            state
                .world
                .clients
                .entry(node.into())
                .and_modify(|client| client.set_eligible(&mut state.world.index, true));
        };
        self.write_node("take back", node, change).await
    }

    async fn purge(&self, node: &str) -> Result<(), Error> {
        let change = |state: &mut State| {
            let has_left = state.world.machine(node).is_none();
            state.promise(has_left, "purged a node whose instance is in the group");
            state.world.clients.remove(node);
        };
        self.write_node("purge", node, change).await
    }
}
