//! How a request gets in: TLS, a password, headers, a token's file, or AWS's signature.

use tidewright_aws::Signer;
use tidewright_http::{Credentials, Identity, RequestBuilder, Tls, describe, token_in};
use tidewright_sdk::{Config, Error, Key, KeyType, Result};

const TEXTS: [&str; 7] =
    ["basic_auth_user", "basic_auth_password", "header_*", "bearer_token_file", "ca_cert", "client_cert", "client_key"];

pub fn keys() -> impl Iterator<Item = Key> {
    let flags = ["skip_verify", "aws_sigv4"].map(|name| Key::plugin(name, KeyType::Bool).default("false"));
    TEXTS.map(|name| Key::plugin(name, KeyType::Text)).into_iter().chain(flags).chain(tidewright_aws::keys())
}

pub fn tls(config: &Config) -> Result<Tls> {
    let identity = match (config.text("client_cert"), config.text("client_key")) {
        (Some(certificate), Some(key)) => Some(Identity { certificate: certificate.into(), key: key.into() }),
        (None, None) => None,
        _ => return Err(Error::failed("set both `client_cert` and `client_key`, or neither")),
    };
    let skip_verify = config.flag("skip_verify")?.unwrap_or(false);
    Ok(Tls { roots: config.text("ca_cert").map(Into::into), identity, skip_verify, ..Tls::default() })
}

/// A `header_Authorization` wins over the basic ones.
pub fn credentials(config: &Config) -> Result<Credentials> {
    let mut credentials = match (config.text("basic_auth_user"), config.text("basic_auth_password")) {
        (None, None) => Credentials::default(),
        (user, password) => Credentials::basic(user.unwrap_or_default(), password.unwrap_or_default()),
    };
    for (name, value) in config.0.iter().filter_map(|(key, value)| Some((key.strip_prefix("header_")?, value))) {
        credentials = credentials.with_header(name, value).ok_or_else(|| {
            Error::failed(format!(
                "`header_{name}` is not a valid HTTP header; remove spaces from its name and line breaks from its value"
            ))
        })?;
    }
    Ok(credentials)
}

/// What is worked out for each request. It wins over [`credentials`].
pub enum Proof {
    None,
    TokenFile(String),
    Signature(Box<Signer>),
}

pub struct Proven {
    pub request: RequestBuilder,
    /// To be taken out of what the server says.
    pub secret: Option<String>,
}

impl Proof {
    pub async fn new(config: &Config) -> Result<Self> {
        match (config.text("bearer_token_file"), config.flag("aws_sigv4")?.unwrap_or(false)) {
            (Some(_), true) => Err(Error::failed("set `bearer_token_file` or `aws_sigv4`, and not both")),
            (Some(file), false) => Ok(Self::TokenFile(file.into())),
            (None, true) => {
                // Boxed, so that the plugin has no room for AWS's config unless it is used.
                let aws = Box::pin(tidewright_aws::load(config)).await?;
                Ok(Self::Signature(Box::new(Signer::new(&aws, "aps", tidewright_aws::region_of(&aws)))))
            }
            (None, false) => Ok(Self::None),
        }
    }

    pub async fn add_to(&self, request: RequestBuilder) -> Result<Proven> {
        match self {
            Self::None => Ok(Proven { request, secret: None }),
            Self::TokenFile(file) => {
                token_in(file).map(|token| Proven { request: request.bearer_auth(&token), secret: Some(token) })
            }
            Self::Signature(signer) => Box::pin(signed(request, signer)).await,
        }
    }
}

async fn signed(request: RequestBuilder, signer: &Signer) -> Result<Proven> {
    let (client, built) = request.build_split();
    let built = built.map_err(describe).map_err(Error::Failed)?;
    let body = built.body().and_then(|body| body.as_bytes()).unwrap_or_default();
    let headers = signer.sign(built.method().as_str(), built.url().as_str(), &[], body).await?;
    let secret = headers.iter().find(|(name, _)| name == "x-amz-security-token").map(|(_, token)| token.clone());
    let unsigned = RequestBuilder::from_parts(client, built);
    Ok(Proven {
        request: headers.into_iter().fold(unsigned, |request, (name, value)| request.header(name, value)),
        secret,
    })
}
