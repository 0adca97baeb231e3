//! Reloads, and the swaps of plugins that come with them.

use std::time::Duration;

use super::bench::{pass, paused};

#[test]
fn no_reload_restarts_stabilization_or_an_unchanged_plugin() {
    paused(async |bench| {
        bench.policy("a", &[r#"evaluation_interval = "10s""#, r#"scale_in_stabilization = "2m""#]);
        bench.world().count = 5;
        let agent = bench.start().await;
        pass(50).await;
        assert!(agent.reload().await);
        bench.config("not hcl", "");
        pass(50).await;
        assert!(!agent.reload().await);
        assert_eq!(bench.counts(), [0; 0]);
        pass(35).await;
        assert_eq!(bench.counts(), [2]);
        assert_eq!(bench.world().starts_of_the_target, 1);
    });
}

#[test]
fn the_watch_outlives_failed_reloads() {
    paused(async |bench| {
        bench.policy("a", &[r#"evaluation_interval = "1h""#]);
        let agent = bench.start().await;
        bench.config("", r#"refuse = "a bad key""#);
        for _ in 0..3 {
            pass(2).await;
            assert!(!agent.reload().await);
        }
        pass(2).await;
        bench.world().value = 3.0;
        bench.wake();
        pass(1).await;
        assert_eq!(bench.counts(), [3]);
    });
}

#[test]
fn a_new_executable_takes_over_only_after_the_call_under_way() {
    paused(async |bench| {
        bench.policy("a", &[r#"evaluation_interval = "10s""#, r#"cooldown = "1s""#]);
        bench.world().value = 3.0;
        bench.world().scale_time = Duration::from_secs(40);
        let agent = bench.start().await;
        pass(5).await;
        bench.world().version = 1;
        bench.world().value = 4.0;
        assert!(agent.reload().await);
        pass(120).await;
        let calls = bench.world().calls.clone();
        assert_eq!(calls.iter().map(|call| (call.version, call.to)).collect::<Vec<_>>(), [(0, 3), (1, 4)]);
        assert!(calls.iter().all(|call| call.is_answered && call.is_alone));
    });
}
