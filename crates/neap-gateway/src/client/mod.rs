//! Client connections on the neap loops: the I/O around a [`Session`](crate::session::Session).

mod admission;
mod arrival;
mod batch;
mod calls;
mod connection;
mod doorstep;
mod effects;
mod format;
mod front_door;
mod hub;
mod listeners;
mod moving;
mod origin;
mod places;
mod proxies;
#[cfg(test)]
mod simulation;
mod transport;

use std::sync::Arc;

pub(crate) use admission::Admission;
use arrival::Arrival;
pub(crate) use batch::Batch;
pub(crate) use listeners::{Certificates, hand_over, listen, log_listeners};
#[cfg(feature = "__fuzz")]
pub use moving::reexport_client;

use crate::session::{Answer, Renewed};
use neap_engine::{ConnectionsQuery, UserCommand};

/// What reaches a connection other than from its socket. The boxes keep a delivery small.
#[derive(Debug)]
enum Event {
    Publications(Arc<Batch>),
    /// Joins and leaves.
    Members(Arc<Batch>),
    UserCommand(Arc<UserCommand>),
    ConnectionsQuery(Arc<ConnectionsQuery>),
    Answered(Box<Answer>),
    Renewed(Box<Renewed>),
    /// The end of a call whose session has ended.
    Cancelled,
    /// The loop has time for its TLS handshake.
    Turn,
}
