//! The real engine and the real decision rules, in a seeded world of faults. `SEEDS` sets how many worlds.
#![cfg(test)]

mod client;
mod meddling;
mod rig;
mod room;
mod run;
mod world;

use std::{collections::BTreeMap, sync::Mutex};

use rig::{Blinded, State};
use run::{Policies, Run, TICK};
use tidewright_pool::{Notice, Threat};
use tidewright_sdk::target::{Action, Scaled};
use world::{Start, World};

const SMALL: Start = Start { name: "a", desired: 0, node_cpu: 1000, price: 0.03 };

/// One pool: two groups with a policy each, or three groups with one policy.
fn stormy(seed: u64, blinded: Option<Blinded>) -> State {
    let dear = Start { name: "b", price: 0.1, ..SMALL };
    let large = Start { name: "c", desired: 1, node_cpu: 2500, price: 0.07 };
    let run = match seed % 2 {
        0 => Run::new(
            seed,
            &[Start { desired: 4, ..SMALL }, Start { desired: 3, ..dear }],
            Policies::OneForEach,
            6,
            blinded,
        ),
        _ => Run::new(seed, &[Start { desired: 3, ..SMALL }, dear, large], Policies::OneForAll, 7, blinded),
    };
    run.storm(50);
    run.settle(1 + seed as u32 / 2 % 4);
    run.state.into_inner().unwrap()
}

fn one_group(seed: u64, desired: u32, max: u32) -> Run {
    Run::new(seed, &[Start { desired, ..SMALL }], Policies::OneForEach, max, None)
}

#[test]
fn no_promise_is_broken_and_the_pool_settles() {
    let seeds: u64 = std::env::var("SEEDS").map_or(1000, |seeds| seeds.parse().unwrap());
    let threads = std::thread::available_parallelism().unwrap().get();
    let writes = Mutex::new(BTreeMap::<_, u64>::new());
    let broken = Mutex::new(Vec::new());
    let run_share = |first: u64| {
        for seed in (first..seeds).step_by(threads) {
            let state = stormy(seed, None);
            if let Some(promise) = state.broken.first() {
                println!("seed {seed}: {promise}");
                broken.lock().unwrap().push(seed);
            }
            for (name, count) in state.writes {
                *writes.lock().unwrap().entry(name).or_default() += count;
            }
        }
    };
    std::thread::scope(|scope| (0..threads as u64).for_each(|first| drop(scope.spawn(move || run_share(first)))));
    let writes = writes.into_inner().unwrap();
    println!("{seeds} seeds: {writes:?}");
    assert_eq!(broken.into_inner().unwrap(), [0; 0], "these seeds broke a promise");
    assert_eq!(writes.len(), 18, "some kind of write never happened");
}

#[test]
fn a_blinded_guard_breaks_its_promise() {
    let guards = [
        (Blinded::Allocations, "terminated an instance before its node had drained"),
        (Blinded::Allocations, "drained a node whose work had nowhere to go"),
        (Blinded::Allocations, "had the cloud end a machine with work"),
        (Blinded::Protection, "had the cloud end a machine with work"),
        (Blinded::Allocations, "released a machine with work"),
        (Blinded::Booting, "drained a node before its replacement served"),
        (Blinded::Budget, "went over the budget"),
        (Blinded::Cause, "took back a forced retirement"),
        (Blinded::DrainErrors, "deleted a notice before its drain was recorded"),
        (Blinded::Writer, "drained a node whose work had nowhere to go"),
        (Blinded::NodeEvents, "terminated someone else's node"),
        (Blinded::OwnNode, "drained the agent's own node"),
        (Blinded::Permit, "wrote without a permit"),
        (Blinded::Lifecycle, "terminated an instance twice"),
        (Blinded::Activities, "purged a node that would register again"),
        (Blinded::Refreshes, "started a drain during a refresh"),
    ];
    for (guard, promise) in guards {
        let breaks = |seed| stormy(seed, Some(guard)).broken.iter().any(|broken| broken == promise);
        assert!((0..2000).any(breaks), "{guard:?}: {promise}");
    }
}

#[test]
fn a_crash_before_or_after_any_call_loses_no_retirement() {
    for seed in 0..4 {
        let crashes_at = |moment: &u32| {
            let run = one_group(seed, 5, 8);
            (0..3).for_each(|_| run.state().world.place_work());
            run.state().crash_in = Some(*moment);
            [2, 2, 4, 4, 2].into_iter().for_each(|want| run.tick(&[want]));
            run.settle(2);
            let state = run.state();
            assert_eq!(state.broken, [""; 0], "seed {seed}, moment {moment}");
            state.crash_in.is_none()
        };
        assert!((0..).take_while(crashes_at).count() > 50);
    }
}

#[test]
fn a_roll_and_a_notice_survive_a_crash_before_or_after_any_call() {
    for seed in 0..3 {
        let crashes_at = |moment: &u32| {
            let run = one_group(seed, 3, 8);
            {
                let mut state = run.state();
                (0..4).for_each(|_| state.world.place_work());
                state.world.group("a").template += 1;
                let instance = state.world.machines[1].instance.id.clone();
                let at = world::time(state.world.now);
                state.world.notices.push(Notice { instance, threat: Threat::Coming(None), at });
                state.crash_in = Some(*moment);
            }
            for _ in 0..25 {
                run.tick(&[3]);
                let state = run.state();
                let serving = state.world.clients.values().filter(|client| client.node.is_serving()).count();
                assert!(serving <= 3 + 2 * state.budget, "seed {seed}, moment {moment}");
            }
            let has_crashed = run.state().crash_in.take().is_none();
            run.settle(3);
            assert_eq!(run.state().broken, [""; 0], "seed {seed}, moment {moment}");
            has_crashed
        };
        assert!((0..).take_while(crashes_at).count() > 100);
    }
}

/// Its pool has three nodes, all outdated.
fn rolling() -> Run {
    let run = one_group(1, 3, 8);
    run.state().own_node = None;
    run.state().world.group("a").template += 1;
    run
}

fn writes(run: &Run, kind: &str) -> u64 {
    run.state().writes.get(kind).copied().unwrap_or(0)
}

#[test]
fn a_roll_halts_if_new_instances_are_outdated_too() {
    let run = rolling();
    for _ in 0..100 {
        run.tick(&[3]);
        let world = &mut run.state().world;
        world.pass(1);
        world.machines.iter_mut().for_each(|machine| machine.template = 0);
    }
    assert_eq!([writes(&run, "raise"), writes(&run, "outdated")], [1, 0]);
    assert!(run.status(0).unwrap().warnings.iter().any(|warning| warning.contains("are outdated too")));
}

#[test]
fn a_replacement_that_is_down_or_ineligible_costs_no_old_node() {
    let spoils: [fn(&mut tidewright_nomad::Node); 2] = [
        |node| node.status = tidewright_nomad::NodeStatus::Down,
        |node| {
            node.ineligible = true;
            node.never_eligible = true;
        },
    ];
    for spoil in spoils {
        let run = rolling();
        let old: Vec<String> = run.state().world.clients.keys().cloned().collect();
        for _ in 0..100 {
            {
                let world = &mut run.state().world;
                // So that nodes join here, and not within the tick.
                world.machines.iter_mut().for_each(|machine| machine.joins = machine.joins.map(|_| 0));
                world.pass(0);
                let new = world.clients.values_mut().filter(|client| !old.contains(&client.node.id));
                for client in new {
                    client.node.status_since = world.now;
                    spoil(&mut client.node);
                }
            }
            run.tick(&[3]);
        }
        assert_eq!([writes(&run, "outdated"), writes(&run, "surplus")], [0, 0]);
    }
}

#[test]
fn machines_whose_nodes_vanish_are_not_replaced_unless_they_are_few_and_never_seen() {
    let replaced = |vanished: usize, seen_before: bool| {
        let run = (0..).map(|seed| one_group(seed, 6, 8)).find(|run| run.state().may_replace).unwrap();
        (0..u8::from(seen_before)).for_each(|_| run.tick(&[6]));
        (0..vanished).for_each(|_| drop(run.state().world.clients.pop_last()));
        (0..60).for_each(|_| run.tick(&[6]));
        run.state().writes.get("replace").copied().unwrap_or(0)
    };
    assert_eq!([replaced(3, false), replaced(4, false), replaced(6, false), replaced(1, true)], [3, 0, 0, 0]);
}

#[test]
fn a_scale_in_is_declined_if_a_node_went_down_while_it_was_decided() {
    let run = one_group(1, 5, 8);
    {
        let World { clients, index, now, .. } = &mut run.state().world;
        clients.values_mut().last().unwrap().set_status(index, tidewright_nomad::NodeStatus::Down, *now);
    }
    let scale = |serving| {
        let action = Action { count: Some(4), decided_on: Some(5), serving: Some(serving), ..Action::default() };
        run.scale(action).map_err(|error| error.to_string())
    };
    assert_eq!(scale(5), Err("serving nodes fell from 5 to 4 while this was decided".into()));
    assert_eq!(scale(4), Ok(Scaled::AsAsked));
}

#[test]
fn a_day_of_spot_churn_never_stops_scale_out() {
    let run = one_group(1, 10, 30);
    for tick in 0..86_400 / TICK {
        {
            let world = &mut run.state().world;
            world.place_work();
            let oldest =
                world.clients.values().find(|client| client.node.is_serving()).map(|client| client.node.id.clone());
            oldest.filter(|_| tick % 6 == 0).into_iter().for_each(|id| world.reclaim(&id));
            // Nomad collects dead nodes.
            world.clients.retain(|id, _| world.machines.iter().any(|machine| machine.instance.id == *id));
        }
        run.tick(&[8 + (tick / 360 % 5) as u32]);
        let status = run.status(0).unwrap();
        let count = status.capacity().count();
        assert!(status.not_ready.is_none() && status.leaving > 0, "tick {tick}: {status:?}");
        let trial = run.fork();
        let scaled = trial.scale(Action { count: Some(count + 1), decided_on: Some(count), ..Action::default() });
        assert_eq!(scaled, Ok(Scaled::AsAsked), "tick {tick}");
        assert_eq!(trial.status(0).unwrap().capacity().count(), count + 1, "tick {tick}");
    }
    assert_eq!(run.state().broken, [""; 0]);
}
