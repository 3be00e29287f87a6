//! WebSocket (RFC 6455) for servers and clients, without extensions.
//!
//! A handler behind the [`WebSocket`] stage reads [`Message`]s and writes anything that converts
//! into an [`Outbound`]. On a server, the stage either does the handshake itself
//! ([`WebSocket::accept`]) or follows one that a handler did with [`Handshake`]. A client starts
//! with [`WebSocket::connect`].
//!
//! Of the 301 core cases of the Autobahn suite, the server passes 298 strictly and fails none. The
//! other 3 are informational. `cargo xtask conformance` runs them.

mod assembly;
mod close;
mod connecting;
mod endpoint;
mod error;
mod frame;
mod handshake;
mod header;
mod mask;
mod message;
mod owned;
mod reader;
mod stage;
mod writer;

pub use close::Close;
pub use connecting::ConnectError;
pub use endpoint::{Endpoint, EndpointError};
pub use error::{ProtocolError, WriteError};
pub use frame::Frame;
pub use handshake::{Handshake, HandshakeError};
pub use message::{Message, Outbound};
pub use owned::OwnedMessage;
pub use stage::WebSocket;
