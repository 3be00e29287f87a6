//! Clients' publications and events that go to a queue.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use futures::future::join_all;
use neap_engine::{Publish, Refusal};
use neap_protocol::Error;
use neap_queues::{Record, WriteError, Writer};
use tokio::runtime::Handle;

use super::http::{event_json, publication_json};
use super::{Backend, Call, Event, Failure};
use crate::settings::{Settings, Topic};

const NOT_STORED: Refusal = Refusal::new("a queue did not take a publication", "publish_queue");

/// A writer for each topic that the settings name.
#[derive(Debug, Default)]
pub(crate) struct Writers {
    by_topic: BTreeMap<Topic, Arc<Writer>>,
    binary: bool,
}

impl Writers {
    /// They connect in the background, so a queue that is down does not hold up the start.
    pub(crate) fn start(settings: &Settings, runtime: &Handle) -> Self {
        let writers = settings.sinks().into_iter().map(|topic| {
            let (writer, task) =
                Writer::new(&topic.to_string(), &settings.queue_of(topic), &topic.name);
            runtime.spawn(task);
            (topic.clone(), Arc::new(writer))
        });
        Self { by_topic: writers.collect(), binary: settings.backend.binary }
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (&Topic, &Arc<Writer>)> {
        self.by_topic.iter()
    }

    /// Returns when the queue has accepted the publication of a client on `device`.
    pub(crate) async fn store(
        &self,
        topic: &Topic,
        channel: &str,
        device: &str,
        publish: &Publish,
    ) -> Result<(), Error> {
        let payload = publication_json(channel, device, publish, self.binary).into();
        let written = self.by_topic[topic].write(Record { key: channel.into(), payload }).await;
        written.map_err(|error| {
            let cause = error.to_string();
            tracing::warn_span!("write", queue = %topic, cause)
                .in_scope(|| NOT_STORED.log(Instant::now()));
            match error {
                WriteError::Unavailable(_) => Error::internal(),
                WriteError::Refused(_) => {
                    Error::bad_request().message("bad request: the queue refuses this publication")
                }
            }
        })
    }

    pub(crate) fn for_events(&self, topic: &Topic) -> QueueBackend {
        QueueBackend { writer: Arc::clone(&self.by_topic[topic]), binary: self.binary }
    }
}

#[derive(Debug)]
pub(crate) struct QueueBackend {
    writer: Arc<Writer>,
    binary: bool,
}

impl Backend for QueueBackend {
    fn calls(&self) -> Vec<Call> {
        vec![Call::Events]
    }

    async fn events(&self, events: Vec<Event>) -> Result<(), Failure> {
        let writes = events.iter().map(|event| {
            let key = if event.client.is_empty() { &event.node_uid } else { &event.client };
            self.writer
                .write(Record { key: key.clone(), payload: event_json(event, self.binary).into() })
        });
        for (event, written) in events.iter().zip(join_all(writes).await) {
            match written {
                Ok(()) => {}
                Err(WriteError::Unavailable(cause)) => return Err(cause.into()),
                // Trying it again would hold up all later events for ever.
                Err(WriteError::Refused(cause)) => {
                    tracing::warn!(
                        id = event.id,
                        cause,
                        "a queue refuses an event, which is dropped"
                    );
                }
            }
        }
        Ok(())
    }
}
