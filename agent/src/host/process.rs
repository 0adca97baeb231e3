//! One plugin process, from spawn to exit. Dropping it kills it.

use std::{
    os::unix::fs::PermissionsExt,
    process::Stdio,
    sync::{Arc, Mutex},
    time::Duration,
};

use rustix::process::{Pid, Signal};
use tidewright_proto::{
    base::{PluginInfoRequest, PluginType, SetConfigRequest, base_plugin_service_client::BasePluginServiceClient},
    ext::{DescribeRequest, describe_service_client::DescribeServiceClient},
    go_plugin::{Empty, grpc_controller_client::GrpcControllerClient, grpc_stdio_client::GrpcStdioClient},
};
use tidewright_sdk::{Description, Error, Keys, Result, duration, wire};
use tokio::{io::BufReader, process::Command, sync::Semaphore, time::timeout};
use tokio_util::sync::CancellationToken;
use tonic::transport::{Channel, Endpoint};

use super::{
    Kind, Launch,
    calls::{self, Lacks},
    find::{self, Binary},
    handshake, output,
};
use crate::shared::Locked;

pub struct Process {
    pub binary: Binary,
    pub name: String,
    pub kind: Kind,
    /// None for a plain version 1 plugin.
    pub description: Option<Description>,
    /// Taken for each part of a long window's past, so that other queries find the APM's connections free.
    pub long_queries: Semaphore,
    pub(super) channel: Channel,
    pub(super) lacks: Lacks,
    pub(super) pulse: Arc<calls::Pulse>,
    child: Child,
}

struct Child {
    kill: CancellationToken,
    exited: CancellationToken,
    /// Its exit status, once it has one.
    status: Arc<Mutex<String>>,
    last_line: Arc<Mutex<String>>,
    pid: Option<Pid>,
    _sockets: tempfile::TempDir,
}

impl Drop for Child {
    fn drop(&mut self) {
        // The task that waits for it may never run again.
        if let Some(pid) = self.pid.filter(|_| !self.exited.is_cancelled()) {
            let _ = rustix::process::kill_process_group(pid, Signal::KILL);
        }
        self.kill.cancel();
    }
}

/// Linux kills the child when the thread that started it ends. The agent's runtime has only the main thread.
#[allow(unsafe_code)]
fn die_with_us(command: &mut Command) {
    #[cfg(target_os = "linux")]
    {
        let us = rustix::process::getpid();
        let tie = move || {
            rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?;
            if rustix::process::getppid() == Some(us) { Ok(()) } else { Err(std::io::ErrorKind::Other.into()) }
        };
        // SAFETY: the closure makes two system calls, and neither allocates nor takes a lock.
        unsafe { command.pre_exec(tie) };
    }
}

impl Child {
    fn spawn(binary: &Binary, args: &[String], label: &str) -> Result<(Self, tokio::process::ChildStdout)> {
        // A socket's whole path must fit in about 100 bytes, and a Nomad task's TMPDIR can be longer than that.
        let parent = Some(std::env::temp_dir()).filter(|dir| dir.as_os_str().len() <= 60).unwrap_or("/tmp".into());
        let sockets =
            tempfile::Builder::new().prefix("tw-").permissions(PermissionsExt::from_mode(0o700)).tempdir_in(parent)?;
        let mut command = Command::new(&binary.path);
        command.args(args).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).process_group(0);
        command.envs([
            (wire::COOKIE_NAME, wire::COOKIE),
            ("PLUGIN_PROTOCOL_VERSIONS", "1"),
            ("PLUGIN_MIN_PORT", "10000"),
            ("PLUGIN_MAX_PORT", "25000"),
        ]);
        command
            .env(wire::SOCKET_DIR, sockets.path())
            .env_remove("PLUGIN_CLIENT_CERT")
            .env_remove("PLUGIN_MULTIPLEX_GRPC")
            .env_remove("TIDEWRIGHT_TOKEN");
        die_with_us(&mut command);
        let mut child = command.spawn().map_err(|error| {
            Error::failed(format!(
                "cannot run {}: {error}; check that it is built for this system and that its interpreter exists",
                binary.path.display()
            ))
        })?;
        let (stdout, stderr) =
            child.stdout.take().zip(child.stderr.take()).ok_or_else(|| Error::failed("its output cannot be read"))?;

        let pid = child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?));
        let this = Self {
            kill: <_>::default(),
            exited: <_>::default(),
            status: <_>::default(),
            last_line: <_>::default(),
            pid,
            _sockets: sockets,
        };
        let logging = tokio::spawn(output::forward(stderr, format!("plugin.{label}"), this.last_line.clone()));
        let (kill, exited, status) = (this.kill.clone(), this.exited.clone(), this.status.clone());
        tokio::spawn(async move {
            let _ = kill.run_until_cancelled(child.wait()).await;
            // Also after its own exit, for what it may have started.
            let _ = pid.map(|pid| rustix::process::kill_process_group(pid, Signal::KILL));
            let ended = child.wait().await;
            let _ = timeout(Duration::from_millis(100), logging).await;
            *status.locked() = ended.map_or_else(|error| error.to_string(), |status| status.to_string());
            exited.cancel();
        });
        Ok((this, stdout))
    }

    fn last_words(&self) -> String {
        Some(self.last_line.locked().clone())
            .filter(|line| !line.is_empty())
            .map(|line| format!(", and last said {line:?}"))
            .unwrap_or_default()
    }
}

impl Process {
    /// Found, verified, started and configured.
    pub async fn launch(launch: &Launch) -> Result<Self> {
        let process = Self::launch_unconfigured(launch).await?;
        process
            .configure(&launch.config)
            .await
            .map_err(|error| launch.blame(format!("it refused its config: {error}")))?;
        Ok(process)
    }

    pub async fn launch_unconfigured(launch: &Launch) -> Result<Self> {
        let started = async {
            let binary = find::find(&launch.plugin_dir, &launch.driver)?;
            if let Some(sha256) = &launch.sha256 {
                binary.verify(sha256).await?;
            }
            let process = Self::start(binary, &launch.args, &launch.label, launch.start_timeout).await?;
            let (path, Self { name, kind, .. }) = (process.binary.path.display(), &process);
            if *kind != launch.kind {
                return Err(Error::failed(format!("{path} is of type {kind}; declare it in a `{kind}` block")));
            } else if *name != launch.driver {
                return Err(Error::failed(format!(
                    "{path} calls itself {name:?}; give the file that name, and write driver = {name:?}"
                )));
            }
            Ok(process)
        };
        started.await.map_err(|error| launch.blame(error))
    }

    /// Runs an executable and asks what it is.
    pub async fn start(binary: Binary, args: &[String], label: &str, patience: Duration) -> Result<Self> {
        let (child, stdout) = Child::spawn(&binary, args, label)?;
        let (mut stdout, path) = (BufReader::with_capacity(256, stdout), binary.path.display().to_string());
        let greeted = timeout(patience, async {
            let Some(line) = output::read_line(&mut stdout).await else {
                child.exited.cancelled().await;
                return Err(Error::failed(format!(
                    "it ended ({}) before its handshake{}; check that it is a plugin",
                    child.status.locked(),
                    child.last_words()
                )));
            };
            tokio::spawn(async move { output::discard(&mut stdout).await });
            greet(Endpoint::from_shared(handshake::parse(&line)?)?.connect().await?).await
        });
        let silent = || {
            Error::failed(format!(
                "no handshake within {}{}; check that it is a plugin, or raise start_timeout",
                duration::format(patience),
                child.last_words()
            ))
        };
        let (channel, name, kind, description) = greeted
            .await
            .unwrap_or_else(|_| Err(silent()))
            .map_err(|error| Error::failed(format!("{path}: {error}")))?;
        tokio::spawn(child.exited.clone().run_until_cancelled_owned(drain_stdio(channel.clone())));
        let pulse = Arc::new(calls::Pulse::new(label, child.kill.clone()));
        let long_queries = Semaphore::new(2);
        Ok(Self { binary, name, kind, description, long_queries, channel, lacks: Lacks::default(), pulse, child })
    }

    pub async fn configure(&self, keys: &Keys) -> Result<()> {
        let mut config = keys.clone();
        // A plain plugin may refuse keys that it does not know.
        config.extend(self.description.is_some().then(|| (wire::PERMITS.into(), "true".into())));
        let send =
            async move |channel| BasePluginServiceClient::new(channel).set_config(SetConfigRequest { config }).await;
        self.call(calls::DEADLINE, send).await.map(drop).map_err(calls::error)
    }

    /// How it ended, if it has.
    pub fn ending(&self) -> Option<String> {
        self.child.exited.is_cancelled().then(|| self.child.status.locked().clone())
    }

    /// Asks it to exit, and kills it after 2 s. Returns whether it went by itself.
    pub async fn stop(&self) -> bool {
        let asked = async {
            let _ = GrpcControllerClient::new(self.channel.clone()).shutdown(Empty {}).await;
            self.child.exited.cancelled().await;
        };
        let went = timeout(Duration::from_secs(2), asked).await.is_ok();
        self.kill().await;
        went
    }

    pub async fn kill(&self) {
        self.child.kill.cancel();
        self.child.exited.cancelled().await;
    }
}

async fn greet(channel: Channel) -> Result<(Channel, String, Kind, Option<Description>)> {
    let info = BasePluginServiceClient::new(channel.clone()).plugin_info(PluginInfoRequest {}).await;
    let info =
        info.map_err(|status| Error::failed(format!("PluginInfo failed: {}", calls::error(status))))?.into_inner();
    let kind = match info.r#type() {
        PluginType::Apm => Kind::Apm,
        PluginType::Strategy => Kind::Strategy,
        PluginType::Target => Kind::Target,
        PluginType::Unspecified => return Err(Error::failed("its PluginInfo gives no type")),
    };
    let description = match DescribeServiceClient::new(channel.clone()).describe(DescribeRequest {}).await {
        Ok(reply) => Some(Description::from_wire(&info.name, reply.into_inner())),
        Err(status) if status.code() == tonic::Code::Unimplemented => None,
        Err(status) => return Err(Error::failed(format!("Describe failed: {}", calls::error(status)))),
    };
    Ok((channel, info.name, kind, description))
}

/// A Go plugin that prints blocks unless this stream is read.
async fn drain_stdio(channel: Channel) {
    let Ok(stream) = GrpcStdioClient::new(channel).stream_stdio(()).await else { return };
    let (mut stream, mut chunks) = (stream.into_inner(), 0u32);
    while let Ok(Some(_)) = stream.message().await {
        chunks = chunks.wrapping_add(1);
        if chunks.is_multiple_of(16) {
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
    }
}
