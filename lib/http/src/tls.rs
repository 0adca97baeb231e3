//! TLS settings, and the files that they name.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use rustls::{
    ClientConfig, ServerConfig,
    crypto::aws_lc_rs,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use tidewright_sdk::{Error, Result};
pub use tokio_rustls::TlsAcceptor as Acceptor;

use crate::trust::{Trust, Verifier};

#[derive(Default)]
pub struct Tls {
    /// A PEM file, or a directory of them, to trust in place of the system's roots.
    pub roots: Option<PathBuf>,
    pub identity: Option<Identity>,
    /// The name to expect in the server's certificate, if it is not the URL's host.
    pub server_name: Option<String>,
    pub skip_verify: bool,
}

/// The PEM files of a certificate.
pub struct Identity {
    pub certificate: PathBuf,
    pub key: PathBuf,
}

impl Identity {
    /// For a server.
    pub fn acceptor(&self) -> Result<Acceptor> {
        let builder = ServerConfig::builder_with_provider(Arc::new(aws_lc_rs::default_provider()));
        let builder = builder.with_safe_default_protocol_versions()?.with_no_client_auth();
        let config = builder.with_single_cert(certificates_in(&self.certificate)?, self.secret()?);
        Ok(Arc::new(config.map_err(|_| self.mismatch())?).into())
    }

    fn secret(&self) -> Result<PrivateKeyDer<'static>> {
        PrivateKeyDer::from_pem_slice(&read(&self.key)?).map_err(|_| self.mismatch())
    }

    fn mismatch(&self) -> Error {
        let Self { certificate, key } = self;
        Error::failed(format!("{} and {} are not a PEM certificate and its key", certificate.display(), key.display()))
    }
}

impl Tls {
    pub(crate) fn client_config(&self) -> Result<ClientConfig> {
        let provider = Arc::new(aws_lc_rs::default_provider());
        let trust = match &self.roots {
            _ if self.skip_verify => Trust::Anyone,
            Some(path) => Trust::only(roots_at(path)?, &provider)?,
            None => Trust::system(),
        };
        let builder = ClientConfig::builder_with_provider(provider.clone())
            .with_safe_default_protocol_versions()?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(Verifier { trust, provider }));
        let Some(identity) = &self.identity else { return Ok(builder.with_no_client_auth()) };
        let config = builder.with_client_auth_cert(certificates_in(&identity.certificate)?, identity.secret()?);
        config.map_err(|_| identity.mismatch())
    }
}

fn roots_at(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let files = match std::fs::read_dir(path) {
        Ok(entries) => entries.flatten().map(|entry| entry.path()).filter(|file| file.is_file()).collect(),
        Err(_) => vec![path.to_owned()],
    };
    let mut roots = Vec::new();
    for file in files {
        roots.extend(certificates_in(&file)?);
    }
    if roots.is_empty() {
        return Err(Error::failed(format!("{} holds no PEM certificate", path.display())));
    }
    Ok(roots)
}

fn certificates_in(file: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let certificates: Result<_, _> = CertificateDer::pem_slice_iter(&read(file)?).collect();
    certificates.map_err(|error| Error::failed(format!("{} is not a PEM file: {error}", file.display())))
}

fn read(file: &Path) -> Result<Vec<u8>> {
    std::fs::read(file).map_err(|error| Error::failed(format!("cannot read {}: {error}", file.display())))
}
