//! Writes records to a FIFO topic.
//!
//! The proxy chooses a queue by the message group only for a request with one message, and it runs
//! requests on several threads. So a key's records go one after another, and keys go side by side.
//! Only a topic with a single queue is written in batches.

use std::collections::{HashMap, VecDeque};
use std::sync::OnceLock;
use std::time::Duration;

use anyhow::{Result, ensure};
use async_trait::async_trait;
use aws_lc_rs::digest;
use futures::{StreamExt, stream};
use tokio::time::Instant;
use uuid::Uuid;

use super::api::{self, code};
use super::client::{self, Client};
use super::signature::hex;
use crate::{Record, Settings, Sink, WriteError};

/// How many keys are written at once.
const MAX_IN_FLIGHT: usize = 128;
/// A broker takes a batch up to the size of its largest message, which is 4 MiB by default.
const MAX_BATCH_BYTES: usize = 512 << 10;
/// The most that a message takes in a broker's log besides its key and its payload.
const MESSAGE_BYTES: usize = 640;
/// How soon a busy sink notices that its topic has got more queues.
const CHECK_INTERVAL: Duration = Duration::from_secs(2);
/// The proxy's default for `maxMessageGroupSize`, which a message group must stay below.
const GROUP_BYTES_LIMIT: usize = 64;
/// Half of the proxy's default for `maxUserPropertySize`.
const MAX_KEY_PROPERTY_BYTES: usize = 8 << 10;

#[derive(Debug)]
pub(super) struct Producer {
    client: Client,
    topic: api::Resource,
    limits: api::Publishing,
    has_one_queue: bool,
    checked: Instant,
}

impl Producer {
    pub(super) async fn open(settings: &Settings, topic: &str) -> Result<Self> {
        let client = Client::connect(settings).await?;
        let publishing = api::Publishing { topics: vec![topic.into()], ..Default::default() };
        let announced = client.announce(api::Settings {
            client_type: api::CLIENT_PRODUCER,
            publishing: Some(publishing),
            ..Default::default()
        });
        let limits = announced.await?.publishing.unwrap_or_default();
        let mut producer = Self {
            client,
            topic: topic.into(),
            limits,
            has_one_queue: false,
            checked: Instant::now(),
        };
        producer.check().await?;
        Ok(producer)
    }

    /// Divides the records' indexes into sequences of requests, which may run side by side.
    fn plan(&self, records: &[Record]) -> Vec<Vec<Vec<usize>>> {
        if self.has_one_queue {
            let (mut requests, mut bytes) = (Vec::<Vec<usize>>::new(), 0);
            for (index, Record { key, payload }) in records.iter().enumerate() {
                let size = key.len() + payload.len() + MESSAGE_BYTES;
                bytes += size;
                match requests.last_mut() {
                    Some(last) if bytes <= MAX_BATCH_BYTES => last.push(index),
                    _ => {
                        requests.push(vec![index]);
                        bytes = size;
                    }
                }
            }
            return vec![requests];
        }
        let mut by_key = HashMap::<&str, Vec<_>>::new();
        for (index, record) in records.iter().enumerate() {
            by_key.entry(&record.key).or_default().push(vec![index]);
        }
        // The keys with the most records take longest, so they begin first.
        let mut sequences = Vec::from_iter(by_key.into_values());
        sequences.sort_unstable_by_key(|requests| std::cmp::Reverse(requests.len()));
        sequences
    }

    /// Sends the records at `indexes` in one request.
    async fn send(&self, records: &[Record], indexes: &[usize]) -> Result<(), WriteError> {
        let messages = Vec::from_iter(indexes.iter().map(|&index| self.message(&records[index])));
        let most = self.limits.max_body_size;
        if most > 0 && messages.iter().any(|it| it.body.len() > most as usize) {
            return Err(WriteError::Refused(format!("RocketMQ takes {most} bytes at most")));
        }
        let request = api::SendMessageRequest { messages };
        let api::Response { status } =
            self.client.call("SendMessage", request).await.map_err(unavailable)?;
        status.check().map_err(|error| match status.code {
            code::ILLEGAL_MESSAGE_GROUP
            | code::MESSAGE_BODY_TOO_LARGE
            | code::MESSAGE_BODY_EMPTY
            | code::MESSAGE_PROPERTIES_TOO_LARGE => WriteError::Refused(error.to_string()),
            _ => unavailable(error),
        })
    }

    fn message(&self, Record { key, payload }: &Record) -> api::Message {
        let is_property = is_plain(key) && key.len() <= MAX_KEY_PROPERTY_BYTES;
        api::Message {
            topic: self.topic.clone(),
            user_properties: HashMap::from_iter(is_property.then(|| ("key".into(), key.clone()))),
            system_properties: api::SystemProperties {
                message_id: format!("{:X}", Uuid::new_v4().simple()),
                body_encoding: api::ENCODING_IDENTITY,
                message_type: api::MESSAGE_FIFO,
                born_timestamp: client::now().into(),
                message_group: message_group(key),
                ..Default::default()
            },
            body: payload.clone(),
        }
    }
}

#[async_trait]
impl Sink for Producer {
    async fn write(&mut self, records: &[Record]) -> Vec<Result<(), WriteError>> {
        if self.has_one_queue
            && self.checked.elapsed() >= CHECK_INTERVAL
            && let Err(error) = self.check().await
        {
            return vec![Err(unavailable(error)); records.len()];
        }
        let results = vec![OnceLock::new(); records.len()];
        // Nothing is sent after a fault, since it could overtake the record that has failed.
        let fault = OnceLock::new();
        let writing =
            stream::iter(self.plan(records)).for_each_concurrent(MAX_IN_FLIGHT, |requests| async {
                let mut requests = VecDeque::from(requests);
                while fault.get().is_none()
                    && let Some(indexes) = requests.pop_front()
                {
                    match self.send(records, &indexes).await {
                        Err(error @ WriteError::Unavailable(_)) => _ = fault.set(error),
                        // The proxy refuses a whole batch for one record.
                        Err(_) if indexes.len() > 1 => {
                            indexes.iter().rev().for_each(|&index| requests.push_front(vec![index]))
                        }
                        result => {
                            indexes.iter().for_each(|&index| _ = results[index].set(result.clone()))
                        }
                    }
                }
            });
        writing.await;
        let unsent = || Err(fault.get().expect("only a fault leaves a record out").clone());
        results.into_iter().map(|result| result.into_inner().unwrap_or_else(unsent)).collect()
    }

    async fn check(&mut self) -> Result<()> {
        let Self { client, topic, limits, .. } = self;
        let request =
            api::QueryRouteRequest { topic: topic.clone(), endpoints: client.endpoints.clone() };
        let api::QueryRouteResponse { status, message_queues: mut queues } =
            client.call("QueryRoute", request).await?;
        client::check_route(topic, &status, &queues)?;
        let topic = &topic.name;
        queues.retain(|it| {
            matches!(it.permission, api::PERMISSION_WRITE | api::PERMISSION_READ_WRITE)
        });
        ensure!(!queues.is_empty(), "the topic `{topic}` has no queue that may be written to");
        let is_fifo = queues.iter().all(|it| it.accept_message_types.contains(&api::MESSAGE_FIFO));
        ensure!(
            is_fifo || !limits.validate_message_type,
            "the topic `{topic}` is not of the type FIFO; {}",
            client::how_to_create(topic)
        );
        // A queue is listed once for each replica of its broker.
        let place = |queue: &api::MessageQueue| (queue.broker.name.clone(), queue.id);
        self.has_one_queue = queues.iter().all(|queue| place(queue) == place(&queues[0]));
        self.checked = Instant::now();
        Ok(())
    }
}

fn unavailable(error: anyhow::Error) -> WriteError {
    WriteError::Unavailable(format!("{error:#}"))
}

/// The proxy refuses control characters, and a message group of nothing but spaces.
fn is_plain(key: &str) -> bool {
    !key.trim().is_empty() && !key.contains(char::is_control)
}

/// The key itself if the proxy takes that, or else a hash of it.
fn message_group(key: &str) -> String {
    if is_plain(key) && key.len() < GROUP_BYTES_LIMIT {
        return key.into();
    }
    hex(&digest::digest(&digest::SHA256, key.as_bytes()).as_ref()[..16])
}
