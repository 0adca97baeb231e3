//! Signature Version 4, for requests that no SDK client sends.

use std::time::{Duration, SystemTime};

use aws_config::SdkConfig;
use aws_credential_types::{Credentials, provider::ProvideCredentials};
use aws_sigv4::{
    http_request::{SignableBody, SignableRequest, SigningSettings, sign},
    sign::v4,
};
use tidewright_sdk::{Error, Result};
use tokio::sync::Mutex;

const PATIENCE: Duration = Duration::from_secs(15);
/// Credentials are fetched again so long before they expire.
const MARGIN: Duration = Duration::from_secs(300);

pub struct Signer {
    service: &'static str,
    region: String,
    config: SdkConfig,
    credentials: Mutex<Option<Credentials>>,
}

impl Signer {
    pub fn new(config: &SdkConfig, service: &'static str, region: &str) -> Self {
        Self { service, region: region.into(), config: config.clone(), credentials: Mutex::default() }
    }

    /// The headers to add to this request.
    pub async fn sign(
        &self,
        method: &str,
        url: &str,
        headers: &[(&str, &str)],
        body: &[u8],
    ) -> Result<Vec<(String, String)>> {
        let identity = self.credentials().await?.into();
        let params = v4::SigningParams::builder().identity(&identity).region(&self.region).name(self.service);
        let params = params.time(SystemTime::now()).settings(SigningSettings::default()).build()?.into();
        let request = SignableRequest::new(method, url, headers.iter().copied(), SignableBody::Bytes(body))?;
        let (signature, _) = sign(request, &params)?.into_parts();
        Ok(signature.headers().map(|(name, value)| (name.into(), value.into())).collect())
    }

    async fn credentials(&self) -> Result<Credentials> {
        let mut known = self.credentials.lock().await;
        let lasts = |known: &&Credentials| known.expiry().is_none_or(|expiry| SystemTime::now() + MARGIN < expiry);
        if let Some(credentials) = known.as_ref().filter(lasts) {
            return Ok(credentials.clone());
        }
        let provider = self.config.credentials_provider().ok_or_else(|| Error::failed("there are no credentials"))?;
        Ok(known.insert(tokio::time::timeout(PATIENCE, provider.provide_credentials()).await??).clone())
    }
}
