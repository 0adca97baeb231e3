//! The `nomad_*` keys, as an HTTP client: address, credentials and TLS.

use tidewright_http::{Credentials, Http, Identity, Options, Tls, Url, web_url};
use tidewright_sdk::{Config, Error, Key, KeyType, Result};

/// The keys that every plugin inherits from the agent's `nomad` block.
pub fn keys() -> impl Iterator<Item = Key> {
    let texts = [
        "address",
        "region",
        "namespace",
        "token",
        "http-auth",
        "ca-cert",
        "ca-path",
        "client-cert",
        "client-key",
        "tls-server-name",
    ];
    let typed = [("skip-verify", KeyType::Bool), ("block-query-wait-time", KeyType::Duration)];
    texts
        .map(|name| (name, KeyType::Text))
        .into_iter()
        .chain(typed)
        .map(|(name, kind)| Key::plugin(&format!("nomad_{name}"), kind))
}

pub fn connect(config: &Config) -> Result<Http> {
    let from_env = std::env::var("NOMAD_ADDR").ok().filter(|address| !address.is_empty());
    let address = config.text("nomad_address").or(from_env.as_deref()).unwrap_or("http://127.0.0.1:4646");
    let unix_socket = address.strip_prefix("unix://").map(Into::into);
    let mut base = match unix_socket {
        Some(_) => Url::parse("http://127.0.0.1")?,
        None => web_url(address)
            .ok_or_else(|| Error::failed("the Nomad address must start with http://, https:// or unix://"))?,
    };
    base.set_path("/v1");
    let tls = if base.scheme() == "https" { tls(config)? } else { Tls::default() };
    Http::new(base, Options { is_direct: false, tls, credentials: credentials(config)?, unix_socket, gzip: true })
}

fn credentials(config: &Config) -> Result<Credentials> {
    let basic = config.text("nomad_http-auth").map_or_else(Credentials::default, |pair| {
        let (user, password) = pair.split_once(':').unwrap_or((pair, ""));
        Credentials::basic(user, password)
    });
    let Some(token) = config.text("nomad_token") else { return Ok(basic) };
    basic
        .with_header("x-nomad-token", token)
        .ok_or_else(|| Error::failed("the Nomad token holds a character that no token has"))
}

fn tls(config: &Config) -> Result<Tls> {
    let identity = match (config.text("nomad_client-cert"), config.text("nomad_client-key")) {
        (Some(certificate), Some(key)) => Some(Identity { certificate: certificate.into(), key: key.into() }),
        (None, None) => None,
        _ => return Err(Error::failed("set both of Nomad's client_cert and client_key, or neither")),
    };
    Ok(Tls {
        roots: config.text("nomad_ca-cert").or(config.text("nomad_ca-path")).map(Into::into),
        identity,
        server_name: config.text("nomad_tls-server-name").map(Into::into),
        skip_verify: config.flag("nomad_skip-verify")?.unwrap_or(false),
    })
}
