//! One member of a group. Every call blocks.
//!
//! librdkafka hands partitions over only within `poll`, and that is never called while a batch is
//! out. So a new owner cannot begin before the batch is acknowledged, unless the session is lost.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::message::BorrowedMessage;
use rdkafka::{Message as _, Offset, TopicPartitionList};

use super::client::Events;
use super::group::Group;
use super::message;
use super::set_aside::SetAside;
use crate::{MAX_BATCH, Message, Outcome};

const MAX_BATCH_BYTES: usize = 8 << 20;
const IDLE_TIME: Duration = Duration::from_secs(1);
/// How soon a wait ends once nobody wants its result.
const POLL_TIME: Duration = Duration::from_millis(50);

pub(super) struct Member<'a> {
    consumer: &'a BaseConsumer<Events>,
    group: &'a Group,
    set_aside: SetAside,
    batch: Vec<BorrowedMessage<'a>>,
    partition_names: BTreeMap<i32, Arc<str>>,
    /// Why nothing more may be received. The messages that came before it are delivered first.
    fault: Option<anyhow::Error>,
}

impl<'a> Member<'a> {
    pub(super) fn new(
        consumer: &'a BaseConsumer<Events>,
        group: &'a Group,
        set_aside: SetAside,
    ) -> Self {
        let (batch, partition_names, fault) = Default::default();
        Self { consumer, group, set_aside, batch, partition_names, fault }
    }

    pub(super) fn receive(&mut self, is_wanted: impl Fn() -> bool) -> Result<Vec<Message>> {
        ensure!(self.batch.is_empty(), "the last batch was not acknowledged");
        self.fill_batch(&is_wanted);
        if self.batch.is_empty() && is_wanted() {
            if let Some(fault) = &self.fault {
                bail!("{fault:#}");
            }
            self.store_positions()?;
            // To librdkafka, a server that is away looks like a topic without messages.
            self.group.check()?;
        }
        Ok(Vec::from_iter(self.batch.iter().map(|record| {
            let name = self.partition_names.entry(record.partition());
            message::read(record, Arc::clone(name.or_insert_with_key(|it| it.to_string().into())))
        })))
    }

    fn fill_batch(&mut self, is_wanted: impl Fn() -> bool) {
        let (start, events, mut bytes) = (Instant::now(), self.consumer.context(), 0);
        while self.fault.is_none() && self.batch.len() < MAX_BATCH && bytes < MAX_BATCH_BYTES {
            let wait = if self.batch.is_empty() { POLL_TIME } else { Duration::ZERO };
            match self.consumer.poll(wait) {
                Some(Ok(record)) => {
                    bytes += record.key_len() + record.payload_len();
                    self.batch.push(record);
                    continue;
                }
                Some(Err(error)) if !is_passing(&error) => {
                    self.fault = Some(events.explain(&error).context("cannot read from Kafka"));
                }
                _ => {}
            }
            if events.take_revoked() {
                // The next owners get these messages.
                self.batch.clear();
                bytes = 0;
            }
            if !self.batch.is_empty() || start.elapsed() >= IDLE_TIME || !is_wanted() {
                break;
            }
        }
    }

    pub(super) fn acknowledge(&mut self, outcomes: &[Outcome]) -> Result<()> {
        let result = self.settle_batch(outcomes);
        if let Err(error) = &result {
            self.fault = Some(anyhow!("{error:#}"));
        } else if outcomes.contains(&Outcome::NotRun) {
            self.fault = Some(anyhow!("a message of an earlier batch has to come again"));
        }
        result
    }

    fn settle_batch(&mut self, outcomes: &[Outcome]) -> Result<()> {
        let batch = std::mem::take(&mut self.batch);
        ensure!(outcomes.len() == batch.len(), "each message needs one outcome");
        let (mut last, mut set_aside) = (BTreeMap::new(), Vec::new());
        for (record, outcome) in batch.iter().zip(outcomes) {
            match outcome {
                Outcome::NotRun => continue,
                Outcome::SetAside(cause) => set_aside.push((record, cause.as_str())),
                Outcome::Done => {}
            }
            last.insert(record.partition(), record);
        }
        if !set_aside.is_empty() {
            self.set_aside.keep(self.group, &set_aside)?;
        }
        let stored = last.values().try_for_each(|it| self.consumer.store_offset_from_message(it));
        stored.context("cannot note what was acknowledged")
    }

    /// The marks that end transactions have offsets but are never received, so they would count as
    /// lag. Every message that was received must have been acknowledged.
    fn store_positions(&self) -> Result<()> {
        let mut known = TopicPartitionList::new();
        for it in self.consumer.position()?.elements() {
            if let Offset::Offset(_) = it.offset() {
                known.add_partition_offset(it.topic(), it.partition(), it.offset())?;
            }
        }
        Ok(self.consumer.store_offsets(&known)?)
    }

    pub(super) fn commit(&self) -> Result<()> {
        match self.consumer.commit_consumer_state(CommitMode::Sync) {
            Ok(()) | Err(KafkaError::ConsumerCommit(RDKafkaErrorCode::NoOffset)) => Ok(()),
            Err(error) => Err(self.consumer.context().explain(&error).context("cannot commit")),
        }
    }
}

/// librdkafka connects again by itself, and the other brokers may be well.
fn is_passing(error: &KafkaError) -> bool {
    use RDKafkaErrorCode::{AllBrokersDown, BrokerTransportFailure, OperationTimedOut, Resolve};
    matches!(
        error,
        KafkaError::MessageConsumption(
            AllBrokersDown | BrokerTransportFailure | OperationTimedOut | Resolve
        )
    )
}
