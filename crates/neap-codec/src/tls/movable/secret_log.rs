//! Takes a connection over from rustls at the end of its handshake.

use std::fmt;
use std::sync::{Arc, OnceLock};

use rustls::{Connection, Error, KeyLog, ServerConfig};
use zeroize::Zeroizing;

use super::records::Records;
use super::traffic_key::{Cipher, TrafficKey};

type Secret = OnceLock<Zeroizing<Vec<u8>>>;

/// Holds one connection's first traffic secrets.
///
/// rustls's secret extraction gives the keys and sequence numbers. A key update needs the secrets
/// behind the keys, and rustls tells those only to a [`KeyLog`].
#[derive(Default)]
pub(crate) struct SecretLog {
    client: Secret,
    server: Secret,
}

impl SecretLog {
    /// A new log, and a copy of `config` for the one connection that writes to it.
    pub(crate) fn attach(config: &ServerConfig) -> (Arc<Self>, Arc<ServerConfig>) {
        let (log, mut config) = (Arc::<Self>::default(), config.clone());
        config.key_log = log.clone();
        config.enable_secret_extraction = true;
        (log, Arc::new(config))
    }

    /// Whether [`take_over`](Self::take_over) knows the connection's version and cipher.
    pub(crate) fn supports(connection: &Connection) -> bool {
        cipher_of(connection).is_some()
    }

    /// `connection` must have been given no byte beyond its handshake, and have nothing to send.
    pub(crate) fn take_over(&self, connection: Connection) -> Result<Box<Records>, Error> {
        let cipher = cipher_of(&connection).ok_or(Error::HandshakeNotComplete)?;
        let extracted = connection.dangerous_extract_secrets()?;
        let key = |secret: &Secret, (sequence, in_use)| {
            let mut key = TrafficKey::new(cipher, secret.get()?, sequence)?;
            key.matches(&in_use).then_some(key)
        };
        let keys = key(&self.client, extracted.rx).zip(key(&self.server, extracted.tx));
        let (receiving, sending) =
            keys.ok_or_else(|| Error::General("the keys changed during the handshake".into()))?;
        Ok(Records::new(receiving, sending))
    }

    fn secret(&self, label: &str) -> Option<&Secret> {
        match label {
            "CLIENT_TRAFFIC_SECRET_0" => Some(&self.client),
            "SERVER_TRAFFIC_SECRET_0" => Some(&self.server),
            _ => None,
        }
    }
}

fn cipher_of(connection: &Connection) -> Option<Cipher> {
    Cipher::from_number(connection.negotiated_cipher_suite()?.suite().into())
}

impl KeyLog for SecretLog {
    fn log(&self, label: &str, _client_random: &[u8], secret: &[u8]) {
        if let Some(slot) = self.secret(label) {
            slot.get_or_init(|| secret.to_vec().into());
        }
    }

    fn will_log(&self, label: &str) -> bool {
        self.secret(label).is_some()
    }
}

impl fmt::Debug for SecretLog {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SecretLog").finish_non_exhaustive()
    }
}
