//! Writing to a queue.

use std::fmt::Debug;

use async_trait::async_trait;
use bytes::Bytes;

/// One message for a queue.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Record {
    /// Records with the same key keep their order. A client may have chosen it, so it can be any
    /// text, also an empty one.
    pub key: String,
    /// A JSON object.
    pub payload: Bytes,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum WriteError {
    /// The queue is away or slow. The record may be in it all the same.
    #[error("{0}")]
    Unavailable(String),
    /// The queue will never take this record, as when it is too large.
    #[error("{0}")]
    Refused(String),
}

/// A connection to one topic, table or stream. A [`Writer`](crate::Writer) makes one call at a time,
/// and drops the sink when a call has timed out or has found the queue unavailable.
#[async_trait]
pub trait Sink: Debug + Send {
    /// Gives one result for each record. `Ok` means that the queue has stored it as durably as it can.
    ///
    /// A record that is refused must not make any other fail.
    async fn write(&mut self, records: &[Record]) -> Vec<Result<(), WriteError>>;

    /// Asks the server whether the topic is there, and writes nothing.
    async fn check(&mut self) -> anyhow::Result<()>;
}
