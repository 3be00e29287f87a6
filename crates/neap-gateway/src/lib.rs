#![doc = include_str!("../README.md")]

mod api;
mod assembly;
mod auth;
pub mod backend;
mod bind;
mod channel;
mod cli;
mod client;
mod data_dir;
mod embed;
mod events;
mod gateway;
mod http_error;
mod json;
mod metrics;
mod node;
mod payload;
mod runtime;
mod session;
mod settings;
mod snapshot_file;
mod storage;
mod systemd;
mod upgrade;

pub use bytes::Bytes;
/// For the binary alone.
#[doc(hidden)]
pub use cli::run_cli;
pub use embed::{ApiError, GatewayBuilder, GatewayHandle, Published, StartError};
pub use gateway::Gateway;
pub use neap::{self, DrainReport};
pub use neap_protocol as protocol;

/// Lets the fuzz targets reach private parsers. It is no part of the API.
#[cfg(feature = "__fuzz")]
#[doc(hidden)]
pub mod __fuzz {
    pub use crate::client::reexport_client;
    pub use crate::upgrade::repack_last_parcel;
    pub use neap_engine::memory::fuzz::{continue_snapshot, rewrite_snapshot};
}

#[cfg(doctest)]
#[doc = include_str!("../../../docs/backend.md")]
struct Pages;
