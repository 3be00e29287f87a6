use std::io;

use super::explain;
use super::session::MAX_EARLY_BYTES;

/// Why TLS closed a connection.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum TlsError {
    /// The peer was refused, broke the protocol, or sent an alert.
    #[error("TLS failed: {}", explain::failure(.0))]
    Protocol(rustls::Error),
    /// The handshake outlasted [`Tls::handshake_timeout`](super::Tls::handshake_timeout).
    #[error("the TLS handshake did not finish in time")]
    TimedOut,
    /// The peer left in the middle of the handshake, or this side did with output still held.
    #[error("the connection was closed during the TLS handshake")]
    Interrupted,
    /// The peer sent a handshake message of more than 64 KiB.
    #[error("a TLS handshake message is longer than 64 KiB")]
    HandshakeTooLong,
    /// More than 1 MiB was written before the handshake was over.
    #[error("more than {MAX_EARLY_BYTES} bytes were written before the TLS handshake finished")]
    TooMuchEarlyOutput,
    /// Input ended without `close_notify`, under
    /// [`Tls::require_close_notify`](super::Tls::require_close_notify).
    #[error("the peer's input ended without a TLS close_notify, so it may be cut short")]
    Truncated,
    /// [`Tls::moved`](super::Tls::moved) was used for a connection that was not handed over.
    #[error("the TLS stage has no keys: `Tls::moved()` is only for a connection that is imported")]
    NoKeys,
}

/// Why TLS could not be set up. `origin` is the path of the file at fault, or `<PEM in memory>`.
/// `remedy` says what to do about a file in a known other format. No message quotes a key.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "the fields are the same throughout, and described above")]
pub enum ConfigError {
    /// A file could not be read.
    #[error("cannot read {origin}: {cause}")]
    #[non_exhaustive]
    Unreadable { origin: String, cause: io::Error },
    /// A PEM section is damaged.
    #[error("{origin} is not valid PEM: {cause}{}", suffix(.remedy))]
    #[non_exhaustive]
    Malformed { origin: String, cause: &'static str, remedy: Option<&'static str> },
    /// There is no certificate where one was expected.
    #[error("{origin} has no certificate: expected UTF-8 text with a BEGIN CERTIFICATE line{}", suffix(.remedy))]
    #[non_exhaustive]
    NoCertificate { origin: String, remedy: Option<&'static str> },
    /// There is no private key where one was expected, or it has a passphrase.
    #[error("{origin} has no private key: expected UTF-8 text with an unencrypted PEM key{}", suffix(.remedy))]
    #[non_exhaustive]
    NoKey { origin: String, remedy: Option<&'static str> },
    /// A certificate or key is damaged, or of a kind that rustls does not support.
    #[error("cannot use {origin}: {}", explain::unusable(.cause))]
    #[non_exhaustive]
    Unusable { origin: String, cause: rustls::Error },
    /// The private key belongs to another certificate, or the chain is in the wrong order.
    #[error(
        "the key in {key} does not match the first certificate in {chain}; the key's own \
         certificate must come before any others"
    )]
    #[non_exhaustive]
    KeyMismatch { chain: String, key: String },
    /// An ALPN protocol name has this length.
    #[error("an ALPN protocol name has {0} bytes: it must have 1 to 255")]
    BadProtocol(usize),
    /// This server name is neither a DNS name nor an IP address.
    #[error("{0:?} is neither a DNS name nor an IP address")]
    BadServerName(String),
    /// A rustls configuration accepts early data, which would never be delivered.
    #[error("early data is not supported: max_early_data_size must be 0")]
    EarlyData,
    /// rustls refused the configuration.
    #[error("invalid TLS configuration: {}", explain::failure(.0))]
    Refused(rustls::Error),
}

fn suffix(remedy: &Option<&str>) -> String {
    remedy.map(|remedy| format!("; {remedy}")).unwrap_or_default()
}
