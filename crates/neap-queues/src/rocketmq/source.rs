//! Consumes a topic as a member of an orderly group.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use async_trait::async_trait;
use bytes::Bytes;
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout};

use super::group::Member;
use super::held::Held;
use super::{api, body};
use crate::{Command, Message, Outcome, Settings, Source, Subscription};

const RECEIVE_TIME: Duration = Duration::from_secs(1);
/// How often the member shows that it is there, and reads the topic's brokers again.
const REFRESH_INTERVAL: Duration = Duration::from_secs(5);
/// How long a member that leaves waits for messages that may be on their way to it.
const LEAVE_TIME: Duration = Duration::from_millis(200);
/// A batch ends with the message that passes this size.
const BATCH_BYTES: usize = 4 << 20;

#[derive(Debug)]
pub(super) struct Consumer {
    member: Arc<Member>,
    brokers: BTreeSet<String>,
    refreshed: Instant,
    /// A poll takes longer than `receive` may, so it goes on from one call to the next.
    polls: JoinSet<Result<Polled>>,
    /// The brokers that have a task in `polls`.
    polled: BTreeSet<String>,
    batch: Option<Held>,
}

#[derive(Debug)]
struct Polled {
    broker: String,
    messages: Vec<api::Message>,
    held: Option<Held>,
}

impl Consumer {
    pub(super) async fn open(settings: &Settings, what: &Subscription) -> Result<Self> {
        let (member, brokers) = Member::join(settings, what).await?;
        let (polls, polled, batch) = Default::default();
        Ok(Self {
            member: Arc::new(member),
            brokers,
            refreshed: Instant::now(),
            polls,
            polled,
            batch,
        })
    }

    fn start_polls(&mut self) {
        for broker in &self.brokers {
            if self.polled.insert(broker.clone()) {
                self.polls.spawn(poll(Arc::clone(&self.member), broker.clone()));
            }
        }
    }
}

async fn poll(member: Arc<Member>, broker: String) -> Result<Polled> {
    let messages = member.receive(&broker).await?;
    let held = (!messages.is_empty()).then(|| Held::new(member, &messages));
    Ok(Polled { broker, messages, held })
}

#[async_trait]
impl Source for Consumer {
    async fn receive(&mut self) -> Result<Vec<Message>> {
        if self.refreshed.elapsed() >= REFRESH_INTERVAL {
            (self.brokers, ()) = tokio::try_join!(self.member.brokers(), self.member.announce())?;
            self.refreshed = Instant::now();
        }
        self.start_polls();
        let Ok(polled) = timeout(RECEIVE_TIME, self.polls.join_next()).await else {
            return Ok(Vec::new());
        };
        let Polled { broker, messages, held } = polled.context("the topic has no broker")???;
        self.polled.remove(&broker);
        self.batch = held;

        let (mut batch, mut bytes) = (Vec::new(), 0);
        for api::Message { system_properties: properties, body, .. } in messages {
            let is_compressed = properties.body_encoding == api::ENCODING_GZIP;
            let body = if is_compressed { body::decompress(&body) } else { Ok(body) };
            bytes += body.as_ref().map_or(0, Bytes::len);
            batch.push(convert(&broker, properties, body)?);
            if bytes > BATCH_BYTES {
                break;
            }
        }
        Ok(batch)
    }

    async fn acknowledge(&mut self, outcomes: &[Outcome]) -> Result<()> {
        self.batch.take().context("there is no batch to acknowledge")?.settle(outcomes).await
    }

    /// The proxy tells neither a group's offsets nor those of a queue.
    async fn lag(&mut self) -> Result<Option<u64>> {
        Ok(None)
    }

    async fn leave(self: Box<Self>) -> Result<()> {
        let Self { member, mut polls, batch, .. } = *self;
        if let Some(batch) = batch {
            batch.settle(&[]).await?;
        }
        if polls.is_empty() {
            return member.leave().await;
        }
        // A broker cannot be told to end a poll, so a task gives back what these still get. The
        // proxy takes nothing back from a member that has left.
        let task = tokio::spawn(async move {
            while let Some(polled) = polls.join_next().await {
                if let Some(held) = polled??.held {
                    held.settle(&[]).await?;
                }
            }
            member.leave().await
        });
        timeout(LEAVE_TIME, task).await.map_or(Ok(()), |left| left?)
    }
}

fn convert(
    polled: &str,
    properties: api::SystemProperties,
    body: Result<Bytes, String>,
) -> Result<Message> {
    // A proxy that has lost the broker asks another one, and only the receipt handle shows that.
    let broker = properties.receipt_handle.split(' ').nth(5).unwrap_or(polled);
    let offset = properties.queue_offset.and_then(|offset| offset.try_into().ok());
    Ok(Message {
        partition: format!("{broker}/{}", properties.queue_id).into(),
        sequence: offset.context("RocketMQ's proxy sent a message without its offset")?,
        // A producer may leave the other time out, or have a wrong clock.
        time: properties.store_timestamp.unwrap_or(properties.born_timestamp).as_millis(),
        command: body.and_then(|body| Command::parse(&body)),
    })
}
