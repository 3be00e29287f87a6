//! TLS for the command line, which trusts exactly the certificate in `api.tls.cert`.
//!
//! It reaches the API by an IP address, which the certificate's names rarely include.

use std::sync::Arc;

use anyhow::Context;
use neap::codec::tls::{Pem, rustls};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{WebPkiSupportedAlgorithms, aws_lc_rs};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, OtherError, SignatureScheme};

use crate::settings::Tls;

pub(super) fn client_config(files: &Tls) -> anyhow::Result<ClientConfig> {
    let text = Pem::file(&files.cert).read().context("api.tls")?;
    // The parser's own messages quote the input, which may hold a key.
    let certificate = CertificateDer::from_pem_slice(&text)
        .ok()
        .with_context(|| format!("api.tls: {} holds no certificate", files.cert.display()))?;
    let provider = Arc::new(aws_lc_rs::default_provider());
    let pinned = Pinned { certificate, algorithms: provider.signature_verification_algorithms };
    let config =
        ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
    Ok(config.dangerous().with_custom_certificate_verifier(Arc::new(pinned)).with_no_client_auth())
}

#[derive(Debug, thiserror::Error)]
#[error("it is not the one in api.tls.cert; after a renewal, send the gateway SIGHUP")]
struct OtherCertificate;

#[derive(Debug)]
struct Pinned {
    certificate: CertificateDer<'static>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Pinned {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer,
        _intermediates: &[CertificateDer],
        _name: &ServerName,
        _ocsp_response: &[u8],
        _now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if *certificate == self.certificate {
            return Ok(ServerCertVerified::assertion());
        }
        Err(CertificateError::Other(OtherError(Arc::new(OtherCertificate))).into())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        rustls::crypto::verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        rustls::crypto::verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
