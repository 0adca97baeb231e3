//! A target plugin for any cloud: its config, its permits, and the background task of each group.

use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, Mutex, MutexGuard, PoisonError, Weak},
    time::{Duration, Instant},
};

use futures_util::stream::BoxStream;
use jiff::Timestamp;
use tidewright_nomad::View;
use tidewright_sdk::{
    Config, Description, Error, Key, KeyType, Plugin, Result, Target, Traits,
    apm::Series,
    duration,
    target::{Action, Ask, Permit, Reach, Scaled, Status},
    wire,
};

use crate::{
    Cloud, Engine, Outside, Settings, Shared,
    permits::{Grant, Permits},
    query::{PoolMetric, PoolQueries, Query},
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

pub struct PoolTarget<C> {
    cloud: C,
    config: Config,
    host_grants_permits: bool,
    /// These three outlive a reload. The first has the view of Nomad.
    queries: Arc<PoolQueries>,
    shared: Shared,
    /// By group.
    permits: Arc<Mutex<HashMap<String, Permits>>>,
    /// The groups whose background task runs on this configuration.
    tended: Mutex<HashSet<String>>,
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

    fn traits() -> Option<Traits> {
        Some(Traits { answers_pool_queries: true, ..Traits::default() })
    }

    async fn configure(config: Config, previous: Option<&Self>) -> Result<Self> {
        Settings::keys().filter(|key| key.in_plugin).try_for_each(|key| key.check(&key.name, &config))?;
        let mut shared = previous.map(|previous| previous.shared.clone()).unwrap_or_default();
        // Other keys may mean another account, whose groups have the same names.
        if previous.is_some_and(|previous| previous.config != config) {
            shared.cloud_view = Arc::default();
        }
        Ok(Self {
            cloud: C::connect(&config).await?,
            host_grants_permits: config.flag(wire::PERMITS)?.unwrap_or(false),
            queries: PoolQueries::renewed(previous.map(|previous| &previous.queries), &config)?,
            permits: previous.map(|previous| previous.permits.clone()).unwrap_or_default(),
            tended: Mutex::default(),
            shared,
            config,
        })
    }
}

impl<C: Provider> PoolTarget<C> {
    fn settings(&self, policy: &Config) -> Result<Settings> {
        Settings::new(policy.required(C::GROUP_KEY)?, &self.config, policy)
    }

    fn engine<'a>(&'a self, settings: &'a Settings, permitted: &'a (dyn Fn() -> bool + Sync)) -> Engine<'a, C, View> {
        let outside = Outside { cloud: &self.cloud, nomad: &self.queries.view, now: &Timestamp::now, permitted };
        Engine::new(outside, &self.shared, settings)
    }

    /// The settings for the group's background work, while any policy permits it.
    fn permitted(&self, group: &str) -> Option<Settings> {
        lock(&self.permits).get(group)?.settings(Instant::now())
    }

    fn grant(self: &Arc<Self>, settings: &Settings, permit: &Permit) {
        let group = &settings.group;
        let until = Instant::now() + duration::between(Timestamp::now(), permit.until).min(LONGEST_PERMIT);
        let grant = Grant { until, settings: settings.clone(), finish_only: permit.finish_only };
        lock(&self.permits).entry(group.clone()).or_default().put(&permit.policy, grant, Instant::now());
        if lock(&self.tended).insert(group.clone()) {
            tokio::spawn(Self::tend(Arc::downgrade(self), group.clone()));
        }
    }

    /// A host without permits shows that a policy is live by calling about it, once for each evaluation.
    fn grant_implicitly(self: &Arc<Self>, policy: &Config, settings: &Settings) -> Result<()> {
        if !self.host_grants_permits && !policy.flag("dry-run")?.unwrap_or(false) {
            let length = settings.status_period.saturating_mul(2).clamp(Duration::from_secs(30), LONGEST_PERMIT);
            let until = duration::after(Timestamp::now(), length);
            // Such a host does not name the policy, so its keys do.
            self.grant(settings, &Permit { policy: format!("{:?}", policy.0), until, finish_only: false });
        }
        Ok(())
    }

    /// Ends with the configuration that started it.
    async fn tend(this: Weak<Self>, group: String) {
        while let Some(this) = this.upgrade() {
            if let Some(settings) = this.permitted(&group) {
                this.engine(&settings, &|| this.permitted(&group).is_some()).advance().await;
            }
            drop(this);
            tokio::time::sleep(PACE).await;
        }
    }
}

impl<C: Provider> Target for PoolTarget<C> {
    async fn status(self: Arc<Self>, policy: Config, ask: Ask) -> Result<Status> {
        let settings = self.settings(&policy)?;
        if ask == Ask::Plain {
            self.grant_implicitly(&policy, &settings)?;
        }
        self.engine(&settings, &|| false).status(ask).await
    }

    async fn scale(self: Arc<Self>, policy: Config, action: Action) -> Result<()> {
        self.scale_and_report(policy, action).await.map(drop)
    }

    async fn scale_and_report(self: Arc<Self>, policy: Config, action: Action) -> Result<Scaled> {
        let settings = self.settings(&policy)?;
        if action.count.is_none() {
            return Ok(Scaled::AsAsked);
        }
        let arrived = Instant::now();
        match action.permit_until {
            Some(until) => {
                let policy = action.meta.get(wire::POLICY_ID).and_then(|id| id.as_str()).unwrap_or_default();
                let may_start = |permits: &Permits| permits.of(policy, arrived).is_some_and(|grant| !grant.finish_only);
                let finish_only = !lock(&self.permits).get(&settings.group).is_some_and(may_start);
                self.grant(&settings, &Permit { policy: policy.into(), until, finish_only });
            }
            None => self.grant_implicitly(&policy, &settings)?,
        }
        let permitted = || arrived.elapsed() < LONGEST_SCALE && self.permitted(&settings.group).is_some();
        self.engine(&settings, &permitted).scale(&action).await
    }

    async fn query_pool(&self, query: &str, reach: Reach) -> Result<Series> {
        let Query::Pool(metric, pool) = Query::parse(query)? else {
            return Err(Error::failed("a target answers only queries about pools"));
        };
        if metric == PoolMetric::RequiredNodes {
            self.shared.roster.note_fit_query(&reach.group, Timestamp::now());
        }
        self.queries.answer(metric, &pool, reach).await
    }

    fn watch_pool(&self, query: &str) -> BoxStream<'static, ()> {
        self.queries.watch(query)
    }

    fn permit(self: Arc<Self>, policy: Config, permit: Permit) -> Result<bool> {
        self.grant(&self.settings(&policy)?, &permit);
        Ok(true)
    }
}
