//! The `nomad_*` keys, as an HTTP client: address, credentials and TLS.

use std::path::{Path, PathBuf};

use reqwest::{
    Certificate, ClientBuilder, Identity, Url,
    dns::{Addrs, Name, Resolve, Resolving},
    header::{HeaderMap, HeaderValue},
};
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

pub struct Connection {
    pub http: reqwest::Client,
    pub base: Url,
    pub region: Option<String>,
    pub basic_auth: Option<(String, String)>,
}

pub fn connect(config: &Config) -> Result<Connection> {
    let from_env = std::env::var("NOMAD_ADDR").ok().filter(|address| !address.is_empty());
    let address = config.text("nomad_address").or(from_env.as_deref()).unwrap_or("http://127.0.0.1:4646");
    let mut builder = reqwest::Client::builder().default_headers(token_header(config)?);
    let mut base = if let Some(socket) = address.strip_prefix("unix://") {
        builder = builder.unix_socket(PathBuf::from(socket));
        Url::parse("http://127.0.0.1")?
    } else {
        let url = Url::parse(address).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        url.ok_or_else(|| Error::failed("the Nomad address must start with http://, https:// or unix://"))?
    };
    if matches!(base.host_str(), Some("localhost" | "127.0.0.1" | "[::1]")) {
        builder = builder.no_proxy();
    }
    // Plain HTTP must work in an image that has no system roots.
    builder = if base.scheme() == "https" { with_tls(builder, config, &mut base)? } else { builder.tls_certs_only([]) };
    // Credentials in the address win; the HTTP library sends those itself.
    let pair = config.text("nomad_http-auth").filter(|_| base.username().is_empty());
    let basic_auth = pair
        .map(|pair| pair.split_once(':').unwrap_or((pair, "")))
        .map(|(user, password)| (user.into(), password.into()));
    Ok(Connection { http: builder.build()?, base, region: config.text("nomad_region").map(Into::into), basic_auth })
}

fn token_header(config: &Config) -> Result<HeaderMap> {
    let mut headers = HeaderMap::new();
    if let Some(token) = config.text("nomad_token") {
        let mut value = HeaderValue::try_from(token.trim())
            .map_err(|_| Error::failed("the Nomad token holds a character that no token has"))?;
        value.set_sensitive(true);
        headers.insert("x-nomad-token", value);
    }
    Ok(headers)
}

fn with_tls(mut builder: ClientBuilder, config: &Config, base: &mut Url) -> Result<ClientBuilder> {
    builder = builder.tls_danger_accept_invalid_certs(config.flag("nomad_skip-verify")?.unwrap_or(false));
    let root_files: Option<Vec<PathBuf>> = match (config.text("nomad_ca-cert"), config.text("nomad_ca-path")) {
        (Some(file), _) => Some(vec![file.into()]),
        (None, Some(folder)) => {
            let entries =
                std::fs::read_dir(folder).map_err(|error| Error::failed(format!("cannot read {folder}: {error}")))?;
            Some(entries.flatten().map(|entry| entry.path()).filter(|path| path.is_file()).collect())
        }
        (None, None) => None,
    };
    if let Some(files) = root_files {
        let mut roots = Vec::new();
        for file in files {
            roots.extend(Certificate::from_pem_bundle(&read(&file)?)?);
        }
        if roots.is_empty() {
            return Err(Error::failed("Nomad's ca_cert or ca_path holds no PEM certificate"));
        }
        builder = builder.tls_certs_only(roots);
    }
    match (config.text("nomad_client-cert"), config.text("nomad_client-key")) {
        (Some(cert), Some(key)) => {
            let pem = [read(cert.as_ref())?, read(key.as_ref())?].join(&b'\n');
            let identity = Identity::from_pem(&pem)
                .map_err(|_| Error::failed(format!("{cert} and {key} are not a PEM certificate and its key")))?;
            builder = builder.identity(identity);
        }
        (None, None) => {}
        _ => return Err(Error::failed("set both of Nomad's client_cert and client_key, or neither")),
    }
    if let Some(name) = config.text("nomad_tls-server-name") {
        let real = format!("{}:0", base.host_str().unwrap_or_default());
        base.set_host(Some(name))?;
        builder = builder.dns_resolver(Always(real)).no_proxy();
    }
    Ok(builder)
}

fn read(path: &Path) -> Result<Vec<u8>> {
    std::fs::read(path).map_err(|error| Error::failed(format!("cannot read {}: {error}", path.display())))
}

/// Resolves any name to one host, so that the URL can carry the name that the certificate is checked against.
struct Always(String);

impl Resolve for Always {
    fn resolve(&self, _: Name) -> Resolving {
        let host = self.0.clone();
        Box::pin(async move { Ok(Box::new(tokio::net::lookup_host(host).await?) as Addrs) })
    }
}
