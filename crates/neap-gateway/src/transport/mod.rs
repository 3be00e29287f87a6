//! Client connections on the neap loops: the I/O around a [`Session`](crate::session::Session).

mod admission;
mod calls;
mod connection;
mod effects;
mod export;
mod handshake;
mod import;
mod listeners;
mod origin;
mod peer;
mod permits;
mod proxies;
#[cfg(test)]
mod simulation;
mod stage;
mod tls_gate;
mod worker;

pub(crate) use admission::Admission;
pub(crate) use import::import;
#[cfg(feature = "__fuzz")]
pub use import::reexport_client;
pub(crate) use listeners::{Certificates, listen, log_listeners};
pub(crate) use worker::Shared;
