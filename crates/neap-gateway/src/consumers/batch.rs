//! Runs the messages of one batch: those of a partition in order, and the partitions side by side.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use neap::Backoff;
use neap_engine::Consumed;
use neap_queues::{MAX_BATCH_TIME, Message, Outcome};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use crate::methods::{self, Ran};
use crate::settings::Topic;

const MIN_PAUSE: Duration = Duration::from_millis(10);
const MAX_PAUSE: Duration = Duration::from_millis(250);

#[derive(Debug, Clone, Default)]
pub(crate) struct ConsumerStats {
    /// Why nothing is being consumed. It is `None` while all is well.
    pub(crate) fault: Option<String>,
    /// How many messages wait for the group, as far as is known.
    pub(crate) lag: Option<u64>,
    pub(crate) done: u64,
    pub(crate) repeats: u64,
    pub(crate) set_aside: u64,
    pub(crate) retries: u64,
}

#[derive(Debug)]
pub(super) struct Runner {
    topic: String,
    group: String,
    methods: methods::Context,
    pub(super) stats: Mutex<ConsumerStats>,
}

impl Runner {
    pub(super) fn new(topic: &Topic, group: &str, methods: methods::Context) -> Self {
        let stats =
            ConsumerStats { fault: Some("not connected yet".into()), ..ConsumerStats::default() };
        Self { topic: topic.to_string(), group: group.into(), methods, stats: stats.into() }
    }

    /// Logs each change between working and not working, and of the cause.
    pub(super) fn note_fault(&self, fault: Option<String>) {
        let before = std::mem::replace(&mut self.stats.lock().fault, fault.clone());
        match fault {
            _ if fault == before => {}
            Some(cause) => tracing::warn!(queue = self.topic, cause, "cannot consume from a queue"),
            None => tracing::info!(queue = self.topic, group = self.group, "consuming"),
        }
    }

    pub(super) async fn run(
        &self,
        messages: &[Message],
        stopping: &watch::Receiver<bool>,
    ) -> Vec<Outcome> {
        let mut outcomes = vec![Outcome::NotRun; messages.len()];
        let mut partitions = BTreeMap::<_, Vec<_>>::new();
        for (message, outcome) in messages.iter().zip(&mut outcomes) {
            partitions.entry(&*message.partition).or_default().push((message, outcome));
        }
        let end = Instant::now() + MAX_BATCH_TIME;
        let may_begin = || !*stopping.borrow() && Instant::now() < end;
        let mut runs = Vec::new();
        for (name, messages) in partitions {
            // The engine keeps its progress under this name, so the form must never change.
            let partition = format!("{} {} {name}", self.topic, self.group).into();
            runs.push(self.run_in_order(partition, messages, &may_begin));
        }
        let before = self.stats.lock().repeats;
        join_all(runs).await;
        if let count @ 1.. = self.stats.lock().repeats - before {
            tracing::info!(queue = self.topic, count, "suppressed messages that had run before");
        }
        outcomes
    }

    async fn run_in_order(
        &self,
        partition: Arc<str>,
        messages: Vec<(&Message, &mut Outcome)>,
        may_begin: &(impl Fn() -> bool + Sync),
    ) {
        for (message, outcome) in messages {
            let mut backoff = Backoff::new(MIN_PAUSE, MAX_PAUSE);
            while *outcome == Outcome::NotRun {
                if !may_begin() {
                    return;
                }
                *outcome = self.attempt(&partition, message).await;
                if *outcome == Outcome::NotRun {
                    sleep(backoff.next_delay()).await;
                }
            }
            // Calls to the memory engine never wait, and this thread has other work.
            tokio::task::coop::consume_budget().await;
        }
    }

    async fn attempt(&self, partition: &Arc<str>, message: &Message) -> Outcome {
        let &Message { sequence, time, ref command, .. } = message;
        let consumed = Some(Consumed { partition: Arc::clone(partition), sequence, time, step: 0 });
        let context = methods::Context { consumed, ..self.methods.clone() };
        let ran = match command {
            Ok(it) => {
                self.methods
                    .with_example(methods::call_queued(context, &it.method, &it.payload))
                    .await
            }
            Err(cause) => Ran::Failed(cause.clone()),
        };
        let (queue, partition) = (&self.topic, &*message.partition);
        match ran {
            Ran::Done => self.stats.lock().done += 1,
            Ran::Repeat => self.stats.lock().repeats += 1,
            Ran::Retry(cause) => {
                self.stats.lock().retries += 1;
                self.note_fault(Some(format!("a message is being retried: {cause}")));
                return Outcome::NotRun;
            }
            Ran::Failed(cause) => {
                self.stats.lock().set_aside += 1;
                tracing::warn!(queue, partition, %sequence, cause, "a message can never run, and is set aside");
                return Outcome::SetAside(cause);
            }
        }
        Outcome::Done
    }
}
