//! An IM gateway: it holds the WebSocket connections of browsers and apps, carries messages between
//! them and a backend, and drains instead of dropping them when it stops.
//!
//! Clients speak the protocol in [`neap_protocol`]. Their connections run on [`neap`] loops, and one
//! side thread runs tokio for the HTTP API and the engine.

mod api;
mod auth;
pub mod backend;
mod channel;
mod cli;
mod client;
mod embed;
mod engine;
mod events;
mod gateway;
mod node;
mod refusal;
mod session;
mod settings;
mod side;

pub use bytes::Bytes;
pub use cli::run_cli;
pub use embed::{GatewayBuilder, GatewayHandle, PublishError, Published, StartError};
pub use gateway::Gateway;
pub use neap::DrainReport;
