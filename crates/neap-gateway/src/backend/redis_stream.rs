//! Events that go to a Redis Stream in place of a URL.

use neap_engine::redis::EventStream;

use super::http::event_json;
use super::{Backend, Call, Event, Failure};

#[derive(Debug)]
pub(crate) struct StreamBackend {
    pub(crate) stream: EventStream,
    pub(crate) binary: bool,
}

impl Backend for StreamBackend {
    fn calls(&self) -> Vec<Call> {
        vec![Call::Events]
    }

    async fn events(&self, events: Vec<Event>) -> Result<(), Failure> {
        let entries = events.iter().map(|event| event_json(event, self.binary)).collect();
        self.stream.append(entries).await.map_err(|_| "Redis did not take them".into())
    }
}
