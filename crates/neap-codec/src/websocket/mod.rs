//! The server side of WebSocket (RFC 6455), without extensions.
//!
//! A handler behind the [`WebSocket`] stage reads [`Message`]s and writes anything that converts
//! into an [`Outbound`]. The stage either does the handshake itself ([`WebSocket::accept`]) or
//! follows one that a handler did with [`Handshake`].

mod assembly;
mod close;
mod error;
mod frame;
mod handshake;
mod header;
mod mask;
mod message;
mod reader;
mod stage;

pub use close::Close;
pub use error::{ProtocolError, WriteError};
pub use frame::Frame;
pub use handshake::{Handshake, HandshakeError};
pub use message::{Message, Outbound};
pub use stage::WebSocket;
