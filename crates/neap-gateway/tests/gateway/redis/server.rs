//! A `redis-server` of the test's own, and the gateways that use it.

use std::ops::{Deref, DerefMut};

use neap_engine::testing;
pub(super) use neap_engine::testing::Port;
use serde_json::Value;

use crate::harness::Gateway;

pub(super) struct Redis(testing::Redis);

impl Redis {
    pub(super) fn start(settings: &str) -> Self {
        Self(testing::Redis::start(settings))
    }

    pub(super) fn sentinel(master: &Self) -> Self {
        Self(testing::Redis::sentinel(master))
    }

    pub(super) fn node(&self, settings: &str) -> Gateway {
        Gateway::start(&(engine_at(self.address()) + settings))
    }

    /// What `backend.events_stream = 'events'` has received.
    pub(super) fn events(&self) -> Vec<Value> {
        let entries: Vec<redis::Value> = self.ask("XRANGE events - +");
        let event = |entry| {
            let (_id, (field, event)): (String, (String, String)) =
                redis::from_redis_value(entry).unwrap();
            assert_eq!(field, "event");
            serde_json::from_str(&event).unwrap()
        };
        entries.into_iter().map(event).collect()
    }
}

impl Deref for Redis {
    type Target = testing::Redis;

    fn deref(&self) -> &testing::Redis {
        &self.0
    }
}

impl DerefMut for Redis {
    fn deref_mut(&mut self) -> &mut testing::Redis {
        &mut self.0
    }
}

/// The settings for the server at `address`, which may begin with credentials.
pub(super) fn engine_at(address: impl std::fmt::Display) -> String {
    format!("engine.kind = 'redis'\nengine.url = 'redis://{address}'\n")
}
