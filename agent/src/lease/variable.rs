//! The Nomad variable that holds the lease, and the two calls that reach it.

use std::{collections::BTreeMap, time::Duration};

use serde::Deserialize;
use serde_json::json;
use tidewright_nomad::{Client, Error};
use tidewright_sdk::duration;

pub const MARKER: &str = "tidewright_lease";

pub type Items = BTreeMap<String, String>;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Variable {
    pub modify_index: u64,
    pub items: Option<Items>,
    pub lock: Option<serde_json::Value>,
}

/// How an agent is known to the others.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Contact {
    /// For people: the host and the API's address.
    pub name: String,
    /// Of its API. An earlier release gives none.
    pub url: Option<String>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Tenure {
    Free,
    Held {
        leader: Contact,
        ttl: Duration,
    },
    /// Never to be written, for this reason.
    Foreign(&'static str),
}

impl Variable {
    pub fn item(&self, key: &str) -> Option<&str> {
        self.items.as_ref()?.get(key).map(String::as_str).filter(|value| !value.is_empty())
    }

    pub fn tenure(&self, own_ttl: Duration) -> Tenure {
        match (self.item(MARKER), self.item("holder")) {
            _ if self.lock.is_some() => {
                Tenure::Foreign("it holds a Nomad lock, perhaps nomad-autoscaler's; stop that program")
            }
            (None, _) if self.items.as_ref().is_some_and(|items| !items.is_empty()) => {
                Tenure::Foreign("it holds something else; choose another lock_path")
            }
            (_, None) => Tenure::Free,
            (_, Some(holder)) => Tenure::Held {
                leader: Contact {
                    name: self.item("name").unwrap_or(holder).into(),
                    url: self.item("url").map(Into::into),
                },
                ttl: self.item("ttl").and_then(|ttl| duration::parse(ttl).ok()).unwrap_or(own_ttl),
            },
        }
    }
}

pub trait Store {
    /// Waits up to `wait` for a change after the index `after`. A missing variable is an empty one at index 0.
    async fn read(&self, after: u64, wait: Duration) -> Result<Variable, Error>;

    /// Returns the new index. Unless the variable is at `index`, it is refused with the status 409.
    async fn write(&self, index: u64, items: Items) -> Result<u64, Error>;
}

pub struct NomadStore<F> {
    /// Gives the client of the latest reload.
    pub client: F,
    pub namespace: String,
    pub path: String,
}

impl<F> NomadStore<F> {
    fn route(&self) -> Vec<&str> {
        std::iter::once("var").chain(self.path.split('/').filter(|part| !part.is_empty())).collect()
    }
}

impl<F: Fn() -> Client> Store for NomadStore<F> {
    async fn read(&self, after: u64, wait: Duration) -> Result<Variable, Error> {
        match (self.client)().wait(&self.route(), &[("namespace", &self.namespace)], after, wait).await {
            Err(error) if error.is_not_found() => Ok(Variable::default()),
            other => other.map(|read| read.value),
        }
    }

    async fn write(&self, index: u64, items: Items) -> Result<u64, Error> {
        let body = json!({ "Namespace": self.namespace, "Path": self.path, "Items": items });
        let query = [("namespace", self.namespace.as_str()), ("cas", &index.to_string())];
        Ok((self.client)().put::<Variable>(&self.route(), &query, &body).await?.modify_index)
    }
}

#[test]
fn only_our_own_kind_of_variable_is_ever_taken() {
    let tenure = |json: &str| serde_json::from_str::<Variable>(json).unwrap().tenure(Duration::from_secs(60));
    assert_eq!(tenure(r#"{"ModifyIndex":5,"Items":null,"Lock":null}"#), Tenure::Free);
    assert_eq!(tenure(r#"{"ModifyIndex":5,"Items":{"tidewright_lease":"1","holder":""}}"#), Tenure::Free);
    assert_eq!(
        tenure(r#"{"ModifyIndex":5,"Items":{"tidewright_lease":"1","holder":"h","name":"n","ttl":"2m"}}"#),
        Tenure::Held { leader: Contact { name: "n".into(), url: None }, ttl: Duration::from_secs(120) }
    );
    assert!(matches!(tenure(r#"{"ModifyIndex":5,"Items":{},"Lock":{"TTL":"1m0s"}}"#), Tenure::Foreign(_)));
    assert!(matches!(tenure(r#"{"ModifyIndex":5,"Items":{"password":"p"}}"#), Tenure::Foreign(_)));
}
