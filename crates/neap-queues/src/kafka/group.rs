//! Asks about a group and its topic, without joining it. Every call blocks.

use std::time::Duration;

use anyhow::{Context, Result};
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaResult;
use rdkafka::metadata::Metadata;
use rdkafka::{Offset, TopicPartitionList};

use super::client::{Events, check_name, count_partitions, fetch_metadata};
use super::config;
use super::threads::Detached;
use crate::{Settings, Subscription};

/// A partition without a leader must not keep the others from being read for long.
const LAG_WAIT: Duration = Duration::from_millis(500);

pub(super) struct Group {
    /// It is not the member's client, on whose connections a question would wait behind a fetch.
    client: Detached<BaseConsumer<Events>>,
    topic: String,
    wait: Duration,
}

impl Group {
    pub(super) fn open(settings: &Settings, what: &Subscription) -> Result<Self> {
        check_name(&what.topic)?;
        let mut config = config::consumer(settings, &what.group)?;
        // A poll that does not wait ends at a log line, and would miss the errors behind it.
        config.set("log_level", "0").set_log_level(RDKafkaLogLevel::Emerg);
        let client = Events::default().client(&config)?;
        let (topic, wait) = (what.topic.clone(), config::longest_wait(settings));
        let group = Self { client: Detached::new(client), topic, wait };
        let partitions = group.each_partition(group.check()?, Offset::Invalid)?;
        let committed = group.explained(group.client.committed_offsets(partitions, wait));
        committed
            .with_context(|| format!("cannot read the offsets of the group `{}`", what.group))?;
        Ok(group)
    }

    /// Returns the number of the topic's partitions.
    pub(super) fn check(&self) -> Result<i32> {
        count_partitions(&self.metadata(&self.topic)?, &self.topic)
    }

    pub(super) fn metadata(&self, topic: &str) -> Result<Metadata> {
        let metadata = fetch_metadata(self.client.client(), topic, self.wait);
        self.explained(metadata).context("cannot reach Kafka")
    }

    /// It is `None` while Kafka answers but some partition does not.
    pub(super) fn lag(&self) -> Result<Option<u64>> {
        let lag = self.explained(self.sum_lag(self.check()?));
        Ok(lag.inspect_err(|cause| tracing::debug!(%cause, "cannot find Kafka's lag")).ok())
    }

    fn sum_lag(&self, count: i32) -> KafkaResult<u64> {
        let numbers = |list: TopicPartitionList| -> KafkaResult<Vec<i64>> {
            // A partition without a commit has a negative number.
            let entries = list.elements().into_iter();
            entries.map(|it| it.error().map(|()| it.offset().to_raw().unwrap_or(-1))).collect()
        };
        // Kafka takes these two offsets as the times of a partition's beginning and end.
        let at = |end| self.client.offsets_for_times(self.each_partition(count, end)?, LAG_WAIT);
        let partitions = self.each_partition(count, Offset::Invalid)?;
        let committed = numbers(self.client.committed_offsets(partitions, LAG_WAIT)?)?;
        let (first, end) = (numbers(at(Offset::Beginning)?)?, numbers(at(Offset::End)?)?);
        let lags = committed.into_iter().zip(first).zip(end);
        Ok(lags.map(|((next, first), end)| (end - next.max(first)).max(0).unsigned_abs()).sum())
    }

    fn each_partition(&self, count: i32, offset: Offset) -> KafkaResult<TopicPartitionList> {
        let mut list = TopicPartitionList::new();
        (0..count).try_for_each(|number| list.add_partition_offset(&self.topic, number, offset))?;
        Ok(list)
    }

    fn explained<T>(&self, result: KafkaResult<T>) -> Result<T> {
        // Events pile up until they are polled.
        while self.client.poll(Duration::ZERO).is_some() {}
        result.map_err(|error| self.client.context().explain(&error))
    }
}
