//! Posts actions, retirements, failures and recoveries to a URL. A slow receiver loses messages, and never delays scaling.

use std::time::Duration;

use serde_json::{Value, json};
use tidewright_decision::{Decision, Outcome, PolicyKind, Reason};
use tidewright_http::{Credentials, Http, Method, Options, Url};
use tidewright_sdk::{Error, Result, target::Cause};
use tokio::sync::{mpsc, watch};

use crate::{config, policy::Spec};

const QUEUE: usize = 1000;

/// It holds the way to the task that delivers, if there is a URL.
#[derive(Default)]
pub struct Webhook(watch::Sender<Option<mpsc::Sender<Value>>>);

impl Webhook {
    /// Messages that are already queued still go to the old URL.
    pub fn configure(&self, settings: Option<&config::Webhook>) {
        self.0.send_replace(settings.cloned().map(|settings| {
            let (sender, queue) = mpsc::channel(QUEUE);
            tokio::spawn(deliver(settings.url, settings.auth_token, queue));
            sender
        }));
    }

    pub fn tell(&self, spec: &Spec, previous: Option<&Decision>, decision: &Decision) {
        let Some(sender) = &*self.0.borrow() else { return };
        let policy = &spec.policy;
        let send = |event: &str, text: String, cause: Option<&str>, instances: &[String]| {
            let mut message = json!({
                "event": event,
                "policy": policy.name,
                "id": policy.id,
                "target": spec.target,
                // Chat services show `text`, and read these three characters as markup.
                "text": text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;"),
                "decision": decision,
            });
            if let Some(cause) = cause {
                message["cause"] = cause.into();
            }
            if !instances.is_empty() {
                message["instances"] = instances.into();
            }
            if sender.try_send(message).is_err() {
                tracing::warn!("the webhook is {QUEUE} messages behind, so one about {} is dropped", policy.name);
            }
        };
        let surplus = Cause::Surplus.to_string();
        if let Some(event) = event(previous, decision) {
            let retires = decision.outcome == Outcome::ScaleIn && policy.kind == PolicyKind::Cluster;
            send(event, decision.summary(&policy.name), retires.then_some(&surplus), &[]);
        }
        // The action has told of the surplus.
        for reason in decision.reasons.iter() {
            if let Reason::Retiring { cause, instances } = reason
                && *cause != surplus
            {
                send("retirement", format!("{}: {reason}", policy.name), Some(cause), instances);
            }
        }
    }
}

fn event(previous: Option<&Decision>, decision: &Decision) -> Option<&'static str> {
    match (previous.is_some_and(|previous| previous.outcome == Outcome::Error), decision.outcome) {
        (_, Outcome::ScaleOut | Outcome::ScaleIn) if !decision.dry_run => Some("action"),
        (false, Outcome::Error) => Some("failure"),
        (true, outcome) if outcome != Outcome::Error => Some("recovery"),
        _ => None,
    }
}

fn connect(url: &str, token: Option<&str>) -> Result<Http> {
    let credentials = token.map(Credentials::bearer).transpose()?.unwrap_or_default();
    Http::new(Url::parse(url)?, Options { credentials, ..Options::default() })
}

async fn post(http: &Http, message: &Value) -> Result<()> {
    let request = http.request(Method::POST, &[]).json(message).timeout(Duration::from_secs(10));
    let status = http.send(request).await.map_err(Error::Failed)?.status();
    if status.is_success() { Ok(()) } else { Err(Error::failed(format!("it answered {status}"))) }
}

async fn deliver(url: String, token: Option<String>, mut queue: mpsc::Receiver<Value>) {
    let http = match connect(&url, token.as_deref()) {
        Ok(http) => http,
        Err(error) => return tracing::error!("the webhook cannot be used: {error}"),
    };
    while let Some(message) = queue.recv().await {
        for (attempt, wait) in [(1, 1), (2, 5), (3, 0)] {
            let Err(error) = post(&http, &message).await else { break };
            tracing::warn!("the webhook failed (try {attempt} of 3): {error}");
            tokio::time::sleep(Duration::from_secs(wait)).await;
        }
    }
}
