//! Passes a source's calls on to the thread of its member.

use std::sync::mpsc;
use std::time::Duration;

use anyhow::{Context, Result};
use async_trait::async_trait;
use rdkafka::consumer::{BaseConsumer, Consumer};
use tokio::sync::oneshot;
use tokio::time::{Instant, timeout_at};

use super::client::Events;
use super::config;
use super::group::Group;
use super::member::Member;
use super::set_aside::SetAside;
use super::threads::{self, ENDED};
use crate::{Message, Outcome, Settings, Source, Subscription};

/// The server is probably away after an error, and must not delay the process's exit.
const WAIT_AFTER_ERROR: Duration = Duration::from_millis(500);

type Reply<T> = oneshot::Sender<Result<T>>;

enum Request {
    Receive(Reply<Vec<Message>>),
    Acknowledge(Vec<Outcome>, Reply<()>),
    Lag(Reply<Option<u64>>),
    Commit(Reply<()>),
}

/// When it is dropped, its thread commits what was acknowledged and leaves the group.
#[derive(Debug)]
pub(super) struct KafkaSource {
    requests: mpsc::Sender<Request>,
    /// It is closed when the member has left.
    left: oneshot::Receiver<()>,
    /// The longest that leaving may take.
    wait: Duration,
}

impl KafkaSource {
    pub(super) async fn open(settings: &Settings, what: &Subscription) -> Result<Self> {
        let (settings, what) = (settings.clone(), what.clone());
        threads::run(move || {
            let group = Group::open(&settings, &what)?;
            let config = config::consumer(&settings, &what.group)?;
            let consumer: BaseConsumer<_> = Events::default().client(&config)?;
            consumer.subscribe(&[&what.topic])?;
            let set_aside = SetAside::new(&settings, &what);
            let ((requests, received), (leaving, left)) = (mpsc::channel(), oneshot::channel());
            threads::spawn(move || {
                serve(Member::new(&consumer, &group, set_aside), &group, received);
                drop(consumer);
                drop(leaving);
            })?;
            Ok(Self { requests, left, wait: config::longest_wait(&settings) })
        })
        .await
    }

    async fn ask<T>(&mut self, request: impl FnOnce(Reply<T>) -> Request) -> Result<T> {
        let (reply, replied) = oneshot::channel();
        _ = self.requests.send(request(reply));
        replied.await.context(ENDED)?.inspect_err(|_| self.wait = self.wait.min(WAIT_AFTER_ERROR))
    }
}

fn serve(mut member: Member<'_>, group: &Group, requests: mpsc::Receiver<Request>) {
    for request in requests {
        match request {
            Request::Receive(reply) => {
                let batch = member.receive(|| !reply.is_closed());
                _ = reply.send(batch);
            }
            Request::Acknowledge(outcomes, reply) => _ = reply.send(member.acknowledge(&outcomes)),
            Request::Lag(reply) => _ = reply.send(group.lag()),
            Request::Commit(reply) => _ = reply.send(member.commit()),
        }
    }
}

#[async_trait]
impl Source for KafkaSource {
    async fn receive(&mut self) -> Result<Vec<Message>> {
        self.ask(Request::Receive).await
    }

    async fn acknowledge(&mut self, outcomes: &[Outcome]) -> Result<()> {
        let request = |reply| Request::Acknowledge(outcomes.to_vec(), reply);
        if outcomes.iter().all(|outcome| *outcome == Outcome::Done) {
            // This needs no server, so it saves a wait. The next `receive` reports a failure.
            return self.requests.send(request(oneshot::channel().0)).ok().context(ENDED);
        }
        self.ask(request).await
    }

    async fn lag(&mut self) -> Result<Option<u64>> {
        self.ask(Request::Lag).await
    }

    async fn leave(mut self: Box<Self>) -> Result<()> {
        let deadline = Instant::now() + self.wait;
        let committed = timeout_at(deadline, self.ask(Request::Commit)).await;
        let committed = committed.context("Kafka did not answer the last commit in time")?;
        drop(self.requests);
        // A rebalance can delay this. Nothing is lost by then, and the thread goes on with it.
        _ = timeout_at(deadline, self.left).await;
        committed
    }
}
