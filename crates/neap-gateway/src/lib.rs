#![doc = include_str!("../README.md")]

mod api;
mod assembly;
mod auth;
pub mod backend;
mod channel;
mod cli;
mod client;
mod data_dir;
mod embed;
mod engine;
mod events;
mod gateway;
mod node;
mod refusal;
mod session;
mod settings;
mod side;
mod systemd;
mod upgrade;

pub use bytes::Bytes;
pub use cli::run_cli;
pub use embed::{GatewayBuilder, GatewayHandle, PublishError, Published, StartError};
pub use gateway::Gateway;
pub use neap::DrainReport;

#[cfg(doctest)]
#[doc = include_str!("../../../docs/backend.md")]
struct Pages;
