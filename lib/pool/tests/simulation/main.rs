//! The real engine and the real decision rules, in a seeded world of faults. `SEEDS` sets how many worlds.
#![cfg(test)]

mod rig;
mod world;

use std::{collections::BTreeMap, sync::Mutex, time::Duration};

use futures_util::FutureExt;
use rig::{Blinded, Rig, State};
use tidewright_decision::{
    Answer, Bounds, Check, Finding, Kind, OnError, PluginUse, Policy, Situation, TargetMemory, Window, decide,
};
use tidewright_pool::{Engine, Memory, Settings};
use tidewright_sdk::{
    Config,
    target::{Action, Ask, Status},
};
use world::{Owner, World, time};

const TICK: i64 = 10;

/// An agent with one pass-through policy, and its plugin.
struct Run {
    rig: Rig,
    settings: Settings,
    purges: bool,
    policy: Policy,
    plugin: Mutex<Memory>,
    agent: (tidewright_decision::Memory, TargetMemory),
}

fn policy(max: u32) -> Policy {
    let (used, tick) = (PluginUse { label: String::new(), keys: BTreeMap::new() }, Duration::from_secs(TICK as u64));
    let check = Check {
        name: "want".into(),
        source: String::new(),
        query: String::new(),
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
        kind: Kind::Cluster,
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
    fn new(seed: u64, size: u32, max: u32) -> Self {
        // The engine's jitter.
        fastrand::seed(seed);
        let mut world = World::new(seed, size, max + 1);
        let (surge, purges, may_replace) = (world.random.u32(..3), world.random.bool(), world.random.bool());
        let selectors = [
            "least_busy",
            "empty",
            "empty_ignore_system",
            "newest_create_index",
            "oldest_create_index",
            "cheapest_to_move",
        ];
        let keys = Config::from([
            ("node_class", "work"),
            ("node_selector_strategy", world.random.choice(selectors).unwrap()),
            ("node_drain_deadline", world.random.choice(["0s", "30s", "5m"]).unwrap()),
            ("node_purge", &purges.to_string()),
            ("node_join_timeout", "3m"),
            ("node_join_timeout_action", if may_replace { "terminate" } else { "report" }),
            ("max_surge", &surge.to_string()),
            ("max_parallel_drains", &world.random.u32(..3).to_string()),
            ("scale_in_protection", "true"),
        ]);
        let (view, own_node, ceiling) = (world.cluster(true), world.clients.keys().next().cloned(), max + surge);
        let state = State {
            world,
            view,
            faulty: false,
            blinded: None,
            crash_in: None,
            permitted: true,
            own_node,
            ceiling,
            may_replace,
            broken: vec![],
            writes: <_>::default(),
        };
        let settings = Settings::new("g", &Config::default(), &keys).unwrap();
        Self {
            rig: Rig(Mutex::new(state)),
            settings,
            purges,
            policy: policy(max),
            plugin: <_>::default(),
            agent: <_>::default(),
        }
    }

    /// None if the plugin crashed in the middle.
    fn call<T>(&self, call: impl AsyncFnOnce(Engine<Rig, Rig>) -> T) -> Option<T> {
        let rig = &self.rig;
        let permitted = || {
            let state = rig.state();
            state.permitted || state.blinded == Some(Blinded::Permit)
        };
        let engine = Engine {
            cloud: rig,
            nomad: rig,
            settings: &self.settings,
            memory: &self.plugin,
            now: &|| time(rig.state().world.now),
            permitted: &permitted,
        };
        call(engine).now_or_never().or_else(|| {
            *self.plugin.lock().unwrap() = Memory::default();
            None
        })
    }

    fn status(&self) -> Option<Status> {
        self.call(async |engine| engine.status(Ask::Counts).await)?.ok()
    }

    fn scale(&self, from: u32, to: u32) -> Option<tidewright_sdk::Result<()>> {
        let action = Action {
            count: Some(to),
            decided_on: Some(from),
            max: Some(self.policy.bounds.max()),
            ..Action::default()
        };
        self.call(async |engine| engine.scale(&action).await)
    }

    fn tick(&mut self, want: u32) {
        let now = {
            let mut state = self.rig.state();
            state.world.pass(TICK);
            state.permitted = true;
            if !state.faulty || state.world.random.u8(..4) > 0 {
                state.catch_up();
            }
            time(state.world.now)
        };
        if let Some(capacity) = self.status().map(|status| status.capacity()) {
            let answer = if want > capacity.serving { Answer::Up(want) } else { Answer::Down(want) };
            let findings =
                [Finding::Answered { value: None, answer, with_retiring: None, why: String::new(), notes: Vec::new() }];
            let situation = Situation {
                policy: &self.policy,
                now,
                capacity,
                findings: &findings,
                shared_bounds: self.policy.bounds,
                target: self.agent.1,
                pauses: &[],
            };
            if let Some((_, from, to)) = decide(&situation, &mut self.agent.0).action() {
                match self.scale(from, to) {
                    Some(Ok(())) => self.agent.0.acted(&self.policy, &mut self.agent.1, from, to, now),
                    Some(Err(_)) => {}
                    None => self.agent = <_>::default(),
                }
            }
        }
        self.call(async |engine| engine.advance().await);
    }

    fn storm(&mut self, ticks: u32) {
        self.rig.state().faulty = true;
        let mut want = 3;
        for _ in 0..ticks {
            {
                let world = &mut self.rig.state().world;
                (0..world.random.u8(..3)).for_each(|_| world.place_work());
                (0..u8::from(world.random.u8(..6) == 0)).for_each(|_| world.meddle());
                want = if world.random.u8(..8) == 0 { world.random.u32(1..=self.policy.bounds.max()) } else { want };
            }
            self.tick(want);
        }
    }

    /// With no more faults, the pool must come to `want`, with no retirement left half done.
    fn settle(&mut self, want: u32) {
        {
            let mut state = self.rig.state();
            let may_replace = state.may_replace;
            state.faulty = false;
            state.world.calm(may_replace);
        }
        for _ in 0..300 {
            self.tick(want);
            let state = self.rig.state();
            let in_group = |id: &str| state.world.machines.iter().any(|machine| machine.instance.id == id);
            let forgotten = state
                .world
                .clients
                .values()
                .any(|client| client.owner == Owner::Us && (self.purges || in_group(&client.node.id)));
            let serving = state.world.clients.values().filter(|client| client.node.is_serving()).count();
            if !forgotten
                && [serving, state.world.machines.len(), state.world.group.desired as usize] == [want as usize; 3]
            {
                return;
            }
        }
        let status = self.status();
        self.rig.state().broken.push(format!("did not settle at {want}: {status:?}"));
    }
}

fn stormy(seed: u64, blinded: Option<Blinded>) -> State {
    let mut run = Run::new(seed, 4, 8);
    run.rig.state().blinded = blinded;
    run.storm(120);
    run.settle(1 + seed as u32 % 6);
    run.rig.0.into_inner().unwrap()
}

#[test]
fn no_promise_is_broken_and_the_pool_settles() {
    let seeds: u64 = std::env::var("SEEDS").map_or(1000, |seeds| seeds.parse().unwrap());
    let (threads, writes) =
        (std::thread::available_parallelism().unwrap().get(), Mutex::new(BTreeMap::<_, u64>::new()));
    let run_share = |first: u64| {
        for seed in (first..seeds).step_by(threads) {
            let state = stormy(seed, None);
            assert_eq!(state.broken, [""; 0], "seed {seed}");
            state
                .writes
                .into_iter()
                .for_each(|(name, count)| *writes.lock().unwrap().entry(name).or_default() += count);
        }
    };
    std::thread::scope(|scope| (0..threads as u64).for_each(|first| drop(scope.spawn(move || run_share(first)))));
    let writes = writes.into_inner().unwrap();
    println!("{seeds} seeds: {writes:?}");
    assert_eq!(writes.len(), 7, "some kind of write never happened");
}

#[test]
fn a_blinded_guard_breaks_its_promise() {
    let guards = [
        (Blinded::Allocations, "terminated an instance before its node had drained"),
        (Blinded::NodeEvents, "terminated someone else's node"),
        (Blinded::OwnNode, "drained the agent's own node"),
        (Blinded::Permit, "wrote without a permit"),
        (Blinded::Lifecycle, "terminated an instance twice"),
    ];
    for (guard, promise) in guards {
        assert!(
            (0..1000).any(|seed| stormy(seed, Some(guard)).broken.iter().any(|broken| broken == promise)),
            "{guard:?}"
        );
    }
}

#[test]
fn a_crash_before_or_after_any_call_loses_no_retirement() {
    for seed in 0..4 {
        let crashes_at = |moment: &u32| {
            let mut run = Run::new(seed, 5, 8);
            (0..6).for_each(|_| run.rig.state().world.place_work());
            run.rig.state().crash_in = Some(*moment);
            [2, 2, 4, 4, 2].into_iter().for_each(|want| run.tick(want));
            run.settle(2);
            let state = run.rig.state();
            assert_eq!(state.broken, [""; 0], "seed {seed}, moment {moment}");
            state.crash_in.is_none()
        };
        assert!((0..).take_while(crashes_at).count() > 50);
    }
}

#[test]
fn machines_whose_nodes_vanish_are_not_replaced_unless_they_are_few_and_never_seen() {
    let replaced = |vanished: usize, seen_before: bool| {
        let mut run = (0..).map(|seed| Run::new(seed, 6, 8)).find(|run| run.rig.state().may_replace).unwrap();
        (0..u8::from(seen_before)).for_each(|_| run.tick(6));
        (0..vanished).for_each(|_| drop(run.rig.state().world.clients.pop_last()));
        (0..60).for_each(|_| run.tick(6));
        run.rig.state().writes.get("replace").copied().unwrap_or(0)
    };
    assert_eq!([replaced(3, false), replaced(4, false), replaced(6, false), replaced(1, true)], [3, 0, 0, 0]);
}

#[test]
fn a_scale_in_is_declined_if_a_node_went_down_while_it_was_decided() {
    let run = Run::new(1, 5, 8);
    {
        let World { clients, index, now, .. } = &mut run.rig.state().world;
        clients.values_mut().last().unwrap().set_status(index, tidewright_nomad::NodeStatus::Down, *now);
    }
    let scale = |serving| {
        let action = Action { count: Some(4), decided_on: Some(5), serving: Some(serving), ..Action::default() };
        run.call(async |engine| engine.scale(&action).await).unwrap().map_err(|error| error.to_string())
    };
    assert_eq!([scale(5), scale(4)], [Err("serving nodes fell from 5 to 4 while this was decided".into()), Ok(())]);
}

#[test]
fn a_day_of_spot_churn_never_stops_scale_out() {
    let mut run = Run::new(1, 10, 30);
    for tick in 0..86_400 / TICK {
        {
            let world = &mut run.rig.state().world;
            world.place_work();
            let oldest =
                world.clients.values().find(|client| client.node.is_serving()).map(|client| client.node.id.clone());
            oldest.filter(|_| tick % 6 == 0).into_iter().for_each(|id| world.reclaim(&id));
            // Nomad collects dead nodes.
            world.clients.retain(|id, _| world.machines.iter().any(|machine| machine.instance.id == *id));
        }
        run.tick(8 + (tick / 360 % 5) as u32);
        let status = run.status().unwrap();
        let before = run.rig.state().clone();
        let count = status.capacity().count();
        assert!(status.not_ready.is_none() && status.leaving > 0, "tick {tick}: {status:?}");
        let trial = Run {
            rig: Rig(Mutex::new(before)),
            settings: run.settings.clone(),
            policy: run.policy.clone(),
            ..Run::new(1, 0, 1)
        };
        assert_eq!(
            (trial.scale(count, count + 1), trial.status().unwrap().capacity().count()),
            (Some(Ok(())), count + 1),
            "tick {tick}"
        );
    }
    assert_eq!(run.rig.state().broken, [""; 0]);
}
