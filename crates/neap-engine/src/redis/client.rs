//! The way from any thread to the dispatcher.

use std::convert::Infallible;

use neap_protocol::Error;
use redis::{FromRedisValue, Value};
use tokio::sync::{mpsc, oneshot};
use tokio::time::Instant;

use super::subscriptions::Topic;
use crate::Result;
use crate::timer::Timer;

/// One of the script's operations, with its arguments.
#[derive(Debug, Clone)]
pub(super) struct Op {
    pub(super) name: &'static str,
    pub(super) arguments: Vec<Vec<u8>>,
}

impl Op {
    /// Adds any number of arguments.
    pub(super) fn with(mut self, more: impl IntoIterator<Item: Into<Vec<u8>>>) -> Self {
        self.arguments.extend(more.into_iter().map(Into::into));
        self
    }
}

macro_rules! op {
    ($name:literal $(, $argument:expr)* $(,)?) => {
        $crate::redis::client::Op {
            name: $name,
            arguments: vec![$(redis::ToRedisArgs::to_redis_args(&$argument).swap_remove(0)),*],
        }
    };
}
pub(super) use op;

#[derive(Debug)]
pub(super) enum Job {
    /// It is skipped if nobody waits for it any more.
    Run(Op, oneshot::Sender<Value>),
    Review(Review),
}

/// Subscribes to a topic or unsubscribes, whichever is due when its turn comes.
#[derive(Debug)]
pub(super) struct Review {
    pub(super) topic: Topic,
    /// It is dropped when the review is over.
    _held: Option<mpsc::Sender<Infallible>>,
}

/// Each job has a caller that waits for it, or undoes one that had. That bounds the queue.
#[derive(Debug, Clone)]
pub(super) struct Client {
    jobs: mpsc::UnboundedSender<Job>,
    timer: Timer,
}

impl Client {
    pub(super) fn new(timer: Timer) -> (Self, mpsc::UnboundedReceiver<Job>) {
        let (jobs, receiver) = mpsc::unbounded_channel();
        (Self { jobs, timer }, receiver)
    }

    /// Queues `op` at once. Every error is temporary, and in an outage immediate.
    pub(super) fn run<T: FromRedisValue>(
        &self,
        op: Op,
        deadline: Instant,
    ) -> impl Future<Output = Result<T>> + Send + use<T> {
        let reply = self.reply_to(op, deadline);
        async move {
            let value = reply.await.filter(|value| !matches!(value, Value::ServerError(_)));
            value.and_then(|value| T::from_redis_value(value).ok()).ok_or_else(Error::internal)
        }
    }

    /// The same, but with Redis's own error. `None` if there was no reply.
    pub(super) fn reply_to(
        &self,
        op: Op,
        deadline: Instant,
    ) -> impl Future<Output = Option<Value>> + Send + use<> {
        let (answer, answered) = oneshot::channel();
        // If the engine has stopped, the answer is dropped with the job.
        _ = self.jobs.send(Job::Run(op, answer));
        let timer = self.timer.clone();
        async move { timer.timeout_at(deadline, answered).await.ok()?.ok() }
    }

    /// It comes before any later operation on the topic's slot.
    pub(super) fn review(&self, topic: Topic, held: Option<mpsc::Sender<Infallible>>) {
        _ = self.jobs.send(Job::Review(Review { topic, _held: held }));
    }
}
