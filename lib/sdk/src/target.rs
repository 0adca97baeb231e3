//! Target plugins: report a count, and change it.

use std::{collections::BTreeSet, process::ExitCode, sync::Arc};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tidewright_decision::Capacity;
use tidewright_proto::{
    base::PluginType,
    ext::{
        self,
        operations_service_server::{OperationsService, OperationsServiceServer},
    },
    shared::{ScalingAction, ScalingDirection},
    target::{
        self as v1,
        target_plugin_service_server::{TargetPluginService, TargetPluginServiceServer},
    },
};
use tonic::{Request, Response, service::Routes};

use crate::{
    Config, Error, Keys, Plugin, Result,
    serve::{self, Reply, Served},
    wire,
};

/// Our own removal of one node.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Retirement {
    pub node: String,
    pub instance: String,
    /// `draining`, `empty`, `terminating`, `gone` or `returning`.
    pub state: String,
    pub waiting_for: Vec<String>,
    pub since: Option<Timestamp>,
    pub deadline: Option<Timestamp>,
}

/// A node or instance, and how it is counted.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Member {
    pub node: String,
    pub instance: String,
    /// `serving`, `starting`, `leaving` or `left_out`.
    pub state: String,
    pub why: String,
}

/// How much of its node pool a target can change. The agent hands it to the APMs of the policy's checks.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Reach {
    /// Tells the targets of one pool apart.
    pub group: String,
    /// The IDs of the pool's nodes that are not the group's.
    pub foreign: BTreeSet<String>,
    /// The group's nodes that it will not remove.
    pub kept: BTreeSet<String>,
    /// The group's nodes that Nomad still gives work to, although their machines are going.
    pub doomed: BTreeSet<String>,
    /// It has seen no node with this create index or a higher one. 0 is no limit.
    pub unseen_from: u64,
}

impl Reach {
    /// Whether a node of the pool is known to be the group's.
    pub fn owns(&self, node: &str, create_index: u64) -> bool {
        !self.foreign.contains(node) && (self.unseen_from == 0 || create_index < self.unseen_from)
    }

    pub fn to_wire(&self) -> Option<ext::Reach> {
        (*self != Self::default()).then(|| ext::Reach {
            group: self.group.clone(),
            foreign: self.foreign.iter().cloned().collect(),
            kept: self.kept.iter().cloned().collect(),
            doomed: self.doomed.iter().cloned().collect(),
            unseen_from: self.unseen_from,
        })
    }

    pub(crate) fn from_wire(wire: Option<ext::Reach>) -> Self {
        let ext::Reach { group, foreign, kept, doomed, unseen_from } = wire.unwrap_or_default();
        let [foreign, kept, doomed] = [foreign, kept, doomed].map(BTreeSet::from_iter);
        Self { group, foreign, kept, doomed, unseen_from }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Status {
    /// Why the target cannot be scaled now. While set, the counts are not read.
    pub not_ready: Option<String>,
    pub serving: u32,
    pub starting: u32,
    pub leaving: u32,
    pub last_event: Option<Timestamp>,
    pub meta: Keys,
    pub retirements: Vec<Retirement>,
    pub warnings: Vec<String>,
    pub members: Vec<Member>,
    pub reach: Reach,
}

impl Status {
    pub fn not_ready(why: impl Into<String>) -> Self {
        Self { not_ready: Some(why.into()), ..Self::default() }
    }

    pub fn capacity(&self) -> Capacity {
        // A node whose instance is gone is in nobody's metrics.
        let retiring = self.retirements.iter().filter(|retirement| retirement.state != "gone").count();
        Capacity {
            serving: self.serving,
            starting: self.starting,
            leaving: self.leaving,
            retiring: retiring.try_into().unwrap_or(u32::MAX),
        }
    }

    fn to_plain(&self) -> v1::StatusResponse {
        let mut meta = self.meta.clone();
        meta.extend(self.last_event.map(|time| (wire::LAST_EVENT.into(), time.as_nanosecond().to_string())));
        v1::StatusResponse { ready: self.not_ready.is_none(), count: self.capacity().count().into(), meta }
    }

    fn into_wire(self) -> ext::OperationsResponse {
        let status = Some(self.to_plain());
        let Self { not_ready, serving, starting, leaving, retirements, warnings, members, reach, .. } = self;
        let retirement = |Retirement { node, instance, state, waiting_for, since, deadline }| ext::Retirement {
            node,
            instance,
            state,
            waiting_for,
            since: since.map(wire::time_to),
            deadline: deadline.map(wire::time_to),
        };
        let nodes = members
            .into_iter()
            .map(|Member { node, instance, state, why }| ext::Node { node, instance, state, why })
            .collect();
        let retirements = retirements.into_iter().map(retirement).collect();
        ext::OperationsResponse {
            status,
            not_ready_because: not_ready.unwrap_or_default(),
            serving,
            starting,
            leaving,
            retirements,
            warnings,
            nodes,
            reach: reach.to_wire(),
        }
    }

    /// For hosts. All of a plain target's count is taken to be serving.
    pub fn from_plain(status: v1::StatusResponse) -> Result<Self> {
        let nanos = status.meta.get(wire::LAST_EVENT).and_then(|nanos| nanos.parse::<i64>().ok());
        let serving = if status.ready { status.count } else { 0 };
        Ok(Self {
            not_ready: (!status.ready).then(String::new),
            serving: serving
                .try_into()
                .map_err(|_| Error::failed(format!("it reported {serving}, which is not a count")))?,
            last_event: nanos.and_then(|nanos| Timestamp::from_nanosecond(nanos.into()).ok()),
            meta: status.meta,
            ..Self::default()
        })
    }

    /// For hosts.
    pub fn from_wire(wire: ext::OperationsResponse) -> Result<Self> {
        let ext::OperationsResponse {
            status,
            not_ready_because,
            serving,
            starting,
            leaving,
            retirements,
            warnings,
            nodes,
            reach,
        } = wire;
        let plain = Self::from_plain(status.unwrap_or_default())?;
        if plain.not_ready.is_none() && serving.checked_add(starting) != Some(plain.serving) {
            return Err(Error::failed(format!(
                "it reported {serving} serving and {starting} starting, but a count of {}",
                plain.serving
            )));
        }
        let time = |time: Option<_>| time.map(|time| wire::time_from(Some(time)));
        let retirement = |ext::Retirement { node, instance, state, waiting_for, since, deadline }| Retirement {
            node,
            instance,
            state,
            waiting_for,
            since: time(since),
            deadline: time(deadline),
        };
        let members = nodes
            .into_iter()
            .map(|ext::Node { node, instance, state, why }| Member { node, instance, state, why })
            .collect();
        let retirements = retirements.into_iter().map(retirement).collect();
        let (not_ready, reach) = (plain.not_ready.map(|_| not_ready_because), Reach::from_wire(reach));
        Ok(Self { not_ready, serving, starting, leaving, retirements, warnings, members, reach, ..plain })
    }
}

/// Why the host asks for the status.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ask {
    /// The version 1 call. From a host that grants no permits, it is the only sign that the policy is live.
    Plain,
    Counts,
    /// Also fill [`Status::members`].
    Members,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Action {
    /// None in a dry run: change nothing.
    pub count: Option<u32>,
    pub reason: String,
    pub meta: wire::Meta,
    /// These four come only from Tidewright's agent.
    pub decided_on: Option<u32>,
    pub serving: Option<u32>,
    pub max: Option<u32>,
    pub permit_until: Option<Timestamp>,
}

impl Action {
    /// Declines an action that was decided on another count than `count`.
    pub fn check_count(&self, count: u32) -> Result<()> {
        match self.decided_on {
            Some(then) if then != count => {
                Err(Error::declined(format!("the count went from {then} to {count} while this was decided")))
            }
            _ => Ok(()),
        }
    }

    /// For hosts.
    pub fn into_wire(self) -> ScalingAction {
        let direction = match self.count.zip(self.decided_on) {
            Some((to, from)) if to > from => ScalingDirection::Up,
            Some((to, from)) if to < from => ScalingDirection::Down,
            _ => ScalingDirection::None,
        };
        let numbers = [
            (wire::DECIDED_ON, self.decided_on.map(i64::from)),
            (wire::SERVING, self.serving.map(i64::from)),
            (wire::MAX, self.max.map(i64::from)),
            (wire::PERMIT_UNTIL, self.permit_until.map(Timestamp::as_millisecond)),
        ];
        let mut meta = self.meta;
        meta.extend(numbers.into_iter().filter_map(|(key, number)| Some((key.into(), number?.into()))));
        ScalingAction {
            count: self.count.map_or(-1, i64::from),
            reason: self.reason,
            error: false,
            direction: direction.into(),
            meta: wire::meta_to(meta),
        }
    }

    fn from_wire(action: Option<ScalingAction>) -> Result<Self> {
        let action = action.ok_or_else(|| Error::failed("the request has no action"))?;
        let mut meta = wire::meta_from(action.meta.as_ref())?;
        let mut number = |key| meta.remove(key).and_then(|value| value.as_i64());
        let count = |number: i64| u32::try_from(number).map_err(|_| Error::failed(format!("{number} is not a count")));
        Ok(Self {
            count: Some(action.count).filter(|count| *count != -1).map(count).transpose()?,
            decided_on: number(wire::DECIDED_ON).map(count).transpose()?,
            serving: number(wire::SERVING).map(count).transpose()?,
            max: number(wire::MAX).map(count).transpose()?,
            permit_until: number(wire::PERMIT_UNTIL).map(Timestamp::from_millisecond).transpose()?,
            reason: action.reason,
            meta,
        })
    }
}

/// One policy's leave for background work. It replaces that policy's last.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Permit {
    /// The policy's ID.
    pub policy: String,
    pub until: Timestamp,
    /// The policy is paused or off schedule: finish what is under way, and start nothing.
    pub finish_only: bool,
}

/// `config` is always the policy's `target` block.
pub trait Target: Plugin {
    fn status(self: Arc<Self>, config: Config, ask: Ask) -> impl Future<Output = Result<Status>> + Send;

    /// Must call [`Action::check_count`] on a fresh count, and return within a minute: slow work goes on in the
    /// background, under a permit.
    fn scale(self: Arc<Self>, config: Config, action: Action) -> impl Future<Output = Result<()>> + Send;

    /// Returns false if this plugin never has background work, and is then not asked again.
    fn permit(self: Arc<Self>, _config: Config, _permit: Permit) -> Result<bool> {
        Ok(false)
    }
}

pub fn serve<P: Target>() -> ExitCode {
    serve::run::<P>(PluginType::Target, |served| {
        Routes::new(TargetPluginServiceServer::from_arc(served.clone()))
            .add_service(OperationsServiceServer::from_arc(served.clone()))
    })
}

#[tonic::async_trait]
impl<P: Target> TargetPluginService for Served<P> {
    async fn scale(&self, request: Request<v1::ScaleRequest>) -> Reply<v1::ScaleResponse> {
        let request = request.into_inner();
        let action = Action::from_wire(request.action).map_err(Error::into_status)?;
        // As a task, so that a caller who hangs up cannot stop it between two writes.
        let scaled = tokio::spawn(self.current()?.scale(Config(request.config), action)).await;
        scaled.map_err(Error::from).flatten().map_err(Error::into_status)?;
        Ok(Response::new(v1::ScaleResponse {}))
    }

    async fn status(&self, request: Request<v1::StatusRequest>) -> Reply<v1::StatusResponse> {
        let status = self.current()?.status(Config(request.into_inner().config), Ask::Plain).await;
        Ok(Response::new(status.map_err(Error::into_status)?.to_plain()))
    }
}

#[tonic::async_trait]
impl<P: Target> OperationsService for Served<P> {
    async fn operations(&self, request: Request<ext::OperationsRequest>) -> Reply<ext::OperationsResponse> {
        let request = request.into_inner();
        let ask = if request.list_nodes { Ask::Members } else { Ask::Counts };
        let status = self.current()?.status(Config(request.config), ask).await;
        Ok(Response::new(status.map_err(Error::into_status)?.into_wire()))
    }

    async fn permit(&self, request: Request<ext::PermitRequest>) -> Reply<ext::PermitResponse> {
        let ext::PermitRequest { config, until, policy, finish_only } = request.into_inner();
        match self
            .current()?
            .permit(Config(config), Permit { policy, until: wire::time_from(until), finish_only })
            .map_err(Error::into_status)?
        {
            true => Ok(Response::new(ext::PermitResponse {})),
            false => Err(tonic::Status::unimplemented("this plugin does no background work")),
        }
    }
}
