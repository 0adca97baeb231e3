//! The control loop: a task for each policy, for as long as this agent is the one that acts.

mod act;
mod cache;
pub mod checks;
pub mod explanation;
mod helpers;
pub mod long_window;
pub mod observe;
mod probe;
mod queue;
mod runner;
pub mod saved;

use std::{
    collections::{BTreeMap, HashMap},
    sync::{Arc, Mutex},
    time::Duration,
};

use jiff::Timestamp;
pub use runner::Runner;
use saved::Saved;
use tidewright_decision::{Bounds, Pause, TargetMemory, duration::after};
use tokio::{
    sync::{Notify, Semaphore, watch},
    time::Instant,
};
use tokio_util::sync::CancellationToken;

use crate::{
    config::Config, history::History, host::Host, policy::Spec, shared::Locked, telemetry::Telemetry, webhook::Webhook,
};

const PERMIT: Duration = Duration::from_secs(15);
/// Many policies that start together are spread by this much each, within their interval.
const STAGGER: Duration = Duration::from_millis(5);

/// What outlives a term as leader.
pub struct Services {
    pub host: Host,
    pub history: History,
    pub telemetry: Telemetry,
    pub webhook: Webhook,
    /// Rung when there is something new to save.
    pub unsaved: Notify,
}

/// What the policies of one target share.
#[derive(Default)]
struct Target {
    memory: TargetMemory,
    /// The policy whose action is under way, and since when.
    acting: Option<(String, Timestamp)>,
    policies: Vec<Arc<Spec>>,
}

impl Target {
    fn recall(&mut self, scaled_out: Option<Timestamp>) {
        self.memory.delays_scale_in = self.memory.delays_scale_in.max(scaled_out);
    }

    /// A policy that only rehearses, or is off schedule, has no say in another's limits.
    fn shared_bounds(&self, own: &Spec, now: Timestamp) -> Bounds {
        let others = self
            .policies
            .iter()
            .map(|spec| &spec.policy)
            .filter(|other| other.id != own.policy.id && (own.policy.dry_run || !other.dry_run));
        others
            .filter(|other| other.is_on_schedule(now))
            .map(|other| other.bounds_at(now))
            .fold(own.policy.bounds_at(now), Bounds::widen)
    }
}

pub struct Control {
    pub services: Arc<Services>,
    /// `agent -dry-run`: no target is ever called to scale.
    shadow: bool,
    /// When the lease ends. None without high availability.
    lease: Option<watch::Receiver<Instant>>,
    /// For cluster and for horizontal policies, each with its size.
    workers: [(Semaphore, usize); 2],
    queues: queue::Queues,
    runners: Mutex<BTreeMap<String, Arc<Runner>>>,
    targets: Mutex<HashMap<String, Arc<Mutex<Target>>>>,
    /// The pauses, and the cooldowns of policies that are not running yet.
    saved: Mutex<Saved>,
    ended: CancellationToken,
}

impl Control {
    pub fn new(
        services: Arc<Services>,
        config: &Config,
        lease: Option<watch::Receiver<Instant>>,
        saved: Saved,
    ) -> Arc<Self> {
        let workers =
            ["cluster", "horizontal"].map(|kind| config.workers(kind)).map(|size| (Semaphore::new(size), size));
        let (shadow, saved) = (config.flag("dry_run"), Mutex::new(saved));
        Arc::new(Self {
            services,
            shadow,
            lease,
            workers,
            queues: <_>::default(),
            runners: <_>::default(),
            targets: <_>::default(),
            saved,
            ended: <_>::default(),
        })
    }

    /// Starts, updates and stops policies to match `specs`. After a reload, unchanged ones reconnect to their plugins.
    pub fn apply(self: &Arc<Self>, mut specs: Vec<Arc<Spec>>, reloaded: bool) {
        if self.shadow {
            specs.iter_mut().for_each(|spec| Arc::make_mut(spec).policy.dry_run = true);
        }
        let (mut runners, mut targets, mut saved) = (self.runners.locked(), self.targets.locked(), self.saved.locked());
        targets.values().for_each(|target| target.locked().policies.clear());
        let (mut before, mut woken) = (std::mem::take(&mut *runners), 0);
        let spread = STAGGER * specs.len() as u32;
        let total = specs.len() as f64;
        for spec in specs {
            let (id, target) = (spec.policy.id.clone(), targets.entry(spec.target.clone()).or_default().clone());
            target.locked().policies.push(spec.clone());
            let delay = spread.min(spec.policy.interval).mul_f64(f64::from(woken) / total);
            let runner = match before.remove(&id) {
                Some(runner) if runner.continues_as(&spec) => {
                    woken += u32::from(runner.update(spec, reloaded, delay));
                    runner
                }
                replaced => {
                    replaced.inspect(|runner| runner.stop());
                    // A rehearsal's cooldown must not hold up the real thing, nor the other way round.
                    let cooldowns = saved.take_cooldowns(&id).filter(|_| !spec.policy.dry_run).unwrap_or_default();
                    target.locked().recall(cooldowns.scaled_out);
                    woken += 1;
                    Runner::start(self.clone(), spec, target, cooldowns, delay)
                }
            };
            runners.insert(id, runner);
        }
        for runner in before.into_values() {
            tracing::info!("{}: stopped", runner.spec().policy.name);
            saved.cooldowns.extend(runner.cooling(Timestamp::now()));
            runner.stop();
        }
        // An action that is still under way keeps its target, in case the policy comes back.
        targets.retain(|_, target| Arc::strong_count(target) > 1);
    }

    /// Cuts off every policy, in whatever it is doing.
    pub fn end(&self) {
        self.ended.cancel();
    }

    pub fn runners(&self) -> Vec<Arc<Runner>> {
        self.runners.locked().values().cloned().collect()
    }

    /// By name or ID.
    pub fn find(&self, wanted: &str) -> Result<Arc<Runner>, String> {
        let runners = self.runners.locked();
        let named: Vec<_> =
            runners.iter().filter(|(id, runner)| *id == wanted || runner.spec().policy.name == wanted).collect();
        match named.as_slice() {
            [(_, runner)] => Ok(Arc::clone(runner)),
            [] => {
                let specs: Vec<_> = runners.values().map(|runner| runner.spec()).collect();
                let guess = crate::syntax::suggest(wanted, specs.iter().map(|spec| spec.policy.name.as_str()));
                let fix = guess.map_or("`tidewright status` lists those that are".into(), |name| {
                    format!("did you mean {name:?}?")
                });
                Err(format!("no policy named {wanted:?} is running; {fix}"))
            }
            _ => Err(format!(
                "several policies are named {wanted:?}; use one of their IDs: {}",
                named.iter().map(|(id, _)| id.as_str()).collect::<Vec<_>>().join(", ")
            )),
        }
    }

    /// How many workers are busy, for cluster and for horizontal policies.
    pub fn busy_workers(&self) -> [usize; 2] {
        self.workers.each_ref().map(|(free, size)| size - free.available_permits())
    }

    pub fn pauses(&self) -> Vec<Pause> {
        let now = Timestamp::now();
        self.saved.locked().pauses.iter().filter(|pause| pause.until.is_none_or(|until| now < until)).cloned().collect()
    }

    /// Replaces the pauses, and has the policies that this concerns say so at once.
    pub fn set_pauses(&self, pauses: Vec<Pause>, concerning: Option<&str>) {
        self.saved.locked().pauses = pauses;
        self.services.unsaved.notify_one();
        self.runners()
            .iter()
            .filter(|runner| concerning.is_none_or(|name| runner.spec().policy.name == name))
            .for_each(|runner| runner.wake());
    }

    pub fn save(&self) -> Saved {
        let now = Timestamp::now();
        let mut cooldowns: BTreeMap<_, _> = self
            .saved
            .locked()
            .cooldowns
            .iter()
            .filter(|(_, kept)| now < kept.until)
            .map(|(id, kept)| (id.clone(), *kept))
            .collect();
        cooldowns.extend(self.runners().iter().filter_map(|runner| runner.cooling(now)));
        Saved { pauses: self.pauses(), cooldowns, ..Saved::default() }
    }

    /// The end of a permit granted now. None once the lease has run out.
    fn permit(&self) -> Option<Timestamp> {
        // The wall clock is read first, so that a freeze between the two readings cannot lengthen the permit.
        let now = Timestamp::now();
        let left = self
            .lease
            .as_ref()
            .map_or(PERMIT, |lease| lease.borrow().saturating_duration_since(Instant::now()).min(PERMIT));
        (!left.is_zero() && !self.shadow && !self.ended.is_cancelled()).then(|| after(now, left))
    }
}
