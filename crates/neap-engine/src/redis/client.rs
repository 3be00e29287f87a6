//! The queue of operations that wait for the connection.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use neap_protocol::Error;
use redis::{FromRedisValue, Value};
use tokio::sync::{mpsc, oneshot};
use tokio::time::Instant;

use crate::Result;
use crate::timer::Timer;

/// One of the script's operations, with its arguments.
#[derive(Debug, Clone)]
pub(super) struct Op {
    pub(super) name: &'static str,
    pub(super) arguments: Vec<Vec<u8>>,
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
    /// The channel has gained its first subscriber on this node, or lost its last.
    Review(Arc<str>),
}

/// Usable from any thread. Each job has a caller that waits for it, or undoes one that had.
#[derive(Debug, Clone)]
pub(super) struct Client {
    jobs: mpsc::UnboundedSender<Job>,
    is_connected: Arc<AtomicBool>,
    timer: Timer,
}

/// The connection's end of a [`Client`].
#[derive(Debug)]
pub(super) struct Jobs(pub(super) mpsc::UnboundedReceiver<Job>);

impl Client {
    pub(super) fn new(timer: Timer) -> (Self, Jobs) {
        let (jobs, receiver) = mpsc::unbounded_channel();
        (Self { jobs, is_connected: Arc::default(), timer }, Jobs(receiver))
    }

    pub(super) fn is_connected(&self) -> bool {
        self.is_connected.load(Relaxed)
    }

    pub(super) fn set_connected(&self, is_connected: bool) {
        self.is_connected.store(is_connected, Relaxed);
    }

    /// Queues `op` at once. Every error is temporary, and in an outage immediate.
    pub(super) fn run<T: FromRedisValue>(
        &self,
        op: Op,
        deadline: Instant,
    ) -> impl Future<Output = Result<T>> + Send + use<T> {
        let (answer, answered) = oneshot::channel();
        if self.is_connected() {
            // If the engine has stopped, the answer is dropped with the job.
            _ = self.jobs.send(Job::Run(op, answer));
        }
        let timer = self.timer.clone();
        async move {
            let value = timer.timeout_at(deadline, answered).await.ok().and_then(Result::ok);
            value.and_then(|value| T::from_redis_value(value).ok()).ok_or_else(Error::internal)
        }
    }

    /// Redis subscribes or unsubscribes before it runs any later operation.
    pub(super) fn review_subscription(&self, channel: Arc<str>) {
        // It fails only if the engine has stopped.
        let _ = self.jobs.send(Job::Review(channel));
    }
}
