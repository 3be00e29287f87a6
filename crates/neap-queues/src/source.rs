//! Consuming from a queue.

use std::fmt::Debug;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;

use crate::Command;

/// The most messages that [`Source::receive`] returns. Together they take about 8 MiB at most.
pub const MAX_BATCH: usize = 1000;

/// A caller begins no message of a batch later than this after it has received the batch.
pub const MAX_BATCH_TIME: Duration = Duration::from_secs(30);

/// A message from a queue. When it comes again, to any node, it has the same `partition`,
/// `sequence` and `time`. That is how a repeat is recognised.
#[derive(Debug, Clone)]
pub struct Message {
    /// Names an ordered part of the topic.
    pub partition: Arc<str>,
    /// It grows from each message of the partition to the next. No message is received before all
    /// earlier ones of its partition were acknowledged, or were received in the same batch.
    pub sequence: u128,
    /// When the message was made, in milliseconds since 1970. It need not grow. It shows that a
    /// topic was made anew, where `sequence` begins again.
    pub time: u64,
    /// The error says why the message is no command.
    pub command: Result<Command, String>,
}

/// What became of a message.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Outcome {
    Done,
    /// It can never run, for this reason. The source keeps it where an operator can find it.
    SetAside(String),
    /// It must come again. So must all later messages of its partition, which are `NotRun` too.
    NotRun,
}

/// One member of a consumer group. The caller alternates between `receive` and `acknowledge`.
///
/// After an error or an outcome `NotRun`, it only calls `leave`, and then opens a new source.
#[async_trait]
pub trait Source: Debug + Send {
    /// Waits for messages, and returns them in each partition's order. It returns none after about
    /// a second without any, and fails soon when the server is out of reach.
    ///
    /// The caller may drop the future, and then only calls `leave`.
    async fn receive(&mut self) -> anyhow::Result<Vec<Message>>;

    /// Takes one outcome for each message of the last batch, which was not empty.
    async fn acknowledge(&mut self, outcomes: &[Outcome]) -> anyhow::Result<()>;

    /// How many messages wait for the whole group, if the system can tell. The caller asks every
    /// few seconds, between batches.
    async fn lag(&mut self) -> anyhow::Result<Option<u64>>;

    /// Completes the acknowledgements and leaves the group, so that another member goes on at once
    /// with what was not acknowledged.
    async fn leave(self: Box<Self>) -> anyhow::Result<()>;
}
