//! A target plugin for any cloud: permits, one writer for each group, and the background task.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError, Weak},
    time::{Duration, Instant},
};

use jiff::Timestamp;
use tidewright_nomad::{Client, Scope, View};
use tidewright_sdk::{
    Config, Description, Key, KeyType, Plugin, Result, Target, duration,
    target::{Action, Ask, Permit, Status},
    wire,
};

use crate::{
    Cloud, Engine, Memory, Settings,
    paced::Paced,
    permits::{Grant, Permits},
};

const PACE: Duration = Duration::from_millis(500);
/// No permit counts for longer, whatever the clock does.
const LONGEST_PERMIT: Duration = Duration::from_secs(60);
/// A `Scale` writes nothing after this long, since its caller gives up after a minute and may then decide otherwise.
const LONGEST_SCALE: Duration = Duration::from_secs(50);

/// A [`Cloud`] that can be configured.
pub trait Provider: Cloud + Sized + 'static {
    /// The policy key that names the group.
    const GROUP_KEY: &str;

    /// The name, version and the cloud's own keys.
    fn describe() -> Description;

    fn connect(config: &Config) -> impl Future<Output = Result<Self>> + Send;
}

/// What outlives a reload.
#[derive(Default)]
struct GroupState {
    memory: Mutex<Memory>,
    /// Held while writing, so that desired capacity is never raised during a terminate call.
    turn: tokio::sync::Mutex<()>,
    permits: Mutex<Permits>,
}

impl GroupState {
    /// The settings for background work, while any policy permits it.
    fn permit(&self) -> Option<Settings> {
        lock(&self.permits).settings(Instant::now())
    }
}

pub struct PoolTarget<C> {
    cloud: Paced<C>,
    view: View,
    config: Config,
    host_grants_permits: bool,
    groups: Arc<Mutex<HashMap<String, Arc<GroupState>>>>,
    /// The groups whose background task runs on this configuration.
    tended: Mutex<Vec<String>>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl<C: Provider> Plugin for PoolTarget<C> {
    fn describe() -> Description {
        C::describe()
            .with_keys([Key::policy(C::GROUP_KEY, KeyType::Text).required()])
            .with_keys(Settings::keys())
            .with_keys(tidewright_nomad::keys())
    }

    async fn configure(config: Config, previous: Option<&Self>) -> Result<Self> {
        Settings::keys().filter(|key| key.in_plugin).try_for_each(|key| key.check(&key.name, &config))?;
        Ok(Self {
            cloud: Paced::new(C::connect(&config).await?),
            view: View::new(Client::new(&config)?, Scope::Everything),
            host_grants_permits: config.flag(wire::PERMITS)?.unwrap_or(false),
            config,
            groups: previous.map(|previous| previous.groups.clone()).unwrap_or_default(),
            tended: Mutex::default(),
        })
    }
}

impl<C: Provider> PoolTarget<C> {
    fn group(&self, policy: &Config) -> Result<(Settings, Arc<GroupState>)> {
        let settings = Settings::new(policy.required(C::GROUP_KEY)?, &self.config, policy)?;
        let state = lock(&self.groups).entry(settings.group.clone()).or_default().clone();
        Ok((settings, state))
    }

    fn engine<'a>(
        &'a self,
        settings: &'a Settings,
        state: &'a GroupState,
        permitted: &'a (dyn Fn() -> bool + Sync),
    ) -> Engine<'a, Paced<C>, View> {
        Engine {
            cloud: &self.cloud,
            nomad: &self.view,
            settings,
            memory: &state.memory,
            now: &Timestamp::now,
            permitted,
        }
    }

    fn grant(self: &Arc<Self>, settings: &Settings, state: &Arc<GroupState>, permit: &Permit) {
        let until = Instant::now() + duration::between(Timestamp::now(), permit.until).min(LONGEST_PERMIT);
        let grant = Grant { until, settings: settings.clone(), finish_only: permit.finish_only };
        lock(&state.permits).put(&permit.policy, grant, Instant::now());
        let mut tended = lock(&self.tended);
        if !tended.contains(&settings.group) {
            tended.push(settings.group.clone());
            tokio::spawn(Self::tend(Arc::downgrade(self), state.clone()));
        }
    }

    /// A host without permits shows that a policy is live by calling about it, once for each evaluation. Its timeout key
    /// is three quarters of the time between those calls.
    fn grant_implicitly(self: &Arc<Self>, policy: &Config, settings: &Settings, state: &Arc<GroupState>) -> Result<()> {
        if !self.host_grants_permits && !policy.flag("dry-run")?.unwrap_or(false) {
            let timeout = policy.duration("_nomad_autoscaler_grpc_timeout")?.unwrap_or_default();
            let until = duration::after(
                Timestamp::now(),
                timeout.saturating_mul(2).clamp(Duration::from_secs(30), LONGEST_PERMIT),
            );
            // Such a host does not name the policy, so its keys do.
            self.grant(settings, state, &Permit { policy: format!("{:?}", policy.0), until, finish_only: false });
        }
        Ok(())
    }

    /// Ends with the configuration that started it.
    async fn tend(this: Weak<Self>, state: Arc<GroupState>) {
        while let Some(this) = this.upgrade() {
            let turn = state.turn.lock().await;
            if let Some(settings) = state.permit() {
                this.engine(&settings, &state, &|| state.permit().is_some()).advance().await;
            }
            drop((turn, this));
            tokio::time::sleep(PACE).await;
        }
    }
}

impl<C: Provider> Target for PoolTarget<C> {
    async fn status(self: Arc<Self>, policy: Config, ask: Ask) -> Result<Status> {
        let (settings, state) = self.group(&policy)?;
        if ask == Ask::Plain {
            self.grant_implicitly(&policy, &settings, &state)?;
        }
        self.engine(&settings, &state, &|| false).status(ask).await
    }

    async fn scale(self: Arc<Self>, policy: Config, action: Action) -> Result<()> {
        let (settings, state) = self.group(&policy)?;
        if action.count.is_none() {
            return Ok(());
        }
        let arrived = Instant::now();
        match action.permit_until {
            Some(until) => {
                let policy = action.meta.get(wire::POLICY_ID).and_then(|id| id.as_str()).unwrap_or_default();
                let finish_only = lock(&state.permits).of(policy, arrived).is_none_or(|grant| grant.finish_only);
                self.grant(&settings, &state, &Permit { policy: policy.into(), until, finish_only });
            }
            None => self.grant_implicitly(&policy, &settings, &state)?,
        }
        let _turn = state.turn.lock().await;
        let permitted = || arrived.elapsed() < LONGEST_SCALE && state.permit().is_some();
        self.engine(&settings, &state, &permitted).scale(&action).await
    }

    fn permit(self: Arc<Self>, policy: Config, permit: Permit) -> Result<bool> {
        let (settings, state) = self.group(&policy)?;
        self.grant(&settings, &state, &permit);
        Ok(true)
    }
}
