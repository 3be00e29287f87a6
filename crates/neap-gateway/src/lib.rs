#![doc = include_str!("../README.md")]

mod api;
mod auth;
pub mod backend;
mod channel;
mod cli;
mod consumers;
mod embed;
mod events;
mod http_error;
mod hub;
mod json;
mod methods;
mod metrics;
mod model;
mod node;
mod session;
mod settings;
mod transport;

pub use bytes::Bytes;
/// For the binary alone.
#[doc(hidden)]
pub use cli::run_cli;
pub use embed::{ApiError, Gateway, GatewayBuilder, GatewayHandle, Published, StartError};
pub use neap::{self, DrainReport};
pub use neap_protocol as protocol;

/// Lets the fuzz targets reach private parsers. It is no part of the API.
#[cfg(feature = "__fuzz")]
#[doc(hidden)]
pub mod __fuzz {
    pub use crate::node::upgrade::repack_last_parcel;
    pub use crate::transport::reexport_client;
    pub use neap_engine::memory::fuzz::{continue_snapshot, rewrite_snapshot};
}

#[cfg(doctest)]
#[doc = include_str!("../../../docs/backend.md")]
struct Pages;
