//! The HTTP API for backends and operators, and the probes. It runs on the neap loops.
//!
//! To add a route, write a function that returns a [`Reply`](reply::Reply), and add a line to the
//! table in [`routes`].

mod admin;
mod calls;
mod context;
mod dashboard;
mod exchange;
mod key;
mod keyless;
mod listener;
mod outcome;
mod reply;
mod request;
mod routes;
mod scrapes;
mod shed;
mod status;
mod successor;
mod trace;
mod traceparent;

pub(crate) use admin::{DrainAnswer, DrainRequest, UpgradeAnswer};
pub(crate) use context::{
    Api, FailedUpgrade, Gate, NodeControl, QueueStatus, ShedState, ShedStatus,
};
pub(crate) use exchange::Exchange;
pub(crate) use keyless::KeylessSockets;
pub(crate) use listener::{MAX_QUEUED, import, listen, stage};
pub(crate) use outcome::Outcome;
pub(crate) use routes::is_call;
pub(crate) use shed::ShedRequest;
pub(crate) use status::{DrainStatus, NodeState, Status};
pub(crate) use trace::{Line, TraceAnswer, TraceRequest};
