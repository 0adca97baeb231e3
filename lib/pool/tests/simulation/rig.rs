//! The world as the engine meets it: through calls that fail, lose their replies or are cut off by a crash.
//! Every write is held against the design's promises before it takes effect.
//!
//! Others act before each of the engine's reads, but not between its last read and its write. Neither Nomad nor AWS has
//! a conditional write, so no engine could close that gap.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Mutex, MutexGuard, PoisonError},
    task::Poll,
};

use tidewright_nomad::{Cluster, DrainStatus, Error, JobId, Node, NodeStatus, Sight, VolumeId, Work};
use tidewright_pool::{
    Activities, Cloud, CloudError, Drain, Group, HookAnswer, Lifecycle, Nomad, Records, Survey, Vacancy,
};

use crate::{
    client::{Client, Owner},
    room::Account,
    world::{ATTRIBUTE, HOOK_TIMEOUT, World},
};

/// Blinds one of the engine's guards, to show that the promise behind it is really checked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Blinded {
    Allocations,
    NodeEvents,
    OwnNode,
    Permit,
    Lifecycle,
    Activities,
    Refreshes,
    /// Every instance looks protected.
    Protection,
    /// Machines that are booting look as if their nodes served.
    Booting,
    /// The engine is told a larger budget.
    Budget,
    /// Marks lose their cause.
    Cause,
    /// A drain that was refused looks as if it had been taken.
    DrainErrors,
    /// Each policy has a writer of its own.
    Writer,
}

/// What entitles a policy to drain a node for a replacement.
#[derive(Clone, Copy, Default)]
pub struct Renewal {
    pub is_in_a_pass: bool,
    /// It has a node to spare, or may have one once the nodes that it asked for serve.
    pub has_surplus: bool,
    /// [`World::joins`] at its last order for replacements.
    joins_at_the_order: Option<u32>,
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
    pub has_crashed: bool,
    /// By policy.
    pub accounts: BTreeMap<usize, Account>,
    /// The policies that may drain unchecked.
    pub is_above_max: BTreeSet<usize>,
    /// One policy has all the groups.
    pub is_one_lineup: bool,
    pub budget: usize,
    /// By policy.
    pub renewals: BTreeMap<usize, Renewal>,
    /// The nodes whose last drain of ours was forced.
    pub forced: BTreeSet<String>,
    pub permitted: bool,
    pub own_node: Option<String>,
    pub ceiling: u32,
    pub may_replace: bool,
    pub broken: Vec<String>,
    pub writes: BTreeMap<&'static str, u64>,
}

/// One policy's way to the world.
pub struct Rig<'a> {
    pub state: &'a Mutex<State>,
    pub policy: usize,
}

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
        if let Some(drain) = node.last_drain.as_mut().filter(|_| self.blinded == Some(Blinded::Cause)) {
            drain.meta.remove("tidewright.cause");
        }
        node
    }

    pub fn catch_up(&mut self) {
        self.view = self.world.cluster(self.blinded != Some(Blinded::Allocations));
        for machine in self.world.machines.iter().filter(|_| self.blinded == Some(Blinded::Booting)) {
            machine.joins.into_iter().for_each(|_| self.view.put_node(self.world.node_of(machine)));
        }
        if matches!(self.blinded, Some(Blinded::NodeEvents | Blinded::Cause)) {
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

    fn check_the_start_of_a_drain(&mut self, node: &str, policy: usize, cause: &str) {
        let group = self.world.machine(node).map(|machine| machine.group.clone());
        let is_refreshing = group.as_ref().is_some_and(|group| self.world.groups[group].is_refreshing);
        self.promise(!is_refreshing, "started a drain during a refresh");
        if cause != "surplus" {
            let Renewal { has_surplus, joins_at_the_order, .. } = self.renewals[&policy];
            let has_joined = joins_at_the_order.is_some_and(|joins| self.world.joins > joins);
            self.promise(has_surplus || has_joined, "drained a node before its replacement served");
            let going = self.world.machines.iter().filter(|machine| {
                let is_the_policys = self.is_one_lineup || Some(&machine.group) == group.as_ref();
                let client = self.world.clients.get(&machine.instance.id);
                is_the_policys && machine.ends.is_none() && client.is_some_and(Client::is_being_replaced)
            });
            self.promise(going.count() < self.budget, "went over the budget");
        }
        self.accounts.values_mut().for_each(|account| account.drain(node));
        let strands = self.accounts[&policy].strands_our_work(&mut self.world.random);
        let is_unchecked = cause == "surplus" && self.is_above_max.contains(&policy);
        self.promise(!strands || is_unchecked, "drained a node whose work had nowhere to go");
    }

    /// What the policy's other groups hold against its `max`. Places that a group has failed to fill need not count.
    fn held_besides(&self, name: &str) -> u32 {
        let others = self.world.groups.iter().filter(|(other, _)| self.is_one_lineup && *other != name);
        let held = others.map(|(other, group)| match group.has_ever_failed {
            true => group.settings.desired.min(self.world.live_in(other)),
            false => group.settings.desired,
        });
        held.sum()
    }

    /// Half of the time a launch lands just before, and the cloud then ends any instance that is not protected.
    fn withdraw(&mut self, name: &str, desired: u32) {
        let before = self.world.group(name).settings.desired;
        self.promise(desired < before, "raised desired capacity in a withdrawal");
        self.promise(desired >= self.world.live_in(name), "withdrew a place that was filled");
        if self.world.random.bool() {
            self.world.launch(name);
        }
        self.world.group(name).settings.desired = desired;
        if self.world.live_in(name) > desired {
            let exposed =
                self.world.machines_of(name).filter(|machine| machine.ends.is_none() && !machine.instance.protected);
            let exposed: Vec<String> = exposed.map(|machine| machine.instance.id.clone()).collect();
            let Some(victim) = self.world.random.choice(exposed) else { return };
            let has_work = self.world.clients.get(&victim).is_some_and(|client| !client.work.is_empty());
            self.promise(!has_work || self.world.has_hook, "had the cloud end a machine with work");
            *self.writes.entry("victim").or_default() += 1;
            self.world.shut_down(&victim);
        }
    }

    fn owner(&self, node: &str) -> Option<Owner> {
        self.world.clients.get(node).map(|client| client.owner)
    }
}

/// Lets another policy's call run.
async fn give_way() {
    let mut has_given_way = false;
    std::future::poll_fn(|_| if std::mem::replace(&mut has_given_way, true) { Poll::Ready(()) } else { Poll::Pending })
        .await
}

impl Rig<'_> {
    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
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
            self.state().has_crashed = true;
            std::future::pending::<()>().await;
        }
    }

    async fn read_with<T>(&self, look: impl FnOnce(&mut State) -> T) -> Result<T, Fault> {
        give_way().await;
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

impl Cloud for Rig<'_> {
    const INSTANCE_ATTRIBUTE: &'static str = ATTRIBUTE;

    const CAN_WITHDRAW: bool = true;

    async fn group(&self, name: &str) -> Result<Group, CloudError> {
        Ok(self.survey(name).await?.group)
    }

    async fn survey(&self, name: &str) -> Result<Survey, CloudError> {
        let describe = |state: &mut State| {
            let mut survey = state.world.describe(name);
            for instance in &mut survey.group.instances {
                match state.blinded {
                    Some(Blinded::Lifecycle) => instance.lifecycle = Lifecycle::InService,
                    Some(Blinded::Protection) => instance.protected = true,
                    _ => {}
                }
            }
            survey
        };
        self.read_with(describe).await.map_err(cloud)
    }

    async fn activities(&self, name: &str) -> Result<Activities, CloudError> {
        Ok(self.records(name).await?.activities)
    }

    async fn records(&self, name: &str) -> Result<Records, CloudError> {
        let list = |state: &mut State| match state.blinded {
            Some(Blinded::Activities) => Records::default(),
            _ => state.world.records(name),
        };
        self.read_with(list).await.map_err(cloud)
    }

    async fn has_hook(&self, _: &str, _: &str) -> Result<bool, CloudError> {
        self.read_with(|state| state.world.has_hook).await.map_err(cloud)
    }

    async fn answer_hook(&self, _: &str, _: &str, instance: &str, answer: HookAnswer) -> Result<bool, CloudError> {
        if !self.state().world.machine(instance).is_some_and(|machine| machine.is_held) {
            return Ok(false);
        }
        let is_release = answer == HookAnswer::Release;
        let change = |state: &mut State| {
            let has_work = state.world.clients.get(instance).is_some_and(|client| !client.work.is_empty());
            state.promise(!(is_release && has_work), "released a machine with work");
            let ends = state.world.now + if is_release { 20 } else { HOOK_TIMEOUT };
            let machine = state.world.machine(instance).unwrap();
            machine.is_held = !is_release;
            machine.ends = Some(ends);
        };
        self.write_with(if is_release { "release" } else { "heartbeat" }, change).await.map(|()| true).map_err(cloud)
    }

    async fn withdraw(&self, name: &str, desired: u32) -> Result<(), CloudError> {
        if desired < self.state().world.group(name).settings.min {
            return Err(CloudError::Refused("below the minimum".into()));
        }
        self.write_with("withdraw", |state| state.withdraw(name, desired)).await.map_err(cloud)
    }

    async fn rollout(&self, name: &str) -> Result<Option<String>, CloudError> {
        let is_seen =
            |state: &State| state.world.groups[name].is_refreshing && state.blinded != Some(Blinded::Refreshes);
        self.read_with(|state| is_seen(state).then(|| "a refresh is under way".into())).await.map_err(cloud)
    }

    async fn raise_desired(&self, name: &str, desired: u32) -> Result<(), CloudError> {
        let raise = |state: &mut State| {
            let before = state.world.group(name).settings.clone();
            state.promise(desired > before.desired, "lowered desired capacity without naming an instance");
            let is_within_limits = desired <= before.max && desired + state.held_besides(name) <= state.ceiling;
            state.promise(is_within_limits, "raised desired capacity too far");
            state.world.group(name).settings.desired = desired;
            let renewal = state.renewals.entry(self.policy).or_default();
            renewal.joins_at_the_order =
                Some(state.world.joins).filter(|_| renewal.is_in_a_pass).or(renewal.joins_at_the_order);
        };
        self.write_with("raise", raise).await.map_err(cloud)
    }

    async fn terminate(&self, instance: &str, vacancy: Vacancy) -> Result<(), CloudError> {
        // The group is read before the node is, so it may have changed. AWS refuses then.
        let Some(group) = self.state().world.machine(instance).map(|machine| machine.group.clone()) else {
            return Err(CloudError::Refused("no such instance".into()));
        };
        let is_refused = {
            let mut state = self.state();
            let Group { desired, min, .. } = state.world.group(&group).settings;
            let is_live = state.world.machine(instance).is_some_and(|machine| machine.ends.is_none());
            let was_us = state.world.machine(instance).is_some_and(|machine| !machine.instance.healthy);
            state.promise(!was_us, "terminated an instance twice");
            !is_live || (vacancy == Vacancy::Close && desired <= min) || state.chance(30)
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
                        client.node.ineligible && !client.node.draining && client.work.is_empty(),
                        "terminated an instance before its node had drained",
                    );
                    state.promise(client.owner == Owner::Us, "terminated someone else's node");
                }
            }
            state.world.group(&group).settings.desired -= u32::from(vacancy == Vacancy::Close);
            state.world.shut_down(instance);
            state.world.machine(instance).into_iter().for_each(|machine| machine.instance.healthy = false);
        };
        self.write_with(if vacancy == Vacancy::Close { "terminate" } else { "replace" }, terminate).await.map_err(cloud)
    }
}

impl Nomad for Rig<'_> {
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
        let list = |state: &mut State| {
            state.catch_up();
            state.accounts.insert(self.policy, Account::of(&state.world));
        };
        self.read_with(list).await.map_err(nomad)
    }

    async fn node(&self, id: &str) -> Result<Option<Node>, Error> {
        self.read_with(|state| state.refresh(id)).await.map_err(nomad)
    }

    async fn work_on(&self, node: &str) -> Result<Work, Error> {
        let list = |state: &mut State| {
            let client = state.world.clients.get(node).filter(|_| state.blinded != Some(Blinded::Allocations));
            let allocs = client.into_iter().flat_map(|client| client.allocs()).cloned();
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
        let cause = meta["tidewright.cause"].clone();
        let is_ours = self.state().owner(node) == Some(Owner::Us);
        let is_forced = matches!(cause.as_str(), "interrupted" | "terminating") && drain.is_some();
        let repeats = drain.is_some() && meta["tidewright.repeated"] == "true" && is_ours;
        let change = |state: &mut State| {
            let is_empty = state.world.clients.get(node).is_none_or(|client| client.work.is_empty());
            let is_handed_over = cause == "operator" && is_empty && state.owner(node) == Some(Owner::Operator);
            let owner = if drain.is_some() && !repeats { Owner::Nobody } else { Owner::Us };
            let may_change = is_forced || is_handed_over || state.owner(node) == Some(owner);
            state.promise(may_change, "changed the drain of someone else's node");
            state.promise(is_forced || state.own_node.as_deref() != Some(node), "drained the agent's own node");
            state.promise(drain.is_some() || !state.forced.contains(node), "took back a forced retirement");
            if is_forced {
                state.forced.insert(node.into());
            } else if drain.is_some() && !repeats {
                state.forced.remove(node);
                if !is_handed_over {
                    state.check_the_start_of_a_drain(node, self.policy, &cause);
                }
            }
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
        let kinds = ["surplus", "interrupted", "terminating", "operator", "outdated", "aged", "costly"];
        let kind = if repeats { "repeat" } else { kinds.into_iter().find(|kind| *kind == cause).unwrap() };
        let written = self.write_node(kind, node, change).await;
        if self.state().blinded == Some(Blinded::DrainErrors) { Ok(()) } else { written }
    }

    async fn set_meta(&self, node: &str, key: &str, value: &str) -> Result<(), Error> {
        let change = |state: &mut State| {
            state
                .world
                .clients
                .entry(node.into())
                .and_modify(|client| client.node.meta = [(key, value)].into_iter().collect());
        };
        self.write_node("request", node, change).await
    }

    async fn make_eligible(&self, node: &str) -> Result<(), Error> {
        let change = |state: &mut State| {
            state.promise(state.owner(node) == Some(Owner::Us), "made someone else's node eligible");
            state.promise(!state.forced.contains(node), "took back a forced retirement");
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
            let is_on = state.world.departed.iter().any(|departed| departed.instance == node);
            let is_up = state.world.clients.get(node).is_some_and(|client| client.node.status != NodeStatus::Down);
            state.promise(!(is_on && is_up), "purged a node that would register again");
            state.world.clients.remove(node);
        };
        self.write_node("purge", node, change).await
    }
}
