//! The stages on a `MemoryChannel`, with tungstenite as the independent peer.

mod client;
mod closing;
mod connecting;
mod deflate;
mod frames;
mod handshake;
mod http;
mod memory;
mod moving;
mod oracle;
mod peer;
mod support;
