//! A gateway's certificate, and the client that trusts it.

use std::sync::Arc;

use anyhow::Result;
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::CertificateDer;
use rustls::{ClientConfig, RootCertStore};
use tempfile::TempDir;

/// An ECDSA P-256 certificate for 127.0.0.1. Its files are removed when it is dropped.
pub(crate) struct Certificate {
    pub(crate) client: Arc<ClientConfig>,
    home: TempDir,
}

impl Certificate {
    pub(crate) fn new() -> Result<Self> {
        let (made, home) =
            (rcgen::generate_simple_self_signed(["127.0.0.1".into()])?, TempDir::new()?);
        std::fs::write(home.path().join("cert.pem"), made.cert.pem())?;
        std::fs::write(home.path().join("key.pem"), made.signing_key.serialize_pem())?;
        Ok(Self { client: client_trusting(made.cert.into())?, home })
    }

    /// The listener's setting for it.
    pub(crate) fn setting(&self, is_movable: bool) -> String {
        let [cert, key] = ["cert.pem", "key.pem"].map(|name| self.home.path().join(name));
        format!("tls = {{ cert = {cert:?}, key = {key:?}, movable = {is_movable} }}")
    }
}

/// A client that never resumes a session.
pub(crate) fn client_trusting(root: CertificateDer) -> Result<Arc<ClientConfig>> {
    let mut roots = RootCertStore::empty();
    roots.add(root)?;
    let mut config = ClientConfig::builder_with_provider(default_provider().into())
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots)
        .with_no_client_auth();
    config.resumption = rustls::client::Resumption::disabled();
    Ok(config.into())
}
