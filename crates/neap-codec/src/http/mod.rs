//! HTTP/1.1 for a server.
//!
//! | Stage | Use it for |
//! |---|---|
//! | [`HttpServer`] | many requests on a connection, and bodies that are streamed either way |
//! | [`Http`] | one small request that arrives whole, such as an upgrade or a probe |
//!
//! ```
//! use neap_channel::{Context, Handler, MemoryChannel, Result};
//! use neap_codec::http::{Http, Request, Response};
//!
//! struct Health;
//!
//! impl Handler for Health {
//!     type Stage = Http;
//!     type Event = ();
//!
//!     fn read(&mut self, cx: &mut Context<Self>, request: Request) -> Result {
//!         cx.write(match request.path() {
//!             "/healthz" => Response::new(200).text("ok\n"),
//!             _ => Response::new(404),
//!         })
//!     }
//! }
//!
//! let mut channel = MemoryChannel::new((Http::server(), Health));
//! channel.receive("GET /healthz HTTP/1.1\r\nHost: example.com\r\n\r\n");
//! assert!(channel.take_output().starts_with(b"HTTP/1.1 200 OK\r\n"));
//! assert!(channel.is_output_closed());
//! ```

mod body;
mod error;
pub(crate) mod head;
mod parts;
mod request;
mod response;
mod server;
mod single;

pub use error::{RequestError, ResponseError};
pub use parts::{RequestPart, ResponsePart};
pub use request::Request;
pub use response::Response;
pub use server::HttpServer;
pub use single::Http;
