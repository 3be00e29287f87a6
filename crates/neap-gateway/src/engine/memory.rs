//! The engine of a node that stands alone.

use std::rc::Rc;
use std::sync::Arc;

use neap_protocol::{Error, Publication};
use tokio::time::Instant;

use super::{Engine, Fanout};

#[derive(Debug)]
pub(crate) struct MemoryEngine {
    fanout: Rc<Fanout>,
}

impl MemoryEngine {
    pub(crate) fn new(fanout: Rc<Fanout>) -> Self {
        Self { fanout }
    }
}

impl Engine for MemoryEngine {
    async fn publish(
        &self,
        channel: Arc<str>,
        publication: Publication,
        deadline: Instant,
    ) -> Result<(), Error> {
        self.fanout.deliver(channel, deadline, || publication).await
    }

    async fn subscribe(&self, _channel: &str) -> Result<(), Error> {
        // Every publication passes through this node anyway.
        Ok(())
    }

    async fn unsubscribe(&self, _channel: &str) {}
}
