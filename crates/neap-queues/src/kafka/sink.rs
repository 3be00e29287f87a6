//! Produces records.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use async_trait::async_trait;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::producer::{FutureProducer, FutureRecord, Producer};
use tokio::time::{Instant, timeout_at};

use super::client::{Events, check_name, count_partitions, fetch_metadata};
use super::config;
use super::threads::{self, Detached};
use crate::{Record, Settings, Sink, WriteError};

pub(super) struct KafkaSink(Arc<Connection>);

struct Connection {
    /// Dropping it discards what it has not sent.
    producer: Detached<FutureProducer<Events>>,
    events: Events,
    topic: String,
    wait: Duration,
}

impl KafkaSink {
    pub(super) async fn open(settings: &Settings, topic: &str) -> Result<Self> {
        check_name(topic)?;
        let (settings, topic) = (settings.clone(), topic.to_owned());
        threads::run(move || {
            let events = Events::default();
            let producer = Detached::new(events.client(&config::producer(&settings)?)?);
            let wait = config::longest_wait(&settings);
            let connection = Connection { producer, events, topic, wait };
            connection.check()?;
            Ok(Self(Arc::new(connection)))
        })
        .await
    }
}

impl Connection {
    fn check(&self) -> Result<()> {
        let metadata = fetch_metadata(self.producer.client(), &self.topic, self.wait);
        let metadata = metadata.map_err(|error| self.events.explain(&error));
        count_partitions(&metadata.context("cannot reach Kafka")?, &self.topic).map(drop)
    }

    fn write_error(&self, error: &KafkaError) -> WriteError {
        use RDKafkaErrorCode::{InvalidRecord, MessageBatchTooLarge, MessageSizeTooLarge};
        match error.rdkafka_error_code() {
            Some(code @ (InvalidRecord | MessageBatchTooLarge | MessageSizeTooLarge)) => {
                WriteError::Refused(code.to_string())
            }
            _ => WriteError::Unavailable(self.events.explain(error).to_string()),
        }
    }
}

#[async_trait]
impl Sink for KafkaSink {
    async fn write(&mut self, records: &[Record]) -> Vec<Result<(), WriteError>> {
        let Connection { producer, topic, wait, .. } = &*self.0;
        // librdkafka looks for expired records only once a second.
        let deadline = Instant::now() + *wait;
        let deliveries = Vec::from_iter(records.iter().map(|Record { key, payload }| {
            let record = FutureRecord::to(topic).key(key).payload(&payload[..]);
            producer.send_result(record).map_err(|(error, _)| error)
        }));

        let mut results = Vec::with_capacity(records.len());
        for delivery in deliveries {
            let result = match delivery {
                Ok(delivery) => match timeout_at(deadline, delivery).await {
                    Ok(Ok(result)) => result.map(drop).map_err(|(error, _)| error),
                    _ => Err(KafkaError::MessageProduction(RDKafkaErrorCode::MessageTimedOut)),
                },
                Err(error) => Err(error),
            };
            results.push(result.map_err(|error| self.0.write_error(&error)));
        }
        results
    }

    async fn check(&mut self) -> Result<()> {
        let connection = Arc::clone(&self.0);
        threads::run(move || connection.check()).await
    }
}

impl fmt::Debug for KafkaSink {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("KafkaSink").field("topic", &self.0.topic).finish_non_exhaustive()
    }
}
