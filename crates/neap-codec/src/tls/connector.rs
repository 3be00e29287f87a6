use std::sync::Arc;

use rustls::pki_types::ServerName;
use rustls::sign::SingleCertAndKey;
use rustls::{ClientConfig, ClientConnection};

use super::pem::Identity;
use super::{ConfigError, Pem, Tls, checked_protocols, provider};

/// Makes the [`Tls`] stages of a client. Clones share the sessions that can be resumed.
///
/// ```no_run
/// use neap_codec::tls::{Pem, TlsConnector};
///
/// let roots = Pem::file("/etc/ssl/certs/ca-certificates.crt");
/// let connector = TlsConnector::builder(roots).protocols(["http/1.1"]).build()?;
/// let tls = connector.connect("example.com")?;
/// # Ok::<(), neap_codec::tls::ConfigError>(())
/// ```
#[derive(Debug, Clone)]
pub struct TlsConnector(Arc<ClientConfig>);

impl TlsConnector {
    /// Starts from the certificates to trust. No others are trusted.
    pub fn builder(roots: Pem) -> TlsConnectorBuilder {
        TlsConnectorBuilder { roots, identity: None, protocols: Vec::new() }
    }

    /// Takes a rustls configuration, for what the builder does not offer.
    pub fn from_config(config: impl Into<Arc<ClientConfig>>) -> Self {
        Self(config.into())
    }

    /// The stage for a new connection to a server whose certificate must be valid for
    /// `server_name`: a DNS name or an IP address, without a port.
    pub fn connect(&self, server_name: &str) -> Result<Tls, ConfigError> {
        let name = ServerName::try_from(server_name)
            .map_err(|_| ConfigError::BadServerName(server_name.into()))?;
        let is_sent = self.0.enable_sni && matches!(name, ServerName::DnsName(_));
        let connection =
            ClientConnection::new(self.0.clone(), name.to_owned()).map_err(ConfigError::Refused)?;
        Ok(Tls::client(connection, is_sent.then(|| server_name.into())))
    }
}

/// The settings of a [`TlsConnector`].
#[derive(Debug, Clone)]
#[must_use]
pub struct TlsConnectorBuilder {
    roots: Pem,
    identity: Option<Identity>,
    protocols: Vec<Vec<u8>>,
}

impl TlsConnectorBuilder {
    /// The certificate to show a server that asks for one.
    ///
    /// In TLS 1.3 the client finishes its handshake first. If the server refuses it, the handler
    /// becomes active and is then closed with the server's alert.
    pub fn certificate(self, chain: Pem, key: Pem) -> Self {
        Self { identity: Some(Identity { chain, key }), ..self }
    }

    /// The application protocols to offer (ALPN), best first.
    pub fn protocols(self, names: impl IntoIterator<Item: Into<Vec<u8>>>) -> Self {
        Self { protocols: names.into_iter().map(Into::into).collect(), ..self }
    }

    /// Reads the files, and checks that the key matches its certificate.
    pub fn build(&self) -> Result<TlsConnector, ConfigError> {
        let config = ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .map_err(ConfigError::Refused)?
            .with_root_certificates(self.roots.roots()?);
        let mut config = match &self.identity {
            Some(identity) => {
                config.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(identity.load()?)))
            }
            None => config.with_no_client_auth(),
        };
        config.alpn_protocols = checked_protocols(&self.protocols)?;
        Ok(TlsConnector::from_config(config))
    }
}
