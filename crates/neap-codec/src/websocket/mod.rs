//! WebSocket (RFC 6455) for servers and clients, with permessage-deflate (RFC 7692).
//!
//! A handler behind the [`WebSocket`] stage reads [`Message`]s and writes anything that converts
//! into an [`Outbound`]. On a server, the stage either does the handshake itself
//! ([`WebSocket::accept`]) or follows one that a handler did with [`Handshake`]. A client starts
//! with [`WebSocket::connect`].
//!
//! Compression is off unless both sides ask for it: a server with [`WebSocket::allow_deflate`] or
//! [`Handshake::accept_deflate`], and a client with [`Endpoint::offer_deflate`]. Whole messages of
//! 128 bytes or more are then compressed if that makes them shorter. The limit on an incoming message
//! applies to its compressed and its inflated length. A connection holds no zlib state.
//!
//! Of the 517 cases of the Autobahn suite, the server passes 514 strictly and fails none. The other 3
//! are informational. `cargo xtask conformance` runs them.

mod assembly;
mod close;
mod connecting;
mod deflate;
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
pub use deflate::Deflate;
pub use endpoint::{Endpoint, EndpointError};
pub use error::{ProtocolError, WriteError};
pub use frame::Frame;
pub use handshake::{Handshake, HandshakeError};
pub use message::{Message, Outbound};
pub use owned::OwnedMessage;
pub use stage::WebSocket;
