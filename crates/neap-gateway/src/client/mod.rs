//! Client connections on the neap loops: the I/O around a [`Session`](crate::session::Session).

mod admission;
mod batch;
mod connection;
mod front_door;
mod hub;
mod listeners;
mod transport;

use std::sync::Arc;

use neap_protocol::Error;

use crate::engine::Control;
pub(crate) use admission::Admission;
pub(crate) use batch::Batch;
pub(crate) use front_door::Arrival;
pub(crate) use listeners::{Certificates, listen, log_listeners};
pub(crate) use transport::Format;

/// What reaches a connection other than from its socket.
#[derive(Debug)]
pub(crate) enum Event {
    Publications(Arc<Batch>),
    /// Joins and leaves.
    Members(Arc<Batch>),
    Control(Arc<Control>),
    /// The outcome of its session's call. The error is boxed to keep a delivery small.
    Answered(Result<(), Box<Error>>),
}
