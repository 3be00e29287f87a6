//! Copies records that can never run to the topic `TOPIC.set-aside`. Every call blocks.

use anyhow::{Context, Result};
use futures::executor::block_on;
use rdkafka::Message;
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::message::{BorrowedHeaders, BorrowedMessage, Header};
use rdkafka::producer::{FutureProducer, FutureRecord};

use super::client::{Events, topic_error};
use super::config;
use super::group::Group;
use super::threads::Detached;
use crate::{Settings, Subscription};

pub(super) struct SetAside {
    settings: Settings,
    group: String,
    topic: String,
    events: Events,
    /// Most sources never need it.
    producer: Option<Detached<FutureProducer<Events>>>,
}

impl SetAside {
    pub(super) fn new(settings: &Settings, what: &Subscription) -> Self {
        let (group, topic) = (what.group.clone(), format!("{}.set-aside", what.topic));
        Self { settings: settings.clone(), group, topic, events: Events::default(), producer: None }
    }

    /// Takes records with their causes. It fails only if a later attempt could succeed.
    pub(super) fn keep(
        &mut self,
        group: &Group,
        records: &[(&BorrowedMessage<'_>, &str)],
    ) -> Result<()> {
        let refusal = match topic_error(&group.metadata(&self.topic)?) {
            Some(RDKafkaErrorCode::UnknownTopicOrPartition) => self.create_topic()?,
            error => error.filter(is_lasting),
        };
        let refusals = match refusal {
            Some(_) => vec![refusal; records.len()],
            None => self.produce(records)?,
        };
        for ((record, cause), refusal) in records.iter().zip(refusals) {
            if let Some(refusal) = refusal {
                let (topic, partition, offset) =
                    (record.topic(), record.partition(), record.offset());
                tracing::warn!(
                    topic, partition, offset, cause, %refusal,
                    "cannot copy a message to `{}`, so it is only in its own topic", self.topic
                );
            }
        }
        Ok(())
    }

    /// Returns why Kafka refuses, if it does.
    fn create_topic(&self) -> Result<Option<RDKafkaErrorCode>> {
        let admin: AdminClient<_> = self.events.client(&config::connection(&self.settings)?)?;
        let admin = Detached::new(admin);
        let wait = Some(config::longest_wait(&self.settings));
        let options = AdminOptions::new().request_timeout(wait).operation_timeout(wait);
        // -1 stands for the broker's default.
        let topic = NewTopic::new(&self.topic, 1, TopicReplication::Fixed(-1));
        let results = block_on(admin.create_topics([&topic], &options));
        let results = results.with_context(|| format!("cannot create `{}`", self.topic))?;
        let error = results.into_iter().find_map(Result::err).map(|(_, code)| code);
        Ok(error.filter(|code| *code != RDKafkaErrorCode::TopicAlreadyExists))
    }

    /// Returns for each record why Kafka refuses it, if it does.
    fn produce(
        &mut self,
        records: &[(&BorrowedMessage<'_>, &str)],
    ) -> Result<Vec<Option<RDKafkaErrorCode>>> {
        let producer = match &mut self.producer {
            Some(producer) => producer,
            none => {
                none.insert(Detached::new(self.events.client(&config::producer(&self.settings)?)?))
            }
        };
        let deliveries = Vec::from_iter(records.iter().map(|(record, cause)| {
            let (partition, offset) = (record.partition().to_string(), record.offset().to_string());
            let mut headers = record.headers().map(BorrowedHeaders::detach).unwrap_or_default();
            for (key, value) in [
                ("neap-cause", *cause),
                ("neap-group", &self.group),
                ("neap-partition", &partition),
                ("neap-offset", &offset),
            ] {
                headers = headers.insert(Header { key, value: Some(value) });
            }
            let copy = FutureRecord::to(&self.topic).headers(headers);
            let copy = FutureRecord { key: record.key(), payload: record.payload(), ..copy };
            producer.send_result(copy).map_err(|(error, _)| error)
        }));

        let refusals = deliveries.into_iter().map(|delivery| {
            let result = delivery.and_then(|delivery| {
                block_on(delivery).map_err(|_| KafkaError::Canceled)?.map_err(|(error, _)| error)
            });
            let Err(error) = result else { return Ok(None) };
            let refusal = error.rdkafka_error_code().filter(is_lasting);
            refusal.map(Some).ok_or_else(|| self.events.explain(&error))
        });
        refusals.collect::<Result<_>>().with_context(|| format!("cannot write to `{}`", self.topic))
    }
}

fn is_lasting(code: &RDKafkaErrorCode) -> bool {
    use RDKafkaErrorCode as Code;
    matches!(
        code,
        Code::TopicAuthorizationFailed
            | Code::ClusterAuthorizationFailed
            | Code::InvalidTopic
            | Code::InvalidRecord
            | Code::MessageBatchTooLarge
            | Code::MessageSizeTooLarge
    )
}
