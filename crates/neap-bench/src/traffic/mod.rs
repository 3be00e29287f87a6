//! Subscribers that behave as the SDKs do, a backend that publishes to them, and what they saw.

mod client;
mod mixed;
mod publisher;
mod stats;
mod task_thread;

pub(crate) use client::{Client, IDLE_PREFIX, MAX_DELAY, backoff, dial};
pub(crate) use mixed::{Filter, MixedFeed};
pub(crate) use publisher::{Acks, Payload, Position, Published, Publisher, Schedule};
pub(crate) use stats::{ClientRecord, Stats, Totals, latency};
pub(crate) use task_thread::TaskThread;

/// The channels of one run, which are numbered from 0.
#[derive(Clone)]
pub(crate) struct Channels {
    pub(crate) prefix: String,
    pub(crate) count: u32,
}

impl Channels {
    pub(crate) fn name(&self, channel: usize) -> String {
        format!("{}{channel}", self.prefix)
    }
}
