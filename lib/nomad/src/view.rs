//! Keeps a [`Cluster`] current: list, then follow changes. A view that is not following gives an error, never old data.
//!
//! Purges send no event and a lagging stream skips silently, so it lists again on every reconnect and every few minutes.

use std::{
    collections::{BTreeSet, HashMap},
    convert::Infallible,
    sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError},
    time::Duration,
};

use futures_util::{StreamExt, TryStreamExt, stream};
use serde::Deserialize;
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};
use tokio_util::task::AbortOnDropHandle;

use crate::{Alloc, Blocked, Client, Cluster, Error, Events, Job, JobId, Node, client::CONNECTIONS};

const RELIST: Duration = Duration::from_secs(180);
/// For a token that may not stream.
const POLL: Duration = Duration::from_secs(5);
const RETRY: Duration = Duration::from_secs(1);
const FIRST_LOAD: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    /// Needs no permission on nodes.
    Allocations,
    Everything,
}

/// It starts to watch when it is first read, and stops when it is dropped.
pub struct View {
    shared: Arc<Shared>,
    follower: OnceLock<AbortOnDropHandle<()>>,
}

struct Shared {
    client: Client,
    scope: Scope,
    cluster: Mutex<Cluster>,
    /// None until the first list ends. It is sent again at every change of the cluster.
    health: watch::Sender<Option<Result<(), Error>>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Event {
    r#type: String,
    payload: Payload,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Payload {
    node: Option<Box<Node>>,
    allocation: Option<Alloc>,
    evaluation: Option<Box<Blocked>>,
    job: Option<Box<Job>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct NodeStub {
    #[serde(rename = "ID")]
    id: String,
    modify_index: u64,
}

impl View {
    pub fn new(client: Client, scope: Scope) -> Self {
        let shared = Shared { client, scope, cluster: Mutex::default(), health: watch::Sender::new(None) };
        Self { shared: Arc::new(shared), follower: OnceLock::new() }
    }

    pub fn client(&self) -> &Client {
        &self.shared.client
    }

    /// Runs `look` on the present state.
    pub async fn read<T>(&self, look: impl FnOnce(&Cluster) -> T) -> Result<T, Error> {
        self.follower.get_or_init(|| AbortOnDropHandle::new(tokio::spawn(self.shared.clone().run())));
        let _ = timeout(FIRST_LOAD, self.shared.health.subscribe().wait_for(Option::is_some)).await;
        let health = self.shared.health.borrow().clone();
        health
            .unwrap_or_else(|| Err(Error::Unreachable("the first list of the cluster is not complete yet".into())))?;
        Ok(look(&self.shared.cluster()))
    }

    /// Marks itself changed whenever the cluster does.
    pub fn changes(&self) -> watch::Receiver<impl Send + Sync + use<>> {
        self.shared.health.subscribe()
    }

    /// Brings every node up to date now, without trusting the stream.
    pub async fn sync_nodes(&self) -> Result<(), Error> {
        self.shared.sync_nodes().await
    }

    /// Reads one node now. None if it has been purged.
    pub async fn refresh_node(&self, id: &str) -> Result<Option<Node>, Error> {
        self.shared.refresh_node(id).await
    }

    /// Loads those of the jobs that are not loaded. A job that no longer exists stays missing.
    pub async fn load_jobs(&self, jobs: BTreeSet<JobId>) -> Result<(), Error> {
        self.shared.load_jobs(jobs).await
    }
}

impl Shared {
    fn cluster(&self) -> MutexGuard<'_, Cluster> {
        self.cluster.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn run(self: Arc<Self>) {
        loop {
            let Err(error) = self.follow().await;
            if !matches!(self.health.send_replace(Some(Err(error.clone()))), Some(Err(_))) {
                tracing::warn!("lost track of the cluster, and will keep trying: {error}");
            }
            sleep(RETRY).await;
        }
    }

    async fn follow(&self) -> Result<Infallible, Error> {
        let topics: &[&str] = match self.scope {
            Scope::Allocations => &["Allocation", "Job"],
            Scope::Everything => &["Allocation", "Job", "Evaluation", "Node"],
        };
        // The stream opens before the list, because Nomad replays only its last hundred changes.
        let mut events = match self.client.events(topics).await {
            Err(Error::Denied { .. }) => None,
            other => Some(other?),
        };
        loop {
            let listed = self.list().await?;
            self.health.send_replace(Some(Ok(())));
            match &mut events {
                None => sleep(POLL).await,
                Some(events) => self.apply_until_relist(events, listed).await?,
            }
        }
    }

    /// Returns the indexes of the allocation list and the evaluation list.
    async fn list(&self) -> Result<(u64, u64), Error> {
        let (mut blocked, mut blocked_index) = (Vec::new(), 0);
        if self.scope == Scope::Everything {
            self.sync_nodes().await?;
            let listed = self.client.list(&["evaluations"], &[("namespace", "*"), ("status", "blocked")]).await?;
            (blocked, blocked_index) = (listed.value, listed.index);
        }
        let live = r#"ClientStatus != "complete" and ClientStatus != "failed" and ClientStatus != "lost""#;
        let query = [("namespace", "*"), ("resources", "true"), ("task_states", "false"), ("filter", live)];
        let allocs = self.client.list(&["allocations"], &query).await?;
        self.cluster().relist(allocs.value, blocked);
        Ok((allocs.index, blocked_index))
    }

    async fn apply_until_relist(
        &self,
        events: &mut Events<Event>,
        (allocs_listed, evaluations_listed): (u64, u64),
    ) -> Result<(), Error> {
        let relist = tokio::time::Instant::now() + RELIST;
        while let Ok(line) = tokio::time::timeout_at(relist, events.next()).await {
            let (index, events) = line?;
            let allocs = events.iter().filter_map(|event| event.payload.allocation.as_ref());
            let strangers = allocs
                .filter(|alloc| !self.cluster().knows_kind_of(alloc))
                .map(|alloc| alloc.group.job.clone())
                .collect();
            self.load_jobs(strangers).await?;

            let mut cluster = self.cluster();
            for Event { r#type, payload } in events {
                match payload {
                    Payload { node: Some(gone), .. } if r#type == "NodeDeregistration" => {
                        cluster.retain_nodes(|node| node.id != gone.id)
                    }
                    Payload { node: Some(node), .. } => cluster.put_node(*node),
                    Payload { job: Some(job), .. } => cluster.put_job(*job),
                    Payload { allocation: Some(alloc), .. } if index > allocs_listed => cluster.put_alloc(alloc),
                    Payload { evaluation: Some(evaluation), .. } if index > evaluations_listed => {
                        cluster.put_evaluation(*evaluation)
                    }
                    _ => {}
                }
            }
            self.health.send_modify(|_| {});
        }
        Ok(())
    }

    async fn sync_nodes(&self) -> Result<(), Error> {
        let listed = self.client.list::<NodeStub>(&["nodes"], &[]).await?;
        let mut stale: HashMap<_, _> = listed.value.into_iter().map(|stub| (stub.id, stub.modify_index)).collect();
        self.cluster().retain_nodes(|node| match stale.get(&node.id) {
            Some(index) if *index <= node.modify_index => stale.remove(&node.id).is_some(),
            Some(_) => true,
            None => node.modify_index > listed.index,
        });
        // The list has neither attributes nor events.
        stream::iter(stale.into_keys())
            .map(Ok)
            .try_for_each_concurrent(CONNECTIONS, |id| async move { self.refresh_node(&id).await.map(drop) })
            .await
    }

    async fn refresh_node(&self, id: &str) -> Result<Option<Node>, Error> {
        let node: Option<Node> = self.client.find(&["node", id], &[]).await?;
        match node.clone() {
            Some(node) => self.cluster().put_node(node),
            None => self.cluster().retain_nodes(|node| node.id != id),
        }
        Ok(node)
    }

    async fn load_jobs(&self, mut jobs: BTreeSet<JobId>) -> Result<(), Error> {
        jobs.retain(|id| self.cluster().job(id).is_none());
        let load = |job: JobId| async move {
            match self.client.find(&["job", &job.id], &[("namespace", &job.namespace)]).await {
                Ok(Some(job)) => self.cluster().put_job(job),
                Ok(None) | Err(Error::Denied { .. }) => {}
                Err(error) => return Err(error),
            }
            Ok(())
        };
        stream::iter(jobs).map(Ok).try_for_each_concurrent(CONNECTIONS, load).await
    }
}
