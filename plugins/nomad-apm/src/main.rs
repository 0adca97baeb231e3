//! The `nomad-apm` APM: pool and task-group figures, answered from a watched view of the cluster.

mod groups;
mod pools;
mod query;

use std::{
    collections::{BTreeMap, HashMap},
    sync::{Arc, Mutex, PoisonError},
    time::{Duration, Instant},
};

use futures_util::{
    StreamExt,
    stream::{self, BoxStream},
};
use jiff::Timestamp;
use query::{PoolMetric, Query};
use tidewright_nomad::{Client, Cluster, Scope, Sight, View};
use tidewright_pool::{Nomad, Pool, fit::Planner};
use tidewright_sdk::{
    Apm, Config, Description, Error, Key, KeyType, Plugin, Point, Result,
    apm::{self, Range, Series},
    target::Reach,
};

/// Changes are gathered for this long before blocked work is looked at, so that a burst is one wake.
const BATCH: Duration = Duration::from_millis(250);
const SIGHT_LASTS: Duration = Duration::from_secs(180);

type Planners = BTreeMap<String, Planner>;

struct NomadApm {
    /// Two views, so that a token with no permission on nodes still serves task groups. Each starts on first use.
    pools: View,
    groups: View,
    /// For each group that is scaled within a pool.
    planners: Arc<Mutex<HashMap<Pool, Planners>>>,
    sighted: tokio::sync::Mutex<Option<(Instant, bool)>>,
}

impl Plugin for NomadApm {
    fn describe() -> Description {
        // A node's state changes the figures and never withholds them, so these are accepted and have nothing to do.
        let accepted = ["node_filter_ignore_init", "node_filter_ignore_drain", "node_filter_ignore_ineligible"];
        let description = Description::new("nomad-apm", env!("CARGO_PKG_VERSION"))
            .with_keys(tidewright_nomad::keys())
            .with_keys(accepted.map(|name| Key::plugin(name, KeyType::Bool)));
        Description { single_point: true, ..description }
    }

    async fn configure(config: Config, previous: Option<&Self>) -> Result<Self> {
        let client = Client::new(&config)?;
        Ok(Self {
            pools: View::new(client.clone(), Scope::Everything),
            groups: View::new(client, Scope::Allocations),
            planners: previous.map(|previous| previous.planners.clone()).unwrap_or_default(),
            sighted: Default::default(),
        })
    }
}

impl NomadApm {
    /// Whether the token sees every namespace. To one that cannot read allocations, every pool is 0% full.
    async fn check_sight(&self) -> Result<bool> {
        let mut sighted = self.sighted.lock().await;
        if let Some((_, sees_all)) = sighted.filter(|(at, _)| at.elapsed() <= SIGHT_LASTS) {
            return Ok(sees_all);
        }
        match self.pools.client().sight().await? {
            Sight::Blind(namespace) => Err(Error::failed(format!(
                "the Nomad token cannot see allocations in the namespace {namespace}; grant read-job on namespace \"*\""
            ))),
            sight => Ok(sighted.insert((Instant::now(), matches!(sight, Sight::Everything))).1),
        }
    }

    async fn plan<T>(
        &self,
        pool: &Pool,
        load_jobs: bool,
        look: impl FnOnce(&Cluster, &mut Planners) -> T,
    ) -> Result<T> {
        if load_jobs {
            self.pools.load_for_the_model(pool).await?;
        }
        let planned = self.pools.read(|cluster| {
            let mut planners = self.planners.lock().unwrap_or_else(PoisonError::into_inner);
            look(cluster, planners.entry(pool.clone()).or_default())
        });
        Ok(planned.await?)
    }

    /// The pool's serving nodes; and for each group that has been asked about, the blocked allocations that it could run
    /// and the new nodes that they need. None while there is no such work.
    async fn pressure(&self, pool: &Pool) -> Option<(usize, Vec<(u32, u32)>)> {
        self.pools.read(|cluster| cluster.blocked().next().map(drop)).await.ok()??;
        self.check_sight().await.ok()?;
        let pressure = self.plan(pool, true, |cluster, planners| {
            let demands = planners.values_mut().map(|planner| planner.demand(pool, cluster, Timestamp::now()));
            let needs: Vec<_> = demands.map(|demand| (demand.blocked, demand.new_nodes)).collect();
            let is_pressing = needs.iter().any(|(blocked, _)| *blocked > 0);
            is_pressing.then(|| (pool.nodes(cluster).filter(|node| node.is_serving()).count(), needs))
        });
        pressure.await.ok()?
    }
}

impl Apm for NomadApm {
    async fn query(&self, query: &str, range: Range) -> Result<Vec<Series>> {
        self.query_within(query, range, Reach::default()).await
    }

    async fn query_within(&self, query: &str, _: Range, reach: Reach) -> Result<Vec<Series>> {
        let (value, notes) = match Query::parse(query)? {
            Query::Group(fold, metric, group) => {
                (groups::measure(&self.groups, fold, metric, &group).await?, Vec::new())
            }
            Query::Pool(metric, pool) => {
                let (sees_all, uses_the_model) =
                    (self.check_sight().await?, !matches!(metric, PoolMetric::Allocated(_)));
                let (value, mut notes) = self
                    .plan(&pool, uses_the_model, |cluster, planners| {
                        let planner = planners
                            .entry(reach.group.clone())
                            .or_insert_with(|| Planner::new(std::env::var("NOMAD_ALLOC_ID").ok()));
                        planner.reach = reach;
                        pools::measure(metric, &pool, cluster, planner, Timestamp::now())
                    })
                    .await??;
                if !sees_all {
                    notes.push("work in namespaces that the Nomad token cannot read is not counted".into());
                }
                (value, notes)
            }
        };
        Ok(vec![Series { points: vec![Point { time: Timestamp::now(), value }], notes }])
    }

    /// Wakes when the pool's blocked work changes, and once more when it is gone.
    fn watch(self: Arc<Self>, query: String) -> BoxStream<'static, ()> {
        let Ok(Query::Pool(PoolMetric::Demanded(_) | PoolMetric::RequiredNodes | PoolMetric::BlockedAllocations, pool)) =
            Query::parse(&query)
        else {
            return stream::empty().boxed();
        };
        // Weak, so that a reload ends the old view, and with it this stream.
        let state = (Arc::downgrade(&self), self.pools.changes(), pool, None);
        let wakes = stream::unfold(state, |(this, mut changes, pool, last)| async move {
            loop {
                changes.mark_unchanged();
                let pressure = this.upgrade()?.pressure(&pool).await;
                if pressure != last {
                    return Some(((), (this, changes, pool, pressure)));
                }
                changes.changed().await.ok()?;
                tokio::time::sleep(BATCH).await;
            }
        });
        wakes.boxed()
    }
}

fn main() -> std::process::ExitCode {
    apm::serve::<NomadApm>()
}
