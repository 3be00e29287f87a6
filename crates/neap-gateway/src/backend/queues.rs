//! Clients' publications and events that go to a queue.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Instant;

use futures::future::join_all;
use neap_engine::{Publish, Refusal};
use neap_protocol::Error;
use neap_queues::{MAX_WAITING_BYTES, Record, WriteError, Writer};
use parking_lot::Mutex;
use tokio::runtime::Handle;

use super::http::{event_json, publication_json};
use super::{Backend, Call, Event, Failure};
use crate::settings::{Settings, Topic};

const NOT_STORED: Refusal = Refusal::new("a queue did not take a publication", "publish_queue");

const TOO_MUCH: Refusal =
    Refusal::new("a user publishes faster than a queue takes it", "publish_queue");
const DROPPED: Refusal =
    Refusal::new("a queue refuses an event, which is dropped", "backend.events_queue");

/// Once this much waits for a topic, a user may add only [`MAX_SHARE`], so that room is left for others.
const CROWDED: usize = MAX_WAITING_BYTES / 4;
const MAX_SHARE: usize = 256 << 10;

/// A writer for each topic that the settings name.
#[derive(Debug, Default)]
pub(crate) struct Writers {
    by_topic: BTreeMap<Topic, Arc<Writer>>,
    binary: bool,
    /// The bytes that each user has added while a writer was crowded.
    shares: Mutex<HashMap<String, usize>>,
}

/// A user's bytes count for as long as this lives.
struct Share<'a> {
    writers: &'a Writers,
    user: &'a str,
    bytes: usize,
}

impl Drop for Share<'_> {
    fn drop(&mut self) {
        if let Entry::Occupied(mut held) = self.writers.shares.lock().entry(self.user.into()) {
            *held.get_mut() -= self.bytes;
            if *held.get() == 0 {
                held.remove();
            }
        }
    }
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
        Self { by_topic: writers.collect(), binary: settings.backend.binary, ..Self::default() }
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
        let (writer, payload) =
            (&self.by_topic[topic], publication_json(channel, device, publish, self.binary));
        let user = publish.publication.info.as_ref().map_or("", |info| &info.user);
        let is_crowded = writer.waiting_bytes() > CROWDED;
        let _share = is_crowded.then(|| self.share(user, payload.len())).transpose()?;
        let written = writer.write(Record { key: channel.into(), payload: payload.into() }).await;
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

    fn share<'a>(&'a self, user: &'a str, bytes: usize) -> Result<Share<'a>, Error> {
        let mut shares = self.shares.lock();
        let held = shares.entry(user.into()).or_default();
        if *held > MAX_SHARE {
            TOO_MUCH.log(Instant::now());
            return Err(Error::too_many_requests());
        }
        *held += bytes;
        Ok(Share { writers: self, user, bytes })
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
            // The events of one connection, channel or user keep their order.
            let keys = [&event.client, event.kind.channel().unwrap_or_default(), &event.user];
            let key = keys.into_iter().find(|key| !key.is_empty()).unwrap_or(&event.node_uid);
            self.writer
                .write(Record { key: key.into(), payload: event_json(event, self.binary).into() })
        });
        for written in join_all(writes).await {
            match written {
                Ok(()) => {}
                Err(WriteError::Unavailable(cause)) => return Err(cause.into()),
                // Trying it again would hold up all later events for ever.
                Err(WriteError::Refused(cause)) => {
                    tracing::warn_span!("write", cause).in_scope(|| DROPPED.log(Instant::now()));
                }
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_user_who_has_taken_a_share_leaves_others_theirs() {
        let writers = Writers::default();
        let taken = writers.share("flooder", MAX_SHARE + 1).unwrap();
        assert!(writers.share("flooder", 1).is_err() && writers.share("ann", 1).is_ok());
        drop(taken);
        assert!(writers.shares.lock().is_empty());
    }
}
