//! HAProxy's [PROXY protocol], versions 1 and 2, by which a load balancer names the real client.
//!
//! Put [`Proxy::server`] first in the pipeline, before TLS. The handler becomes active once the
//! header has been read, and [`Context::peer_addr`](neap_channel::Context::peer_addr) then gives
//! the client's address. Whoever can reach the port can claim any address, so let only the load
//! balancer reach it.
//!
//! ```
//! use neap_channel::{Context, Handler, MemoryChannel, Raw, Result};
//! use neap_codec::proxy::Proxy;
//!
//! struct WhoAmI;
//!
//! impl Handler for WhoAmI {
//!     type Stage = Raw;
//!     type Event = ();
//!
//!     fn read(&mut self, cx: &mut Context<Self>, _: &[u8]) -> Result {
//!         cx.write(cx.peer_addr().ok_or("no address")?.to_string())
//!     }
//! }
//!
//! let mut channel = MemoryChannel::new((Proxy::server(), Raw, WhoAmI));
//! channel.receive("PROXY TCP4 192.0.2.7 192.0.2.1 4711 443\r\nhello");
//! assert_eq!(channel.take_output(), b"192.0.2.7:4711");
//! ```
//!
//! A header that names no TCP client (`LOCAL`, `UNKNOWN`, UDP or a Unix socket) leaves the socket's
//! own address in place. The extensions of version 2 (TLVs) must be well formed, and are skipped. A
//! checksum among them is not verified.
//!
//! # Limits
//!
//! The header must come within [5 seconds](Proxy::header_timeout). It can have 107 bytes in version
//! 1, and [4 KiB](Proxy::max_header_bytes) in version 2. One that is missing, late, long or
//! malformed closes the connection with a [`ProxyError`]. A peer that leaves without sending a
//! byte, as a health check does, is no error.
//!
//! [PROXY protocol]: https://www.haproxy.org/download/3.0/doc/proxy-protocol.txt

mod error;
mod header;
mod stage;

pub use error::ProxyError;
pub use stage::Proxy;
