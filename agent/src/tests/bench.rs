//! A folder of config and policies, and agents that run on it.

use std::{
    sync::{Arc, MutexGuard},
    time::Duration,
};

use jiff::Timestamp;
use tidewright_decision::{Decision, duration::after};
use tokio::{
    sync::{broadcast, watch},
    task::{JoinHandle, spawn_local},
    time::{Instant, sleep},
};
use tokio_util::sync::CancellationToken;

use super::{
    lease::Line,
    plugins::{Plugins, World},
};
use crate::{
    agent::{Agent, Parts, Role},
    clock::Clock,
    config::Inputs,
    control::{Control, Services},
    lease::{Contact, Lease},
    shared::Locked,
};

/// Follows Tokio's clock.
struct PausedClock(Instant);

impl Clock for PausedClock {
    fn now(&self) -> Timestamp {
        after(Timestamp::constant(1_800_000_000, 0), self.0.elapsed())
    }
}

pub async fn pass(seconds: u64) {
    sleep(Duration::from_secs(seconds)).await;
}

/// Runs a test with time paused.
pub fn paused(test: impl AsyncFnOnce(Bench)) {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().start_paused(true).build().unwrap();
    tokio::task::LocalSet::new().block_on(&runtime, async { test(Bench::new()).await });
}

pub struct Bench {
    dir: tempfile::TempDir,
    plugins: Plugins,
}

pub struct Running {
    pub agent: Arc<Agent>,
    task: JoinHandle<()>,
}

impl Bench {
    fn new() -> Self {
        let plugins = Plugins {
            agent: "",
            world: <_>::default(),
            clock: Arc::new(PausedClock(Instant::now())),
            watches: broadcast::Sender::new(8),
        };
        let bench = Self { dir: tempfile::tempdir().unwrap(), plugins };
        std::fs::create_dir(bench.dir.path().join("policies")).unwrap();
        bench.config("", "");
        bench.world().count = 2;
        bench.world().value = 2.0;
        bench
    }

    pub fn world(&self) -> MutexGuard<'_, World> {
        self.plugins.world.locked()
    }

    pub fn now(&self) -> Timestamp {
        self.plugins.clock.now()
    }

    pub fn wake(&self) {
        let _ = self.plugins.watches.send(true);
    }

    /// The counts that the target was scaled to.
    pub fn counts(&self) -> Vec<u32> {
        self.world().calls.iter().map(|call| call.to).collect()
    }

    pub fn config(&self, more: &str, target_keys: &str) {
        let text = format!(
            r#"
            {more}
            policy {{
              dir = {:?}
              source "nomad" {{ enabled = false }}
            }}
            apm "metric" {{ driver = "metric" }}
            target "pool" {{
              driver = "pool"
              config = {{ {target_keys} }}
            }}"#,
            self.dir.path().join("policies")
        );
        std::fs::write(self.dir.path().join("agent.hcl"), text).unwrap();
    }

    /// From 1 to 10, on the one target.
    pub fn policy(&self, name: &str, keys: &[&str]) {
        let text = format!(
            r#"
            scaling "{name}" {{
              enabled = true
              min = 1
              max = 10
              policy {{
                {}
                check "load" {{
                  source = "metric"
                  query = "load"
                  strategy "pass-through" {{}}
                }}
                target "pool" {{ group = "a" }}
              }}
            }}"#,
            keys.join("\n")
        );
        std::fs::write(self.dir.path().join(format!("policies/{name}.hcl")), text).unwrap();
    }

    pub fn remove_policy(&self, name: &str) {
        std::fs::remove_file(self.dir.path().join(format!("policies/{name}.hcl"))).unwrap();
    }

    pub async fn start(&self) -> Running {
        self.start_as("only", None).await
    }

    /// With a `line` to the lease, it is one of several.
    pub async fn start_as(&self, name: &'static str, line: Option<Line>) -> Running {
        let inputs = Inputs { paths: vec![self.dir.path().join("agent.hcl")], ..Inputs::default() };
        let config = Arc::new(inputs.load_whole().unwrap().0);
        let plugins = Plugins { agent: name, ..self.plugins.clone() };
        let services = Arc::new(Services::new(&config, Arc::new(plugins), self.plugins.clock.clone()));
        let Parts { agent, loader, leadership } =
            Parts::start(inputs, config.clone(), services, CancellationToken::new()).await.unwrap();
        assert_eq!(agent.loaded().errors, [""; 0]);
        let task = spawn_local(async move {
            let leading = async {
                match line.zip(config.lease()) {
                    Some((line, settings)) => {
                        leadership.lead_with(Lease::new(line, settings, Contact { name: name.into(), url: None })).await
                    }
                    None => leadership.lead_alone().await,
                }
            };
            let (_news, jobs) = watch::channel(Default::default());
            tokio::select! {
                () = leading => {}
                never = loader.run(jobs) => match never {},
            }
        });
        Running { agent, task }
    }
}

impl Running {
    pub fn control(&self) -> Option<Control> {
        if let Role::Leader(control) = self.agent.role() { Some(control) } else { None }
    }

    pub async fn latest(&self, policy: &str) -> Arc<Decision> {
        self.control().unwrap().find(policy).await.unwrap().unwrap().latest.unwrap().decision.clone()
    }

    /// Returns whether it was applied.
    pub async fn reload(&self) -> bool {
        self.agent.reload().await.unwrap().applied
    }

    pub async fn stop(self) {
        self.agent.stopping.cancel();
        self.task.await.unwrap();
    }
}
