//! An agent with pass-through policies, and their one plugin.

use std::{
    collections::BTreeMap,
    sync::{Mutex, MutexGuard},
    task::{Context, Waker},
    time::Duration,
};

use futures_util::{FutureExt, future::LocalBoxFuture};
use tidewright_decision::{
    Answer, Bounds, Change, Check, Finding, OnError, PluginUse, Policy, PolicyKind, PolicyMemory, Situation,
    TargetMemory, Window, decide,
};
use tidewright_pool::{Engine, GroupEngine, Lineup, Outside, Shared};
use tidewright_sdk::{
    Config, GroupKeys, Result,
    target::{Action, Ask, Intent, Scaled, Status},
};

use crate::{
    client::Owner,
    rig::{Blinded, Rig, State},
    world::{Machine, Start, World, time},
};

pub const TICK: i64 = 10;
const SELECTORS: [&str; 6] =
    ["least_busy", "empty", "empty_ignore_system", "newest_create_index", "oldest_create_index", "cheapest_to_move"];

pub struct Run {
    pub state: Mutex<State>,
    policy: Policy,
    purges: bool,
    /// These three have an entry for each policy.
    targets: Vec<Target>,
    plugin: Mutex<Vec<Shared>>,
    agent: Vec<Mutex<Remembered>>,
}

#[derive(Clone)]
struct Target {
    lineup: Lineup,
    groups: Vec<&'static str>,
}

/// How the groups are shared among policies.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Policies {
    OneForEach,
    OneForAll,
}

#[derive(Default)]
struct Remembered {
    policy: PolicyMemory,
    target: TargetMemory,
    intent: Option<Intent>,
}

fn policy(max: u32) -> Policy {
    let used = PluginUse { label: String::new(), keys: BTreeMap::new() };
    let tick = Duration::from_secs(TICK as u64);
    let check = Check {
        name: "want".into(),
        source: String::new(),
        query: String::new(),
        asks_the_target: false,
        gives_a_count_with_its_cause: false,
        window: Window::Instant,
        offset: Duration::ZERO,
        aggregate: None,
        group: String::new(),
        on_error: OnError::Fail,
        bypass_cooldown: false,
        schedule: None,
        strategy: used.clone(),
    };
    Policy {
        id: String::new(),
        name: String::new(),
        kind: PolicyKind::Cluster,
        bounds: Bounds::new(1, max).unwrap(),
        scheduled_limits: Vec::new(),
        interval: tick,
        cooldown: tick,
        cooldown_on_scale_up: tick,
        schedule: None,
        damping: <_>::default(),
        fallback: None,
        checks: vec![check],
        target: used,
        dry_run: false,
    }
}

impl Run {
    pub fn new(seed: u64, groups: &[Start], policies: Policies, max: u32, blinded: Option<Blinded>) -> Self {
        // The engine's jitter.
        fastrand::seed(seed);
        let mut world = World::new(seed, groups, max + 1);
        let surge = world.random.u32(..3);
        let purges = world.random.bool();
        let may_replace = world.random.bool();
        let budget = world.random.usize(1..3);
        world.has_hook = world.random.bool();
        let hook = world.has_hook.then_some("ours");
        let keys = Config::from([
            ("node_class", "work"),
            ("node_selector_strategy", world.random.choice(SELECTORS).unwrap()),
            ("node_drain_deadline", world.random.choice(["0s", "30s", "5m"]).unwrap()),
            ("node_purge", &purges.to_string()),
            ("node_join_timeout", "3m"),
            ("node_join_timeout_action", if may_replace { "terminate" } else { "report" }),
            ("max_surge", &surge.to_string()),
            ("max_parallel_drains", &world.random.u32(..3).to_string()),
            ("scale_in_protection", "true"),
            ("node_replace_outdated", "true"),
            ("node_max_age", world.random.choice(["0s", "1h"]).unwrap()),
            ("node_replace_costly", &world.random.bool().to_string()),
            ("node_min_age", "1m"),
            ("replacement_budget", &if blinded == Some(Blinded::Budget) { 9 } else { budget }.to_string()),
            ("group_backoff", "30s"),
            ("group_choice", world.random.choice(["cheapest", "ordered"]).unwrap()),
        ]);
        let state = State {
            view: world.cluster(true),
            own_node: world.clients.keys().next().cloned(),
            world,
            faulty: false,
            blinded,
            crash_in: None,
            has_crashed: false,
            accounts: <_>::default(),
            is_above_max: <_>::default(),
            is_one_lineup: policies == Policies::OneForAll,
            budget,
            renewals: <_>::default(),
            forced: <_>::default(),
            permitted: true,
            ceiling: max + surge,
            may_replace,
            broken: vec![],
            writes: <_>::default(),
        };
        let target = |key, groups: Vec<&'static str>| {
            let names = GroupKeys { one: "name".into(), names: "names".into(), tags: String::new() };
            let keys = keys.overlaid_by(&[(key, groups.join(",").as_str())].into());
            Target { lineup: Lineup::new(&names, &Config::default(), &keys).unwrap().with_hook(hook), groups }
        };
        let names = groups.iter().map(|group| group.name);
        let targets = match policies {
            Policies::OneForEach => names.map(|name| target("name", vec![name])).collect(),
            Policies::OneForAll => vec![target("names", names.collect())],
        };
        Self::started(state, policy(max), purges, targets)
    }

    fn started(state: State, policy: Policy, purges: bool, targets: Vec<Target>) -> Self {
        let agent = targets.iter().map(|_| Mutex::default()).collect();
        let run = Self { state: Mutex::new(state), policy, purges, targets, plugin: <_>::default(), agent };
        run.restart();
        run
    }

    /// A new agent in a copy of the world.
    pub fn fork(&self) -> Self {
        Self::started(self.state().clone(), self.policy.clone(), self.purges, self.targets.clone())
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    fn restart(&self) {
        let shared = Shared::default();
        let of_a_policy = |_| match self.state().blinded {
            Some(Blinded::Writer) => Shared { writers: <_>::default(), ..shared.clone() },
            _ => shared.clone(),
        };
        *self.plugin.lock().unwrap() = self.targets.iter().map(of_a_policy).collect();
        self.agent.iter().for_each(|memory| *memory.lock().unwrap() = Remembered::default());
    }

    /// Runs the calls at once, in any order of their reads. After a crash, those that have not returned never do.
    fn interleave<T>(&self, mut calls: Vec<LocalBoxFuture<T>>) -> Vec<T> {
        let mut answers = Vec::new();
        while !calls.is_empty() {
            let next = self.state().world.random.usize(..calls.len());
            if let std::task::Poll::Ready(answer) = calls[next].poll_unpin(&mut Context::from_waker(Waker::noop())) {
                answers.push(answer);
                drop(calls.swap_remove(next));
            }
            if std::mem::take(&mut self.state().has_crashed) {
                calls.clear();
                self.restart();
            }
        }
        answers
    }

    async fn call<T>(&self, policy: usize, call: impl AsyncFnOnce(Engine<Rig, Rig>) -> T) -> T {
        let lineup = &self.targets[policy].lineup;
        self.in_the_plugin(policy, async |outside, shared| call(Engine::new(outside, shared, lineup)).await).await
    }

    async fn advance(&self, policy: usize) {
        let Target { lineup, groups } = &self.targets[policy];
        for group in groups {
            let settings = lineup.settings_of(group);
            self.in_the_plugin(policy, async |outside, shared| {
                GroupEngine::new(&outside, shared, settings).advance().await
            })
            .await;
        }
    }

    async fn renew(&self, policy: usize) {
        let intent = self.agent[policy].lock().unwrap().intent;
        let request = {
            let mut state = self.state();
            let renewal = state.renewals.entry(policy).or_default();
            renewal.is_in_a_pass = true;
            renewal.has_surplus = intent.is_some_and(|intent| intent.wanted < intent.decided_on);
            let is_asked = state.faulty && state.world.random.u8(..30) == 0;
            let World { random, machines, .. } = &mut state.world;
            random
                .choice(machines.iter().filter(|_| is_asked).collect::<Vec<_>>())
                .map(|machine| machine.instance.id.clone())
        };
        self.call(policy, async |engine| {
            if let Some(node) = request {
                drop(engine.retire(&node, intent, false).await);
            }
            if engine.is_renewal_due().await {
                engine.renew(intent).await;
            }
        })
        .await;
        self.state().renewals.entry(policy).or_default().is_in_a_pass = false;
    }

    /// Deletes the notices that the engine is done with, but some come again all the same.
    async fn heed_notices(&self, policy: usize) {
        let intent = self.agent[policy].lock().unwrap().intent;
        let notices = self.state().world.notices.clone();
        let meddlings = self.state().world.meddlings;
        if notices.is_empty() {
            return;
        }
        self.state().renewals.entry(policy).or_default().is_in_a_pass = false;
        let was_in_view = |instance: &str| self.state().view.node(instance).is_some();
        let seen: Vec<String> =
            notices.iter().map(|notice| notice.instance.clone()).filter(|id| was_in_view(id)).collect();
        let Ok(heeded) = self.call(policy, async |engine| engine.heed(&notices, intent).await).await else { return };
        let state = &mut *self.state();
        let serves = |id: &String| state.world.clients.get(id).is_some_and(|client| client.node.is_serving());
        if meddlings == state.world.meddlings && seen.iter().any(|id| heeded.done.contains(id) && serves(id)) {
            state.broken.push("deleted a notice before its drain was recorded".into());
        }
        let World { notices, machines, random, .. } = &mut state.world;
        notices.retain(|notice| machines.iter().any(|machine| machine.instance.id == notice.instance));
        notices.retain(|notice| !heeded.done.contains(&notice.instance) || random.u8(..4) == 0);
    }

    async fn in_the_plugin<T>(&self, policy: usize, call: impl AsyncFnOnce(Outside<Rig, Rig>, &Shared) -> T) -> T {
        let rig = &Rig { state: &self.state, policy };
        let permitted = || {
            let state = rig.state();
            state.permitted || state.blinded == Some(Blinded::Permit)
        };
        let outside = Outside { cloud: rig, nomad: rig, now: &|| time(rig.state().world.now), permitted: &permitted };
        let shared = self.plugin.lock().unwrap()[policy].clone();
        call(outside, &shared).await
    }

    pub fn status(&self, policy: usize) -> Option<Status> {
        let call = self.call(policy, async |engine| engine.status(Ask::Counts).await);
        self.interleave(vec![call.boxed_local()]).pop()?.ok()
    }

    /// Of the first policy.
    pub fn scale(&self, action: Action) -> Result<Scaled> {
        let action = Action { max: Some(self.policy.bounds.max()), ..action };
        let call = self.call(0, async |engine| engine.scale(&action).await);
        self.interleave(vec![call.boxed_local()]).remove(0)
    }

    async fn evaluate(&self, policy: usize, want: u32) {
        let Ok(status) = self.call(policy, async |engine| engine.status(Ask::Counts).await).await else { return };
        let capacity = status.capacity();
        let now = time(self.state().world.now);
        let answer = if want > capacity.serving { Answer::Up(want) } else { Answer::Down(want) };
        let finding = Finding::Answered { value: None, answer, with_retiring: None, why: String::new(), notes: vec![] };
        let change = {
            let mut memory = self.agent[policy].lock().unwrap();
            let situation = Situation {
                policy: &self.policy,
                now,
                capacity,
                findings: &[finding],
                shared_bounds: self.policy.bounds,
                target: memory.target,
                pauses: &[],
            };
            memory.intent = Some(Intent {
                min: 1,
                max: self.policy.bounds.max(),
                decided_on: Some(capacity.count()),
                wanted: Some(want),
                is_opaque: true,
                ..Intent::default()
            });
            decide(&situation, &mut memory.policy).action()
        };
        let Some(Change { from, to, .. }) = change else { return };
        let max = self.policy.bounds.max();
        self.state().is_above_max.retain(|other| *other != policy);
        self.state().is_above_max.extend((from > max).then_some(policy));
        let action = Action { count: Some(to), decided_on: Some(from), max: Some(max), ..Action::default() };
        let reached = match self.call(policy, async |engine| engine.scale(&action).await).await {
            Ok(Scaled::Partly { reached, .. }) => reached,
            Ok(_) => to,
            Err(_) => return,
        };
        let Remembered { policy, target, .. } = &mut *self.agent[policy].lock().unwrap();
        policy.acted(&self.policy, target, from, reached, now);
    }

    /// `wants` has a count for each policy.
    pub fn tick(&self, wants: &[u32]) {
        {
            let mut state = self.state();
            state.world.pass(TICK);
            state.permitted = true;
            if !state.faulty || state.world.random.u8(..4) > 0 {
                state.catch_up();
            }
        }
        let turn = async |policy, want| {
            self.evaluate(policy, want).await;
            self.heed_notices(policy).await;
            self.renew(policy).await;
            self.advance(policy).await;
        };
        self.interleave(wants.iter().enumerate().map(|(policy, want)| turn(policy, *want).boxed_local()).collect());
    }

    pub fn storm(&self, ticks: u32) {
        self.state().faulty = true;
        let mut wants = vec![3; self.targets.len()];
        (0..8).for_each(|_| self.state().world.place_work());
        for _ in 0..ticks {
            {
                let world = &mut self.state().world;
                (0..world.random.u8(..2)).for_each(|_| world.place_work());
                (0..u8::from(world.random.u8(..4) == 0)).for_each(|_| world.meddle());
                world.change_the_weather();
                // The policies change their minds together, as those on one metric do.
                if world.random.u8(..8) == 0 {
                    wants.fill_with(|| world.random.u32(1..=self.policy.bounds.max()));
                }
            }
            self.tick(&wants);
        }
    }

    /// With no more faults, each policy must come to `want`, with no retirement left half done.
    pub fn settle(&self, want: u32) {
        {
            let mut state = self.state();
            let may_replace = state.may_replace;
            state.faulty = false;
            state.world.calm(may_replace);
        }
        for _ in 0..300 {
            self.tick(&vec![want; self.targets.len()]);
            if self.has_settled(want) {
                return;
            }
        }
        let statuses: Vec<_> = (0..self.targets.len()).map(|policy| self.status(policy)).collect();
        self.state().broken.push(format!("did not settle at {want}: {statuses:?}"));
    }

    fn has_settled(&self, want: u32) -> bool {
        let state = self.state();
        let world = &state.world;
        let is_in_a_group = |id: &str| world.machines.iter().any(|machine| machine.instance.id == id);
        let mut ours = world.clients.values().filter(|client| client.owner == Owner::Us);
        let is_forgotten = ours.any(|client| self.purges || is_in_a_group(&client.node.id));
        let serves = |id: &str| world.clients.get(id).is_some_and(|client| client.node.is_serving());
        let is_as_wanted = |Target { groups, .. }: &Target| {
            let desired: u32 = groups.iter().map(|name| world.groups[*name].settings.desired).sum();
            desired == want && groups.iter().flat_map(|name| world.machines_of(name)).count() == want as usize
        };
        // The agent's own node is never replaced.
        let is_current = |machine: &Machine| {
            machine.template == world.groups[&machine.group].template
                || state.own_node.as_ref() == Some(&machine.instance.id)
        };
        !is_forgotten
            && world.machines.iter().all(is_current)
            && world.machines.iter().all(|machine| serves(&machine.instance.id))
            && self.targets.iter().all(is_as_wanted)
    }
}
