//! Signed calls to the AWS services of which only a few small replies are needed. EC2's SDK crate alone would take longer
//! to build than the whole workspace.

use std::time::{Duration, SystemTime};

use aws_config::SdkConfig;
use aws_credential_types::{Credentials, provider::ProvideCredentials};
use aws_sigv4::{
    http_request::{SignableBody, SignableRequest, SigningSettings, sign},
    sign::v4,
};
use aws_types::service_config::ServiceConfigKey;
use serde_json::Value;
use tidewright_http::{Http, Method, Options, web_url};
use tidewright_pool::CloudError;
use tidewright_sdk::{Error, Result, causes};
use tokio::sync::Mutex;

use crate::errors;

const PATIENCE: Duration = Duration::from_secs(15);
/// Credentials are fetched again so long before they expire.
const MARGIN: Duration = Duration::from_secs(300);

pub struct Service {
    /// As in IAM's actions.
    name: &'static str,
    region: String,
    url: String,
    http: Http,
    config: SdkConfig,
    credentials: Mutex<Option<Credentials>>,
}

struct Reply {
    is_success: bool,
    text: String,
}

impl Service {
    pub fn ec2(config: &SdkConfig) -> Result<Self> {
        Self::new(config, "ec2", "ec2", region_of(config))
    }

    pub fn sqs(config: &SdkConfig) -> Result<Self> {
        Self::new(config, "sqs", "sqs", region_of(config))
    }

    /// The price list is served from few regions, and covers all of their partition.
    pub fn pricing(config: &SdkConfig) -> Result<Self> {
        let region = if region_of(config).starts_with("cn-") { "cn-northwest-1" } else { "us-east-1" };
        Self::new(config, "pricing", "api.pricing", region)
    }

    fn new(config: &SdkConfig, name: &'static str, host: &str, region: &str) -> Result<Self> {
        let key =
            ServiceConfigKey::builder().service_id(name).env("AWS_ENDPOINT_URL").profile("endpoint_url").build()?;
        let own = config.service_config().and_then(|services| services.load_config(key));
        let domain = if region.starts_with("cn-") { "amazonaws.com.cn" } else { "amazonaws.com" };
        let url = own.or(config.endpoint_url().map(Into::into)).unwrap_or(format!("https://{host}.{region}.{domain}"));
        let url = web_url(&url).ok_or_else(|| Error::failed(format!("the endpoint for {name} is not an HTTP URL")))?;
        Ok(Self {
            name,
            region: region.into(),
            url: url.to_string(),
            http: Http::new(url, Options::default())?,
            config: config.clone(),
            credentials: Mutex::default(),
        })
    }

    /// A call in EC2's protocol. Returns its XML.
    pub async fn query(&self, action: &str, parameters: &[(String, String)]) -> Result<String, CloudError> {
        let body = form_urlencoded::Serializer::new(String::new())
            .extend_pairs([("Action", action), ("Version", "2016-11-15")])
            .extend_pairs(parameters)
            .finish();
        let reply = self.post(action, &[("content-type", "application/x-www-form-urlencoded")], body).await?;
        if reply.is_success {
            return Ok(reply.text);
        }
        let document = roxmltree::Document::parse(&reply.text).ok();
        let field = |name| document.as_ref()?.descendants().find(|node| node.has_tag_name(name))?.text();
        Err(errors::by_code(
            self.name,
            action,
            field("Code").unwrap_or("an error"),
            field("Message").unwrap_or_default(),
        ))
    }

    /// A call in the JSON protocol of this version.
    pub async fn json(&self, version: &str, api: &str, action: &str, request: &Value) -> Result<Value, CloudError> {
        let content_type = format!("application/x-amz-json-{version}");
        let headers = [("content-type", content_type.as_str()), ("x-amz-target", &format!("{api}.{action}"))];
        let reply = self.post(action, &headers, request.to_string()).await?;
        match serde_json::from_str::<Value>(&reply.text) {
            _ if reply.is_success && reply.text.is_empty() => Ok(Value::Null),
            Ok(answer) if reply.is_success => Ok(answer),
            answer => {
                let answer = answer.unwrap_or_default();
                let code = answer["__type"].as_str().and_then(|code| code.rsplit('#').next());
                let message = answer["message"].as_str().or(answer["Message"].as_str());
                Err(errors::by_code(
                    self.name,
                    action,
                    code.unwrap_or("an unreadable answer"),
                    message.unwrap_or_default(),
                ))
            }
        }
    }

    async fn post(&self, action: &str, headers: &[(&str, &str)], body: String) -> Result<Reply, CloudError> {
        let call = async {
            let identity = self.credentials().await?.into();
            let signer = v4::SigningParams::builder().identity(&identity).region(&self.region).name(self.name);
            let signer = signer.time(SystemTime::now()).settings(SigningSettings::default()).build()?.into();
            let signable =
                SignableRequest::new("POST", &self.url, headers.iter().copied(), SignableBody::Bytes(body.as_bytes()))?;
            let (signature, _) = sign(signable, &signer)?.into_parts();
            let mut request = self.http.request(Method::POST, &[]).timeout(PATIENCE);
            for (name, value) in headers.iter().copied().chain(signature.headers()) {
                request = request.header(name, value);
            }
            let reply = self.http.send(request.body(body)).await.map_err(Error::failed)?;
            let is_success = reply.status().is_success();
            Ok(Reply {
                is_success,
                text: reply.text().await.map_err(tidewright_http::describe).map_err(Error::failed)?,
            })
        };
        call.await.map_err(|error: Error| CloudError::Unsure(format!("AWS {action}: {error}")))
    }

    async fn credentials(&self) -> Result<Credentials> {
        let mut known = self.credentials.lock().await;
        let lasts = |known: &&Credentials| known.expiry().is_none_or(|expiry| SystemTime::now() + MARGIN < expiry);
        if let Some(credentials) = known.as_ref().filter(lasts) {
            return Ok(credentials.clone());
        }
        let provider = self.config.credentials_provider().ok_or_else(|| Error::failed("there are no credentials"))?;
        let fetched = tokio::time::timeout(PATIENCE, provider.provide_credentials()).await?;
        Ok(known.insert(fetched.map_err(|error| Error::failed(causes(&error)))?).clone())
    }
}

pub fn region_of(config: &SdkConfig) -> &str {
    config.region().map_or("us-east-1", |region| region.as_ref())
}
