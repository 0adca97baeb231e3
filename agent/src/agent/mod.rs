//! The running agent: its parts, its start and stop, and its reload.

mod leading;
mod sources;
pub mod status;

use std::{
    path::PathBuf,
    sync::{Arc, Mutex},
};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tidewright_nomad::Client;
use tidewright_sdk::{Error, Result, log};
use tokio::{
    net::TcpListener,
    signal::unix::{SignalKind, signal},
    sync::{Notify, watch},
    time::Instant,
};
use tokio_util::sync::CancellationToken;

use crate::{
    config::{Config, Inputs},
    control::{Control, Services},
    history::History,
    host::Host,
    http,
    policy::{catalog::Catalog, jobs::Jobs},
    shared::{Locked, task},
    syntax::Problem,
    telemetry::Telemetry,
};

#[derive(Clone)]
pub enum Role {
    Starting,
    Leader(Arc<Control>),
    /// The leader's name, or why it is not known.
    Standby(Result<String, String>),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Reload {
    pub at: Timestamp,
    /// False if nothing was changed.
    pub applied: bool,
    pub problems: Vec<String>,
}

pub struct Agent {
    inputs: Inputs,
    /// The config at the start, for the settings that a reload cannot change.
    pub first: Arc<Config>,
    current: Mutex<(Arc<Config>, Client)>,
    pub services: Arc<Services>,
    catalog: Mutex<Catalog>,
    jobs: Mutex<Jobs>,
    role: Mutex<Role>,
    /// Held during a reload.
    reloading: tokio::sync::Mutex<()>,
    last_reload: Mutex<Option<Reload>>,
    /// Rung when Nomad's address or credentials have changed.
    reconnect: Notify,
    /// Held while `state.json` is written.
    saving: tokio::sync::Mutex<()>,
    save_error: Mutex<Option<String>>,
    /// The lease holds the pauses and cooldowns as of this time.
    in_lease: watch::Sender<Instant>,
    pub stopping: CancellationToken,
}

fn joined(problems: impl IntoIterator<Item = impl ToString>) -> Error {
    Error::failed(problems.into_iter().map(|problem| problem.to_string()).collect::<Vec<_>>().join("\n"))
}

pub async fn run(inputs: Inputs, config: Config, warnings: Vec<Problem>) -> Result<()> {
    log::start(config.log_options());
    warnings.iter().for_each(Problem::log);
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let (mut hangup, mut dump) = (signal(SignalKind::hangup())?, signal(SignalKind::user_defined1())?);
    let agent = Arc::new(Agent::new(inputs, config)?);

    let (host, port) =
        (agent.first.text("http.bind_address").unwrap_or_default(), agent.first.number("http.bind_port") as u16);
    let unbound = |error| {
        Error::failed(format!("cannot listen on {host}:{port}: {error}; set -http-bind-address and -http-bind-port"))
    };
    let listener = TcpListener::bind((host.trim_matches(['[', ']']), port)).await.map_err(unbound)?;
    let address = listener.local_addr()?;

    let work = async {
        agent.services.host.configure(agent.first.launches()).await.map_err(joined)?;
        agent.read_files();
        let _tasks = [
            task(http::serve(listener, agent.clone())),
            task(agent.clone().follow_files()),
            task(agent.clone().follow_jobs()),
        ];
        tracing::info!("Tidewright {} is running; its page is at http://{address}/", env!("CARGO_PKG_VERSION"));
        let signals = async {
            loop {
                tokio::select! {
                    _ = hangup.recv() => drop(agent.reload().await),
                    _ = dump.recv() => agent.services.telemetry.prometheus(&agent.gauges()).lines().for_each(|line| tracing::info!("{line}")),
                }
            }
        };
        let background = async {
            tokio::join!(
                signals,
                agent.services.history.keep_writing(),
                agent.services.telemetry.keep_pushing(|| agent.gauges())
            )
        };
        tokio::select! {
            () = agent.lead(address) => Ok(()),
            _ = background => Ok(()),
        }
    };
    let stop = async {
        tokio::select! { _ = terminate.recv() => {} _ = interrupt.recv() => {} }
        tracing::info!("stopping");
        agent.stopping.cancel();
        // A leader winds down by itself. A start that hangs on a plugin is cut off.
        if !matches!(agent.role(), Role::Starting) {
            std::future::pending::<()>().await;
        }
    };
    let ended = tokio::select! { ended = work => ended, () = stop => Ok(()) };
    agent.services.host.stop().await;
    agent.services.history.flush(true).await;
    ended
}

impl Agent {
    fn new(inputs: Inputs, config: Config) -> Result<Self> {
        let first = Arc::new(config);
        let data_dir = first.text("data_dir").map(PathBuf::from);
        let services = Arc::new(Services {
            host: Host::default(),
            history: History::new(data_dir, first.span("history.retention"), first.number("history.max_entries")),
            telemetry: Telemetry::new(&first),
            webhook: <_>::default(),
            unsaved: Notify::new(),
        });
        services.webhook.configure(&first);
        Ok(Self {
            inputs,
            current: Mutex::new((first.clone(), Self::connect(&first)?)),
            first,
            services,
            catalog: <_>::default(),
            jobs: <_>::default(),
            role: Mutex::new(Role::Starting),
            reloading: <_>::default(),
            last_reload: <_>::default(),
            reconnect: Notify::new(),
            saving: <_>::default(),
            save_error: <_>::default(),
            in_lease: watch::Sender::new(Instant::now()),
            stopping: <_>::default(),
        })
    }

    fn connect(config: &Config) -> Result<Client> {
        if config.policy_dir().is_none() && !config.has_source("nomad") {
            return Err(Error::failed("there is no source of policies; set -policy-dir, or enable the nomad source"));
        }
        config.nomad_client()
    }

    pub fn config(&self) -> Arc<Config> {
        self.current.locked().0.clone()
    }

    fn client(&self) -> Client {
        self.current.locked().1.clone()
    }

    pub fn role(&self) -> Role {
        self.role.locked().clone()
    }

    /// Has the running policies match the catalog.
    fn apply(&self, reloaded: bool) {
        if let Role::Leader(control) = self.role() {
            control.apply(self.catalog.locked().specs(), reloaded);
        }
    }

    /// Reads the config, the plugins and the policies again. If the config or a plugin is broken, nothing changes.
    pub async fn reload(&self) -> Reload {
        let _reloading = self.reloading.lock().await;
        let outcome = self.try_reload().await;
        match &outcome {
            Ok(problems) if problems.is_empty() => tracing::info!("reloaded"),
            Ok(problems) => tracing::warn!("reloaded, with problems: {}", problems.join("; ")),
            Err(problems) => tracing::error!("the reload failed, so nothing changed: {}", problems.join("; ")),
        }
        let reload = Reload {
            at: Timestamp::now(),
            applied: outcome.is_ok(),
            problems: outcome.unwrap_or_else(|problems| problems),
        };
        self.last_reload.locked().insert(reload).clone()
    }

    async fn try_reload(&self) -> Result<Vec<String>, Vec<String>> {
        let errors = |problems: Vec<Problem>| {
            problems.iter().filter(|problem| problem.is_error()).map(ToString::to_string).collect::<Vec<_>>()
        };
        let config = Arc::new(self.inputs.load_whole().map_err(errors)?.0);
        let client = Self::connect(&config).map_err(|error| vec![error.to_string()])?;
        self.services
            .host
            .configure(config.launches())
            .await
            .map_err(|errors| errors.iter().map(ToString::to_string).collect::<Vec<_>>())?;

        let (before, _) = std::mem::replace(&mut *self.current.locked(), (config.clone(), client));
        let connection =
            |config: &Config| (config.nomad_keys(), config.namespaces().join(","), config.has_source("nomad"));
        // A blocking query keeps its place at the server after it is dropped, so it is dropped only for a reason.
        if connection(&before) != connection(&config) {
            self.reconnect.notify_one();
        }
        self.services.webhook.configure(&config);
        self.read_files();
        self.read_jobs(true);
        self.apply(true);
        let later = self
            .first
            .needing_restart(&config)
            .into_iter()
            .map(|path| format!("{path} takes effect at the next start"));
        Ok(self.catalog.locked().errors().into_iter().chain(later).collect())
    }
}
