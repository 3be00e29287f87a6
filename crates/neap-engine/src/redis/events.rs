//! Events that go to a Redis Stream in place of a URL.

use super::client::{Client, op};
use crate::{Result, default_deadline};

/// It still works after a hand-over, so that the predecessor can deliver its last events.
#[derive(Debug)]
pub struct EventStream {
    pub(super) client: Client,
    pub(super) key: String,
}

impl EventStream {
    /// Adds each of `events` as one entry.
    pub async fn append(&self, events: Vec<Vec<u8>>) -> Result<()> {
        let record = op!("record", &self.key).with(events);
        self.client.run(record, default_deadline()).await
    }
}
