//! Which allocations a token can see. Nomad does not refuse a list; it silently leaves out the rest.

use serde::{Deserialize, de::IgnoredAny};

use crate::{Client, Error};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Sight {
    /// `read-job` on `namespace "*"`, and no known namespace is excepted.
    Everything,
    /// Every namespace that the token knows of. There may be others.
    KnownNamespaces,
    /// It cannot read this namespace.
    Blind(String),
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Namespace {
    name: String,
}

impl Client {
    pub async fn sight(&self) -> Result<Sight, Error> {
        let mut known: Vec<Namespace> = match self.get::<Option<_>>(&["namespaces"], &[]).await {
            Err(Error::Denied { .. }) => Vec::new(),
            other => other?.unwrap_or_default(),
        };
        if known.is_empty() {
            known.push(Namespace { name: "default".into() });
        }
        for Namespace { name } in known {
            if !self.can_read(&name).await? {
                return Ok(Sight::Blind(name));
            }
        }
        // Only a wildcard grants a namespace that nobody has heard of.
        Ok(if self.can_read("0-no-such-namespace-0").await? { Sight::Everything } else { Sight::KnownNamespaces })
    }

    async fn can_read(&self, namespace: &str) -> Result<bool, Error> {
        // Unlike the lists, a single job is refused when it may not be read, whether or not it exists.
        match self.find::<IgnoredAny>(&["job", "0-no-such-job-0"], &[("namespace", namespace)]).await {
            Err(Error::Denied { .. }) => Ok(false),
            other => other.map(|_| true),
        }
    }
}
