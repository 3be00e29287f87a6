//! Events that go to a Redis Stream in place of a URL.

use super::client::{Client, op};
use super::default_deadline;
use crate::backend::{Backend, Call, Event, Failure, event_json};

#[derive(Debug)]
pub(crate) struct EventStream {
    pub(crate) client: Client,
    pub(crate) key: String,
    pub(crate) binary: bool,
}

impl Backend for EventStream {
    fn calls(&self) -> Vec<Call> {
        vec![Call::Events]
    }

    async fn events(&self, events: Vec<Event>) -> Result<(), Failure> {
        let mut record = op!("record", &self.key);
        record.arguments.extend(events.iter().map(|event| event_json(event, self.binary)));
        self.client
            .run(record, default_deadline())
            .await
            .map_err(|_| "Redis did not take them".into())
    }
}
