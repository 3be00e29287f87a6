//! Reads the files that [`Tls`] names.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore};

use crate::Tls;

/// A configuration that verifies the server's certificate and name. An error names the setting.
pub(crate) fn client_config(tls: &Tls) -> Result<ClientConfig> {
    let mut roots = RootCertStore::empty();
    if let Some(ca) = &tls.ca {
        for certificate in certificates("tls.ca", ca)? {
            roots.add(certificate).context("tls.ca")?;
        }
    } else {
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        ensure!(!roots.is_empty(), "the system has no root certificates, so tls.ca is needed");
    }
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let builder = ClientConfig::builder_with_provider(provider);
    let builder = builder.with_safe_default_protocol_versions()?.with_root_certificates(roots);
    match (&tls.cert, &tls.key) {
        (None, None) => Ok(builder.with_no_client_auth()),
        (Some(cert), Some(key)) => {
            // The parser's error may quote a line of the key.
            let parsed = PrivateKeyDer::from_pem_slice(&read("tls.key", key)?).ok();
            let key = parsed.with_context(|| format!("tls.key: {} has no key", key.display()))?;
            let config = builder.with_client_auth_cert(certificates("tls.cert", cert)?, key);
            config.context("tls.cert and tls.key")
        }
        _ => bail!("tls.cert and tls.key need each other"),
    }
}

pub(crate) fn read(setting: &str, path: &Path) -> Result<Vec<u8>> {
    std::fs::read(path).with_context(|| format!("{setting}: cannot read {}", path.display()))
}

fn certificates(setting: &str, path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let all: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(&read(setting, path)?).collect();
    let all = all.ok().filter(|all| !all.is_empty());
    all.with_context(|| format!("{setting}: {} has no valid certificate", path.display()))
}
