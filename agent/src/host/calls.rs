//! The calls to a running plugin, with their deadlines. Protobuf types stop here.

use std::{
    error::Error as _,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use futures_util::{Stream, StreamExt};
use jiff::Timestamp;
use tidewright_decision::{Check, Policy, Window};
use tidewright_proto::{
    apm::{QueryRequest, apm_plugin_service_client::ApmPluginServiceClient},
    base::{PluginInfoRequest, base_plugin_service_client::BasePluginServiceClient},
    ext::{
        self, notes_service_client::NotesServiceClient, operations_service_client::OperationsServiceClient,
        watch_service_client::WatchServiceClient,
    },
    shared::{ScalingAction, ScalingPolicyCheck, ScalingPolicyStrategy, TimeRange},
    strategy::{RunRequest, strategy_plugin_service_client::StrategyPluginServiceClient},
    target::{ScaleRequest, StatusRequest, target_plugin_service_client::TargetPluginServiceClient},
};
use tidewright_sdk::{
    Error, Keys, Point, Result,
    apm::{Range, Series},
    causes, duration,
    log::scrub,
    strategy::Proposal,
    target::{Action, Reach, Status},
    wire::{self, MESSAGE_LIMIT},
};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tonic::{Code, Response, transport::Channel};
use tower::{ServiceBuilder, ServiceExt, timeout::error::Elapsed};

use super::Process;
use crate::shared::Locked;

pub const DEADLINE: Duration = Duration::from_secs(15);
const SCALE_DEADLINE: Duration = Duration::from_secs(60);
/// Of a plugin's text in a decision.
const TEXT_LIMIT: usize = 1000;

type Reply<T> = Result<T, tonic::Status>;

/// The optional calls that a process has answered with `UNIMPLEMENTED`.
#[derive(Default)]
pub struct Lacks {
    operations: AtomicBool,
    permits: AtomicBool,
    notes: AtomicBool,
    watch: AtomicBool,
}

/// Tells a hung plugin from one that waits for a slow server.
pub struct Pulse {
    label: String,
    kill: CancellationToken,
    /// Deadlines missed since the last answer, and when the last one that counted was.
    missed: Mutex<(u32, Option<Instant>)>,
    /// Each `Scale` in flight holds a clone.
    scaling: Arc<()>,
    plain_scaling: Arc<()>,
}

impl Pulse {
    pub fn new(label: &str, kill: CancellationToken) -> Self {
        Self {
            label: label.into(),
            kill,
            missed: Mutex::default(),
            scaling: Arc::default(),
            plain_scaling: Arc::default(),
        }
    }

    async fn check(self: Arc<Self>, channel: Channel) {
        let missed = {
            let mut missed = self.missed.locked();
            if missed.1.is_some_and(|last| last.elapsed() < DEADLINE) {
                return;
            }
            *missed = (missed.0 + 1, Some(Instant::now()));
            missed.0
        };
        let alive = tokio::time::timeout(
            Duration::from_secs(3),
            BasePluginServiceClient::new(channel).plugin_info(PluginInfoRequest {}),
        )
        .await
        .is_ok_and(|info| info.is_ok());
        if (!alive || missed >= 3) && Arc::strong_count(&self.plain_scaling) == 1 {
            tracing::warn!("the plugin {:?} does not answer, so it is killed", self.label);
            self.kill.cancel();
        }
    }
}

fn tidy(text: &str) -> String {
    scrub(text.into()).chars().take(TEXT_LIMIT).collect()
}

pub fn error(status: tonic::Status) -> Error {
    match (status.code(), status.source()) {
        (_, Some(cause)) => Error::failed(format!("lost the plugin ({})", causes(cause))),
        (Code::Aborted, None) => Error::Declined(tidy(status.message())),
        (Code::Unimplemented, None) => {
            Error::failed(format!("the plugin lacks a call that its type needs ({})", tidy(status.message())))
        }
        (_, None) => Error::Failed(tidy(status.message())),
    }
}

fn target_keys(policy: &Policy) -> Keys {
    let mut keys = policy.target.keys.clone();
    keys.insert("_nomad_autoscaler_grpc_timeout".into(), duration::format(policy.interval * 3 / 4));
    keys.extend(policy.dry_run.then(|| ("dry-run".into(), "true".into())));
    keys
}

impl Process {
    /// The deadline is a layer over the whole call, since one on the channel would end at the reply's headers.
    pub(super) async fn call<T, F: Future<Output = Reply<Response<T>>>>(
        &self,
        deadline: Duration,
        send: impl FnOnce(Channel) -> F + Clone,
    ) -> Reply<T> {
        let service =
            ServiceBuilder::new().timeout(deadline).service_fn(move |channel| Box::pin(send.clone()(channel)));
        let failure = match service.oneshot(self.channel.clone()).await {
            Ok(reply) => {
                self.pulse.missed.locked().0 = 0;
                return Ok(reply.into_inner());
            }
            Err(failure) if failure.is::<Elapsed>() => {
                tonic::Status::deadline_exceeded(format!("the plugin gave no answer in {}", duration::format(deadline)))
            }
            Err(failure) => match tonic::Status::from_error(failure) {
                broken if broken.source().is_some() => broken,
                refusal => {
                    self.pulse.missed.locked().0 = 0;
                    return Err(refusal);
                }
            },
        };
        tokio::spawn(self.pulse.clone().check(self.channel.clone()));
        Err(failure)
    }

    /// None if the plugin does not have this call.
    async fn optional<T, F: Future<Output = Reply<Response<T>>>>(
        &self,
        lacks: &AtomicBool,
        send: impl FnOnce(Channel) -> F + Clone,
    ) -> Result<Option<T>> {
        if lacks.load(Relaxed) {
            return Ok(None);
        }
        match self.call(DEADLINE, send).await {
            Err(status) if status.code() == Code::Unimplemented => {
                lacks.store(true, Relaxed);
                Ok(None)
            }
            other => other.map(Some).map_err(error),
        }
    }

    pub fn is_scaling(&self) -> bool {
        Arc::strong_count(&self.pulse.scaling) > 1
    }

    /// Whether it is known to be a target that works inside `Scale` and does not check the count.
    pub fn is_plain_target(&self) -> bool {
        self.lacks.operations.load(Relaxed)
    }

    pub async fn query(&self, query: &str, range: Range, reach: &Reach) -> Result<Series> {
        self.send_query(query, range, reach, Duration::ZERO).await
    }

    /// For a part of a long window, of which one point in each `spacing` is enough.
    pub async fn query_spaced(&self, query: &str, range: Range, spacing: Duration) -> Result<Series> {
        self.send_query(query, range, &Reach::default(), spacing).await
    }

    async fn send_query(&self, query: &str, range: Range, reach: &Reach, spacing: Duration) -> Result<Series> {
        let time_range = Some(TimeRange { from: Some(wire::time_to(range.from)), to: Some(wire::time_to(range.to)) });
        let spacing_seconds = spacing.as_secs().try_into().unwrap_or(u32::MAX);
        let noted = |channel| async move {
            let request = ext::NotedQuery { query: query.into(), time_range, reach: reach.to_wire(), spacing_seconds };
            NotesServiceClient::new(channel).max_decoding_message_size(MESSAGE_LIMIT).query(request).await
        };
        let plain = |channel| async move {
            let request = QueryRequest { query: query.into(), time_range };
            ApmPluginServiceClient::new(channel).max_decoding_message_size(MESSAGE_LIMIT).query(request).await
        };
        let (points, notes) = match self.optional(&self.lacks.notes, noted).await? {
            Some(reply) => (reply.points.unwrap_or_default(), reply.notes),
            None => (self.call(DEADLINE, plain).await.map_err(error)?, Vec::new()),
        };
        let mut points = wire::points_from(&points.timestamped_metric);
        points.sort_by_key(|point| point.time);
        Ok(Series { points, notes: notes.iter().take(20).map(|note| tidy(note)).collect() })
    }

    /// None if the plugin has no watch.
    pub async fn watch(&self, query: &str) -> Result<Option<impl Stream<Item = Result<()>> + Unpin + use<>>> {
        let open = |channel| async move {
            WatchServiceClient::new(channel).watch(ext::WatchRequest { query: query.into() }).await
        };
        Ok(self.optional(&self.lacks.watch, open).await?.map(|wakes| wakes.map(|wake| wake.map(drop).map_err(error))))
    }

    pub async fn run(
        &self,
        check: &Check,
        points: &[Point],
        count: u32,
        serving_history: &[(Timestamp, u32)],
    ) -> Result<Proposal> {
        let mut meta = wire::Meta::new();
        if self.description.as_ref().is_some_and(|description| description.wants_serving_history) {
            meta.insert(
                wire::SERVING_HISTORY.into(),
                serving_history.iter().map(|(time, serving)| vec![time.as_second(), i64::from(*serving)]).collect(),
            );
        }
        let window = if let Window::Last(length) = check.window { length } else { Duration::from_secs(60) };
        let request = RunRequest {
            action: Some(ScalingAction { meta: wire::meta_to(meta), ..ScalingAction::default() }),
            check: Some(ScalingPolicyCheck {
                name: check.name.clone(),
                source: check.source.clone(),
                query: check.query.clone(),
                query_window: window.try_into().ok(),
                strategy: Some(ScalingPolicyStrategy {
                    name: check.strategy.label.clone(),
                    config: check.strategy.keys.clone(),
                }),
            }),
            timestamped_metric: wire::points_to(points),
            count: count.into(),
        };
        let send = |channel| async move {
            StrategyPluginServiceClient::new(channel).max_decoding_message_size(MESSAGE_LIMIT).run(request).await
        };
        let proposal = Proposal::from_wire(self.call(DEADLINE, send).await.map_err(error)?.action)
            .map_err(|error| Error::Failed(tidy(&error.to_string())))?;
        Ok(Proposal { why: tidy(&proposal.why), ..proposal })
    }

    /// It grants no permit.
    pub async fn status(&self, policy: &Policy, list_nodes: bool) -> Result<Status> {
        let detailed = |channel| async move {
            let request = ext::OperationsRequest { config: target_keys(policy), list_nodes };
            OperationsServiceClient::new(channel).max_decoding_message_size(MESSAGE_LIMIT).operations(request).await
        };
        let plain = |channel| async move {
            TargetPluginServiceClient::new(channel).status(StatusRequest { config: target_keys(policy) }).await
        };
        let status = match self.optional(&self.lacks.operations, detailed).await? {
            Some(reply) => Status::from_wire(reply)?,
            None => Status::from_plain(self.call(DEADLINE, plain).await.map_err(error)?)?,
        };
        let warnings = status.warnings.iter().take(20).map(|warning| tidy(warning)).collect();
        Ok(Status { not_ready: status.not_ready.as_deref().map(tidy), warnings, ..status })
    }

    pub async fn scale(&self, policy: &Policy, action: Action) -> Result<()> {
        // A plain target drains inside this call, perhaps for an hour.
        let plain = self.is_plain_target().then(|| self.pulse.plain_scaling.clone());
        let (_scaling, deadline) =
            (self.pulse.scaling.clone(), if plain.is_some() { Duration::MAX } else { SCALE_DEADLINE });
        let request = ScaleRequest { action: Some(action.into_wire()), config: target_keys(policy) };
        let send = |channel| async move { TargetPluginServiceClient::new(channel).scale(request).await };
        self.call(deadline, send).await.map(drop).map_err(error)
    }

    /// Returns false if the plugin has no use for permits.
    pub async fn permit(&self, policy: &Policy, until: Timestamp, finish_only: bool) -> Result<bool> {
        let send = |channel| async move {
            OperationsServiceClient::new(channel)
                .permit(ext::PermitRequest {
                    config: target_keys(policy),
                    until: Some(wire::time_to(until)),
                    policy: policy.id.clone(),
                    finish_only,
                })
                .await
        };
        Ok(self.optional(&self.lacks.permits, send).await?.is_some())
    }
}
