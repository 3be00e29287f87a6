use std::sync::{Arc, PoisonError, RwLock};

use rustls::client::verify_server_name;
use rustls::pki_types::ServerName;
use rustls::server::danger::ClientCertVerifier;
use rustls::server::{ClientHello, ParsedCertificate, ResolvesServerCert, WebPkiClientVerifier};
use rustls::sign::CertifiedKey;
use rustls::{ServerConfig, ServerConnection};

use super::movable::SecretLog;
use super::pem::Identity;
use super::{ConfigError, Pem, Tls, checked_protocols, provider};

/// Makes the [`Tls`] stages of a server. Clones share one configuration, which any thread can
/// [`replace`](Self::replace).
#[derive(Debug, Clone)]
pub struct TlsAcceptor {
    config: Arc<RwLock<Arc<ServerConfig>>>,
    is_movable: bool,
}

impl TlsAcceptor {
    /// Starts from the server's certificate, followed in `chain` by any intermediates, and its key.
    pub fn builder(chain: Pem, key: Pem) -> TlsAcceptorBuilder {
        let identities = vec![Identity { chain, key }];
        TlsAcceptorBuilder { identities, protocols: Vec::new(), clients: Clients::Anonymous }
    }

    /// Takes a rustls configuration, for what the builder does not offer: protocol versions,
    /// session tickets, revocation lists or a certificate resolver.
    pub fn from_config(config: impl Into<Arc<ServerConfig>>) -> Result<Self, ConfigError> {
        let config = config.into();
        if config.max_early_data_size > 0 {
            return Err(ConfigError::EarlyData);
        }
        ServerConnection::new(config.clone()).map_err(ConfigError::Refused)?;
        Ok(Self { config: Arc::new(RwLock::new(config)), is_movable: false })
    }

    /// Lets its TLS 1.3 connections [move to another process](super#moving-to-another-process).
    ///
    /// The `key_log` of a rustls configuration is then not used, and its `max_fragment_size` applies
    /// only to the handshake.
    #[must_use]
    pub fn movable(self) -> Self {
        Self { is_movable: true, ..self }
    }

    /// The stage for a new connection.
    pub fn accept(&self) -> Tls {
        self.stage(false)
    }

    /// The stage for a new connection that may be TLS or plain text. It is TLS if its first byte is
    /// 22, which begins every handshake. Otherwise bytes pass untouched, no client certificate is
    /// asked for, and [`Context::tls`](neap_channel::Context::tls) is `None`.
    ///
    /// The client has to speak first, within the [handshake timeout](Tls::handshake_timeout).
    pub fn detect(&self) -> Tls {
        self.stage(true)
    }

    /// Has this acceptor and its clones use the configuration of `newer` from now on. Open
    /// connections keep theirs, and each acceptor stays as [movable](Self::movable) as it was.
    pub fn replace(&self, newer: &Self) {
        let config = newer.config();
        *self.config.write().unwrap_or_else(PoisonError::into_inner) = config;
    }

    fn config(&self) -> Arc<ServerConfig> {
        self.config.read().unwrap_or_else(PoisonError::into_inner).clone()
    }

    fn stage(&self, allows_plain: bool) -> Tls {
        let (secrets, config) = self.is_movable.then(|| SecretLog::attach(&self.config())).unzip();
        let connection = ServerConnection::new(config.unwrap_or_else(|| self.config()));
        let connection = connection.expect("`from_config` has tried this configuration");
        Tls::server(connection, allows_plain, secrets)
    }
}

/// The settings of a [`TlsAcceptor`]. Keep them to [`build`](Self::build) again after a renewal.
#[derive(Debug, Clone)]
#[must_use]
pub struct TlsAcceptorBuilder {
    identities: Vec<Identity>,
    protocols: Vec<Vec<u8>>,
    clients: Clients,
}

#[derive(Debug, Clone)]
enum Clients {
    Anonymous,
    Optional(Pem),
    Required(Pem),
}

impl TlsAcceptorBuilder {
    /// Adds a certificate for other names.
    ///
    /// A client gets the first certificate that is valid for the name it asks for (SNI), wildcards
    /// included, or else the first of all. They are tried in turn, so for thousands give
    /// [`TlsAcceptor::from_config`] a resolver with an index.
    pub fn certificate(mut self, chain: Pem, key: Pem) -> Self {
        self.identities.push(Identity { chain, key });
        self
    }

    /// The application protocols to agree on (ALPN), best first. A client that offers only others
    /// is refused. One that offers none is accepted.
    pub fn protocols(self, names: impl IntoIterator<Item: Into<Vec<u8>>>) -> Self {
        Self { protocols: names.into_iter().map(Into::into).collect(), ..self }
    }

    /// Accepts only clients with a certificate that leads to one of `roots`.
    pub fn require_client_certificate(self, roots: Pem) -> Self {
        Self { clients: Clients::Required(roots), ..self }
    }

    /// Like [`require_client_certificate`](Self::require_client_certificate), but also accepts a
    /// client that sends none.
    pub fn request_client_certificate(self, roots: Pem) -> Self {
        Self { clients: Clients::Optional(roots), ..self }
    }

    /// Reads the files, and checks that each key matches its certificate.
    pub fn build(&self) -> Result<TlsAcceptor, ConfigError> {
        let certificates = self.identities.iter().map(|identity| identity.load().map(Arc::new));
        let certificates = ByName(certificates.collect::<Result<_, _>>()?);
        let mut config = ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .map_err(ConfigError::Refused)?
            .with_client_cert_verifier(self.clients.verifier()?)
            .with_cert_resolver(Arc::new(certificates));
        config.alpn_protocols = checked_protocols(&self.protocols)?;
        TlsAcceptor::from_config(config)
    }
}

impl Clients {
    fn verifier(&self) -> Result<Arc<dyn ClientCertVerifier>, ConfigError> {
        let trusting = |roots: &Pem| {
            Ok(WebPkiClientVerifier::builder_with_provider(roots.roots()?.into(), provider()))
        };
        let verifier = match self {
            Self::Anonymous => return Ok(WebPkiClientVerifier::no_client_auth()),
            Self::Optional(roots) => trusting(roots)?.allow_unauthenticated(),
            Self::Required(roots) => trusting(roots)?,
        };
        Ok(verifier.build().expect("there is a root, and no revocation list"))
    }
}

/// Chooses by the names in the certificates. rustls's own resolver knows no wildcard and no default.
#[derive(Debug)]
struct ByName(Vec<Arc<CertifiedKey>>);

impl ResolvesServerCert for ByName {
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        let name = hello.server_name().and_then(|name| ServerName::try_from(name).ok());
        let named = name.and_then(|name| self.0.iter().find(|key| is_valid_for(key, &name)));
        named.or(self.0.first()).cloned()
    }
}

fn is_valid_for(key: &CertifiedKey, name: &ServerName<'_>) -> bool {
    let certificate = key.end_entity_cert().and_then(ParsedCertificate::try_from);
    certificate.and_then(|certificate| verify_server_name(&certificate, name)).is_ok()
}
