//! A [`Cluster`] that is kept current. A view that is not shown to be following gives an error, never old data.

use std::{
    collections::{BTreeSet, HashMap},
    sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError},
    time::Duration,
};

use futures_util::{StreamExt, TryStreamExt, stream};
use serde::Deserialize;
use tokio::{
    sync::{mpsc, oneshot, watch},
    time::timeout,
};
use tokio_util::task::AbortOnDropHandle;

use crate::{Client, Cluster, DynamicVolume, Error, JobId, Node, VolumeId, client::CONNECTIONS, follower::Follower};

/// How long a read waits for a list that is under way.
const LOADING: Duration = Duration::from_secs(10);
const WAITING_RELISTS: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    /// Needs no permission on nodes.
    Allocations,
    Everything,
}

#[derive(Clone, Debug)]
pub(crate) enum Health {
    Loading,
    Following,
    Lost(Error),
}

/// It starts to watch when it is first read, and stops when it is dropped.
pub struct View {
    shared: Arc<Shared>,
    follower: OnceLock<Started>,
}

struct Started {
    relist: mpsc::Sender<oneshot::Sender<()>>,
    _task: AbortOnDropHandle<()>,
}

pub(crate) struct Shared {
    pub client: Client,
    pub scope: Scope,
    cluster: Mutex<Cluster>,
    /// It is sent again at every change of the cluster.
    pub health: watch::Sender<Health>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct Stub {
    #[serde(rename = "ID")]
    pub id: String,
    modify_index: u64,
}

impl View {
    pub fn new(client: Client, scope: Scope) -> Self {
        let shared = Shared { client, scope, cluster: Mutex::default(), health: watch::Sender::new(Health::Loading) };
        Self { shared: Arc::new(shared), follower: OnceLock::new() }
    }

    pub fn client(&self) -> &Client {
        &self.shared.client
    }

    fn follower(&self) -> &Started {
        self.follower.get_or_init(|| {
            let (relist, requests) = mpsc::channel(WAITING_RELISTS);
            let task = tokio::spawn(Follower::new(self.shared.clone(), requests).run());
            Started { relist, _task: AbortOnDropHandle::new(task) }
        })
    }

    /// Runs `look` on the present state.
    pub async fn read<T>(&self, look: impl FnOnce(&Cluster) -> T) -> Result<T, Error> {
        self.follower();
        let mut health = self.shared.health.subscribe();
        let _ = timeout(LOADING, health.wait_for(|health| !matches!(health, Health::Loading))).await;
        let health = health.borrow().clone();
        match health {
            Health::Following => Ok(look(&self.shared.cluster())),
            Health::Loading => Err(Error::Unreachable("the list of the cluster is not complete yet".into())),
            Health::Lost(error) => Err(error),
        }
    }

    /// Marks itself changed whenever the cluster does.
    pub fn changes(&self) -> watch::Receiver<impl Send + Sync + use<>> {
        self.shared.health.subscribe()
    }

    /// Lists everything again now, without trusting the stream.
    pub async fn relist(&self) -> Result<(), Error> {
        self.read(|_| ()).await?;
        let (done, listed) = oneshot::channel();
        let _ = self.follower().relist.send(done).await;
        listed.await.map_err(|_| Error::Unreachable("the cluster could not be listed again".into()))
    }

    /// Brings every node up to date now, without trusting the stream.
    pub async fn sync_nodes(&self) -> Result<(), Error> {
        self.shared.sync_nodes().await.map(drop)
    }

    /// Reads one node now. None if it has been purged.
    pub async fn refresh_node(&self, id: &str) -> Result<Option<Node>, Error> {
        self.shared.refresh_node(id).await
    }

    /// Loads those of the jobs that are not loaded. A job that no longer exists stays missing.
    pub async fn load_jobs(&self, jobs: BTreeSet<JobId>) -> Result<(), Error> {
        self.shared.load_jobs(jobs).await
    }

    pub async fn load_volumes(&self, volumes: BTreeSet<VolumeId>) -> Result<(), Error> {
        let load = |id: VolumeId| async move {
            let volume = match self.client().find(&["volume", "host", &id.id], &[("namespace", &id.namespace)]).await {
                Err(Error::Denied { .. }) => DynamicVolume::Unjudged,
                other => other?.unwrap_or(DynamicVolume::Unusable),
            };
            self.shared.cluster().put_volume(id, volume);
            Ok(())
        };
        stream::iter(volumes).map(Ok).try_for_each_concurrent(CONNECTIONS, load).await
    }
}

impl Shared {
    pub fn cluster(&self) -> MutexGuard<'_, Cluster> {
        self.cluster.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Returns the index that the nodes are true at.
    pub async fn sync_nodes(&self) -> Result<u64, Error> {
        let listed = self.client.list::<Stub>(&["nodes"], &[]).await?;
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
            .await?;
        Ok(listed.index)
    }

    async fn refresh_node(&self, id: &str) -> Result<Option<Node>, Error> {
        let node: Option<Node> = self.client.find(&["node", id], &[]).await?;
        match node.clone() {
            Some(node) => self.cluster().put_node(node),
            None => self.cluster().retain_nodes(|node| node.id != id),
        }
        Ok(node)
    }

    pub async fn load_jobs(&self, mut jobs: BTreeSet<JobId>) -> Result<(), Error> {
        jobs.retain(|id| self.cluster().job(id).is_none());
        let load = |job: JobId| async move {
            match self.client.find(&["job", &job.id], &[("namespace", &job.namespace)]).await {
                Ok(Some(job)) => self.cluster().put_job(job),
                // A job that is missing is not judged.
                Ok(None) | Err(Error::Denied { .. } | Error::Unreadable { .. }) => {}
                Err(error) => return Err(error),
            }
            Ok(())
        };
        stream::iter(jobs).map(Ok).try_for_each_concurrent(CONNECTIONS, load).await
    }
}
