//! TLS 1.2 and 1.3 for servers and clients, on [rustls].
//!
//! A [`TlsAcceptor`] or [`TlsConnector`] holds the certificates, and makes one [`Tls`] stage for
//! each connection. The stage goes before the handler's own: `(tls, stage, handler)`. The handler
//! becomes active when the handshake is over, and finds the server name, the ALPN protocol and the
//! peer's certificates in [`Context::tls`](neap_channel::Context::tls).
//!
//! ```
//! use neap_channel::{Context, Handler, MemoryChannel, Raw, Result};
//! use neap_codec::tls::{Pem, TlsAcceptor};
//!
//! struct Greeter;
//!
//! impl Handler for Greeter {
//!     type Stage = Raw;
//!     type Event = ();
//!
//!     fn read(&mut self, cx: &mut Context<Self>, _: &[u8]) -> Result {
//!         let name = cx.tls().and_then(|tls| tls.server_name.as_deref());
//!         cx.write(format!("welcome to {}\n", name.unwrap_or("this server")))
//!     }
//! }
//!
//! # fn serve() -> Result {
//! let settings = TlsAcceptor::builder(Pem::file("chain.pem"), Pem::file("key.pem"));
//! let acceptor = settings.build()?;
//! let channel = MemoryChannel::new((acceptor.accept(), Raw, Greeter));
//!
//! // After a renewal, read the files again. If that fails, the old certificate stays.
//! acceptor.replace(&settings.build()?);
//! # Ok(())
//! # }
//! ```
//!
//! # Closing
//!
//! | What happens | Result |
//! |---|---|
//! | This side closes gracefully, or ends its output | `close_notify` follows the last byte. |
//! | An error of the handler or an inner stage closes it | What was written is sent, without `close_notify`. |
//! | The peer sends `close_notify` | Input ends, and the handler may go on writing. |
//! | The peer's EOF comes without `close_notify` | The same, and an unfinished record is dropped. |
//! | The handshake fails, or a record is invalid | The peer gets an alert. The connection closes with a [`TlsError`]. |
//!
//! Many clients never send `close_notify`, and a protocol that frames its messages can tell a cut
//! one by itself. But anyone on the path can forge an EOF, so a protocol whose data ends only with
//! the connection needs [`Tls::require_close_notify`].
//!
//! Half-closing belongs to TLS 1.3. A TLS 1.2 peer may stop sending when it reads `close_notify`.
//!
//! # Moving to another process
//!
//! A connection from a [movable](TlsAcceptor::movable) acceptor can take part in a hand-over, and
//! the successor gives it the stage [`Tls::moved`]. The peer notices nothing.
//!
//! ```
//! # use neap_codec::tls::{Pem, Tls, TlsAcceptor};
//! # fn stages() -> neap_channel::Result {
//! let acceptor = TlsAcceptor::builder(Pem::file("chain.pem"), Pem::file("key.pem")).build()?;
//! let acceptor = acceptor.movable();
//! let for_a_new_connection = acceptor.accept();
//! let for_an_imported_one = Tls::moved();
//! # Ok(())
//! # }
//! ```
//!
//! rustls still does the whole handshake. After it, this crate seals and opens the records with
//! aws-lc-rs's ciphers, and handles key updates. A connection that uses TLS 1.2, or is still in its
//! handshake, stays in rustls and cannot move.
//!
//! The stage's [exported](neap_channel::Stage::export) state holds the connection's secrets. If you
//! move it by other means than neap's hand-over, import it at most once, and only if the exporting
//! stage never writes again. Two records with the same key and sequence number break the encryption.
//!
//! # Limits
//!
//! | What | Limit |
//! |---|---|
//! | The handshake | 10 s, or [`Tls::handshake_timeout`] |
//! | One handshake message, such as a certificate chain | 64 KiB |
//! | Output written by an event before the handshake is over | 1 MiB, held until then |
//! | Records in a row without text, such as key updates | 32 |
//!
//! The small writes of a round share a record. Each full record of 16 KiB goes outwards at once, so
//! the water marks lag by less than one. An idle connection keeps its keys, the peer's certificates
//! and, unless it is movable, rustls's read buffer of 4 KiB.
//!
//! Handshakes run on the connection's loop. Early data (0-RTT) is not supported.

mod acceptor;
mod connector;
mod error;
mod explain;
mod movable;
mod pem;
mod session;
mod stage;

use std::sync::Arc;

pub use acceptor::{TlsAcceptor, TlsAcceptorBuilder};
pub use connector::{TlsConnector, TlsConnectorBuilder};
pub use error::{ConfigError, TlsError};
pub use pem::Pem;
pub use rustls;
use rustls::crypto::{CryptoProvider, aws_lc_rs};
pub use stage::Tls;

/// The most plain text in one record (RFC 8446, section 5.1).
const RECORD_BYTES: usize = 16 * 1024;

/// The provider is named here, because rustls's default panics when a program links two providers.
fn provider() -> Arc<CryptoProvider> {
    Arc::new(aws_lc_rs::default_provider())
}

/// ALPN sends each name behind a length of one byte.
fn checked_protocols(names: &[Vec<u8>]) -> Result<Vec<Vec<u8>>, ConfigError> {
    match names.iter().find(|name| !(1..=255).contains(&name.len())) {
        Some(name) => Err(ConfigError::BadProtocol(name.len())),
        None => Ok(names.to_vec()),
    }
}
