//! Two agents with two policies on one target, under seeded faults. `SEEDS` sets how many runs.

use std::time::Duration;

use fastrand::Rng;
use tidewright_decision::duration::between;

use super::{
    bench::{Bench, pass, paused},
    lease::{HIGH_AVAILABILITY, Line, Trouble},
};

async fn storm(bench: &Bench, seed: u64) {
    fastrand::seed(seed);
    let mut random = Rng::with_seed(seed);
    bench.config(HIGH_AVAILABILITY, "");
    let keys = [r#"evaluation_interval = "5s""#, r#"cooldown = "20s""#, r#"scale_in_stabilization = "0s""#];
    bench.policy("a", &keys);
    bench.policy("b", &keys);
    let line = Line::default();
    let lines = [line.another(), line];
    let agents =
        [bench.start_as("first", Some(lines[0].clone())).await, bench.start_as("second", Some(lines[1].clone())).await];
    bench.world().faults = Some(random.fork());
    for _ in 0..60 {
        let one = random.usize(..2);
        match random.u8(..12) {
            0 => lines[one].trouble.set(random.choice([Trouble::Cut, Trouble::LosesReplies]).unwrap()),
            1 | 2 => lines[one].trouble.set(Trouble::None),
            3 => drop(agents[one].reload().await),
            4 => bench.world().version += 1,
            5 => bench.remove_policy("b"),
            6 => bench.world().scale_time = Duration::from_secs(random.u64(..15)),
            7 => bench.world().stride = random.choice([None, Some(1)]).unwrap(),
            8 => bench.world().is_plain = random.bool(),
            _ => bench.world().value = f64::from(random.u8(..14)),
        }
        for _ in 0..random.u8(1..12) {
            pass(1).await;
            assert!(agents.iter().any(|agent| agent.control().is_none()), "seed {seed}: two leaders");
        }
        bench.policy("b", &keys);
    }

    lines.iter().for_each(|line| line.trouble.set(Trouble::None));
    bench.world().faults = None;
    bench.world().stride = None;
    bench.world().value = 7.0;
    // Long enough for the longest backoff after failed calls.
    pass(900).await;
    assert_eq!(bench.world().count, 7, "seed {seed}: it did not settle");
    bench.world().query_fails = true;
    bench.world().count = 9;
    pass(120).await;
    assert_eq!(bench.world().count, 9, "seed {seed}: it scaled in on no data");
}

#[test]
fn no_fault_breaks_a_promise_of_the_control_loop() {
    let seeds = std::env::var("SEEDS").map_or(60, |seeds| seeds.parse().unwrap());
    let mut unanswered = 0;
    for seed in 0..seeds {
        paused(async |bench| {
            storm(&bench, seed).await;
            let calls = bench.world().calls.clone();
            for call in &calls {
                assert!((1..=10).contains(&call.to), "seed {seed}: out of bounds: {call:?}");
                assert!(call.is_alone, "seed {seed}: two calls at once: {call:?}");
                assert_eq!(call.decided_on, Some(call.from), "seed {seed}: a stale decision: {call:?}");
            }
            // Each of the two policies may act once within a cooldown.
            for three in calls.windows(3).filter(|three| three.iter().all(|call| call.is_answered)) {
                let span = between(three[0].at, three[2].at);
                assert!(span >= Duration::from_secs(20), "seed {seed}: within a cooldown: {three:?}");
            }
            unanswered += calls.iter().filter(|call| !call.is_answered).count();
        });
    }
    assert!(unanswered > 0, "no fault ever hit a call");
}
