//! The leader's lease: a Nomad variable that is only ever written by check-and-set.
//!
//! No clocks are compared. The holder counts its time from before each write, and a standby from after it saw that
//! write, so the holder's lease always ends first.

use std::{collections::BTreeMap, time::Duration};

use serde::Deserialize;
use serde_json::json;
use tidewright_nomad::{Client, Error};
use tidewright_sdk::duration;
use tokio::time::{Instant, sleep};

use crate::{config::Config, control::saved::Saved};

/// Nomad takes 64 KiB in a variable.
const STATE_LIMIT: usize = 48 << 10;
const MARKER: &str = "tidewright_lease";

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Variable {
    modify_index: u64,
    items: Option<BTreeMap<String, String>>,
    lock: Option<serde_json::Value>,
}

#[derive(Debug, PartialEq, Eq)]
enum Standing {
    Free,
    /// The holder's name, and the length of its lease.
    Held(String, Duration),
    /// Never to be written, for this reason.
    Foreign(&'static str),
}

impl Variable {
    fn item(&self, key: &str) -> Option<&str> {
        self.items.as_ref()?.get(key).map(String::as_str).filter(|value| !value.is_empty())
    }

    fn standing(&self, own_ttl: Duration) -> Standing {
        match (self.item(MARKER), self.item("holder")) {
            _ if self.lock.is_some() => {
                Standing::Foreign("it holds a Nomad lock, perhaps nomad-autoscaler's; stop that program")
            }
            (None, _) if self.items.as_ref().is_some_and(|items| !items.is_empty()) => {
                Standing::Foreign("it holds something else; choose another lock_path")
            }
            (_, None) => Standing::Free,
            (_, Some(holder)) => Standing::Held(
                self.item("name").unwrap_or(holder).into(),
                self.item("ttl").and_then(|ttl| duration::parse(ttl).ok()).unwrap_or(own_ttl),
            ),
        }
    }
}

pub struct Lease {
    path: String,
    namespace: String,
    ttl: Duration,
    delay: Duration,
    /// Unique to this process.
    holder: String,
    /// For people: the host and the API's address.
    name: String,
    index: u64,
}

/// A renewal that did not happen.
pub enum Lapse {
    /// It may be tried again while the lease lasts.
    Unsure(Error),
    Lost,
}

impl Lease {
    pub fn new(config: &Config, name: String) -> Self {
        let text = |key| config.text(key).unwrap_or_default().to_string();
        Self {
            path: text("high_availability.lock_path"),
            namespace: text("high_availability.lock_namespace"),
            ttl: config.span("high_availability.lock_ttl"),
            delay: config.span("high_availability.lock_delay"),
            holder: format!("{:032x}", fastrand::u128(..)),
            name,
            index: 0,
        }
    }

    pub fn renewal_period(&self) -> Duration {
        self.ttl / 4
    }

    fn route(&self) -> Vec<&str> {
        std::iter::once("var").chain(self.path.split('/').filter(|part| !part.is_empty())).collect()
    }

    /// A missing variable is an empty one at index 0.
    async fn read(&self, client: &Client, after: u64, wait: Duration) -> Result<Variable, Error> {
        match client.wait(&self.route(), &[("namespace", &self.namespace)], after, wait).await {
            Err(error) if error.is_not_found() => Ok(Variable::default()),
            other => other.map(|read| read.value),
        }
    }

    /// Returns when the lease ends. A tenth is given up, for clocks that run at different speeds.
    async fn write(&mut self, client: &Client, holding: bool, state: &str) -> Result<Instant, Error> {
        let (sent, holder) = (Instant::now(), if holding { self.holder.as_str() } else { "" });
        // Nomad ignores a write that changes nothing, so each one names the index that it follows.
        let items = json!({ MARKER: "1", "holder": holder, "name": self.name, "ttl": duration::format(self.ttl), "follows": self.index.to_string(), "state": state });
        let (body, cas) =
            (json!({ "Namespace": self.namespace, "Path": self.path, "Items": items }), self.index.to_string());
        self.index = client
            .put::<Variable>(&self.route(), &[("namespace", &self.namespace), ("cas", &cas)], &body)
            .await?
            .modify_index;
        Ok(sent + self.ttl.mul_f64(0.9))
    }

    /// Waits for the lease. Returns when it ends, and what the last leader left. `report` is told the leader, or a trouble.
    ///
    /// `own` is this agent's state from a lease that ran out. It is newer than the variable's, unless another has led since.
    pub async fn acquire(
        &mut self,
        mut own: Option<Saved>,
        client: impl Fn() -> Client,
        report: impl Fn(Result<String, String>),
    ) -> (Instant, Option<Saved>) {
        // The index last seen, when the lease may be taken unless it changes, and the state that it held.
        let (mut seen, mut free_at, mut state) = (None, Instant::now(), String::new());
        loop {
            let wait = free_at.saturating_duration_since(Instant::now()).min(Duration::from_secs(30));
            // Nomad lengthens a wait by up to a sixteenth.
            let (after, wait) = (seen.filter(|_| wait > Duration::from_millis(20)).unwrap_or(0), wait.mul_f64(0.9));
            let trouble = match self.read(&client(), after, wait).await {
                Err(error) => error.to_string(),
                Ok(variable) => {
                    let changed = seen.replace(variable.modify_index) != Some(variable.modify_index);
                    own = own.filter(|_| variable.modify_index == 0 || variable.item("holder") == Some(&self.holder));
                    let newest = own.as_ref().map(|own| own.to_json(STATE_LIMIT));
                    state = newest.or(variable.item("state").map(String::from)).unwrap_or(state);
                    match variable.standing(self.ttl) {
                        Standing::Foreign(why) => {
                            report(Err(format!("the variable {} cannot be the lease: {why}", self.path)));
                            free_at = Instant::now();
                            sleep(Duration::from_secs(2)).await;
                            continue;
                        }
                        // Our own write, whose reply was lost, or our own lease that ran out.
                        Standing::Held(..) if variable.item("holder") == Some(&self.holder) => free_at = Instant::now(),
                        Standing::Held(leader, ttl) if changed => {
                            free_at = Instant::now() + ttl + self.delay;
                            report(Ok(leader));
                        }
                        // Only a release ends the wait. The holder of a deleted variable may not know yet.
                        Standing::Free if variable.modify_index > 0 => free_at = Instant::now(),
                        Standing::Held(..) | Standing::Free => {}
                    }
                    if Instant::now() < free_at {
                        sleep(Duration::from_millis(if variable.modify_index == 0 { 500 } else { 10 })).await;
                        continue;
                    }
                    self.index = variable.modify_index;
                    match self.write(&client(), true, &state).await {
                        Ok(until) => return (until, read_state(&state)),
                        Err(Error::Refused { status: 409, .. }) if changed => continue,
                        Err(Error::Refused { status: 409, .. }) => format!(
                            "the variable {} refuses writes, so it may hold nomad-autoscaler's lock; stop that program",
                            self.path
                        ),
                        Err(error) => error.to_string(),
                    }
                }
            };
            report(Err(trouble));
            sleep(Duration::from_millis(500)).await;
        }
    }

    /// Writes the state and renews the lease, or with `holding` false, releases it.
    pub async fn renew(&mut self, client: &Client, holding: bool, state: &Saved) -> Result<Instant, Lapse> {
        let state = state.to_json(STATE_LIMIT);
        match self.write(client, holding, &state).await {
            Err(Error::Refused { status: 409, .. }) => {}
            other => return other.map_err(Lapse::Unsure),
        }
        // An earlier write may have landed without a reply.
        let variable = self.read(client, 0, Duration::ZERO).await.map_err(Lapse::Unsure)?;
        if variable.lock.is_some() || variable.item("holder") != Some(&self.holder) {
            return Err(Lapse::Lost);
        }
        self.index = variable.modify_index;
        self.write(client, holding, &state).await.map_err(Lapse::Unsure)
    }
}

fn read_state(text: &str) -> Option<Saved> {
    let read = Some(text).filter(|text| !text.is_empty()).map(Saved::from_json)?;
    read.inspect_err(|why| tracing::error!("the last leader's pauses and cooldowns cannot be read: {why}")).ok()
}

#[test]
fn only_our_own_kind_of_variable_is_ever_taken() {
    let standing = |json: &str| serde_json::from_str::<Variable>(json).unwrap().standing(Duration::from_secs(60));
    assert_eq!(standing(r#"{"ModifyIndex":5,"Items":null,"Lock":null}"#), Standing::Free);
    assert_eq!(standing(r#"{"ModifyIndex":5,"Items":{"tidewright_lease":"1","holder":""}}"#), Standing::Free);
    assert_eq!(
        standing(r#"{"ModifyIndex":5,"Items":{"tidewright_lease":"1","holder":"h","name":"n","ttl":"2m"}}"#),
        Standing::Held("n".into(), Duration::from_secs(120))
    );
    assert!(matches!(standing(r#"{"ModifyIndex":5,"Items":{},"Lock":{"TTL":"1m0s"}}"#), Standing::Foreign(_)));
    assert!(matches!(standing(r#"{"ModifyIndex":5,"Items":{"password":"p"}}"#), Standing::Foreign(_)));
}
