//! A token for Azure's API: by a client secret, a workload identity, or the machine's managed identity.

use tidewright_http::{Http, Method, Url, token_in, url_in};
use tidewright_rest::{Login, Token, ask_for_a_token, identity_service};
use tidewright_sdk::{Config, Error, Result};

const AUTHORITY: &str = "https://login.microsoftonline.com";
const METADATA: &str = "http://169.254.169.254";
const ASSERTION: &str = "urn:ietf:params:oauth:client-assertion-type:jwt-bearer";
/// Each key, and the variables that stand in for it.
pub const KEYS: [(&str, &[&str]); 5] = [
    ("subscription_id", &["ARM_SUBSCRIPTION_ID", "AZURE_SUBSCRIPTION_ID"]),
    ("tenant_id", &["ARM_TENANT_ID", "AZURE_TENANT_ID"]),
    ("client_id", &["ARM_CLIENT_ID", "AZURE_CLIENT_ID"]),
    ("secret_access_key", &["ARM_CLIENT_SECRET", "AZURE_CLIENT_SECRET"]),
    ("federated_token_file", &["AZURE_FEDERATED_TOKEN_FILE"]),
];

pub struct AzureLogin {
    service: Http,
    /// The API that the token is for.
    resource: String,
    client: Option<String>,
    proof: Proof,
}

enum Proof {
    Secret(String),
    TokenFile(String),
    Machine,
}

pub fn with_the_environment(config: &Config) -> Config {
    let mut whole = config.clone();
    for (key, variables) in KEYS.into_iter().filter(|(key, _)| config.text(key).is_none()) {
        let value = variables.iter().find_map(|name| std::env::var(name).ok().filter(|value| !value.is_empty()));
        whole.0.extend(value.map(|value| (key.into(), value)));
    }
    whole
}

impl AzureLogin {
    pub fn new(config: &Config, api: &Url) -> Result<Self> {
        let proof = match (config.text("secret_access_key"), config.text("federated_token_file")) {
            (Some(secret), _) => Proof::Secret(secret.into()),
            (None, Some(file)) => Proof::TokenFile(file.into()),
            (None, None) => Proof::Machine,
        };
        let is_metadata = matches!(proof, Proof::Machine);
        let (default, path) = if is_metadata {
            (METADATA, ["metadata", "identity", "oauth2", "token"])
        } else {
            config.required("client_id")?;
            (AUTHORITY, [config.required("tenant_id")?, "oauth2", "v2.0", "token"])
        };
        let mut url = url_in("identity_endpoint", config.text("identity_endpoint").unwrap_or(default))?;
        url.path_segments_mut()
            .map_err(|()| Error::failed("`identity_endpoint` has no path"))?
            .pop_if_empty()
            .extend(path);
        let client = config.text("client_id").map(Into::into);
        Ok(Self {
            service: identity_service(url, is_metadata)?,
            resource: api.origin().ascii_serialization(),
            client,
            proof,
        })
    }

    /// The last of the `fields` is the secret.
    async fn as_an_application(&self, fields: &[(&str, &str)]) -> Result<Token> {
        let scope = format!("{}/.default", self.resource);
        let common = [
            ("grant_type", "client_credentials"),
            ("client_id", self.client.as_deref().unwrap_or_default()),
            ("scope", &scope),
        ];
        let secret = fields.last().map_or("", |(_, secret)| secret);
        ask_for_a_token(&self.service, Method::POST, secret, |request| request.form(&[&common, fields].concat())).await
    }
}

impl Login for AzureLogin {
    async fn token(&self) -> Result<Token> {
        match &self.proof {
            Proof::Secret(secret) => self.as_an_application(&[("client_secret", secret)]).await,
            Proof::TokenFile(file) => {
                self.as_an_application(&[("client_assertion_type", ASSERTION), ("client_assertion", &token_in(file)?)])
                    .await
            }
            Proof::Machine => {
                let mut query = vec![("api-version", "2018-02-01"), ("resource", &self.resource)];
                query.extend(self.client.as_deref().map(|client| ("client_id", client)));
                let asked = ask_for_a_token(&self.service, Method::GET, "", |request| {
                    request.header("Metadata", "true").query(&query)
                });
                asked.await.map_err(|error| {
                    Error::failed(format!("no secret is set, so the managed identity was asked: {error}"))
                })
            }
        }
    }
}
