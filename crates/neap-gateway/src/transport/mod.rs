//! Client connections on the neap loops: the I/O around a [`Session`](crate::session::Session).

mod addresses;
mod admission;
mod calls;
mod connection;
mod effects;
mod emulation;
mod event_id;
mod event_stream;
mod export;
mod handshake;
mod http_handshake;
mod import;
mod listeners;
mod login;
mod origin;
mod pages;
mod peer;
mod permits;
mod proxies;
mod response_body;
mod routes;
#[cfg(test)]
mod simulation;
mod stage;
mod streams;
mod tls_gate;
mod websocket;
mod worker;

pub(crate) use admission::Admission;
pub(crate) use http_handshake::HttpHandshake;
pub(crate) use import::import;
#[cfg(feature = "__fuzz")]
pub use import::reexport_client;
pub(crate) use listeners::{limits, listen, log_listeners, max_queued};
pub(crate) use proxies::log_wrong_protocol;
pub(crate) use worker::{MAX_FORWARDS, Shared};
