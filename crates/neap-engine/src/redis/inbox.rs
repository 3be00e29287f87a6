//! The messages that Redis has pushed and the loops have yet to be given.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use parking_lot::Mutex;
use redis::aio::AsyncPushSender;
use redis::{PushInfo, PushKind, Value};
use tokio::sync::Notify;
use tokio::time::timeout;

use super::wire;
use crate::Refusal;

/// Beyond this, channels' messages are dropped, and fetched from history later. Those for the node
/// itself have as much room again.
const MAX_BYTES: usize = 64 << 20;

/// How long the heartbeat's probes may stay away.
const SILENCE: Duration = Duration::from_secs(4);

const OVERFLOW: Refusal = Refusal::new("Redis sends more than this node can deliver", "threads");

#[derive(Debug)]
pub(super) enum Inbound {
    Message {
        topic: Vec<u8>,
        payload: Bytes,
    },
    /// Messages may be missing at this place.
    CatchUp,
}

impl Inbound {
    fn bytes(&self) -> usize {
        match self {
            Self::Message { topic, payload } => size_of::<Self>() + topic.len() + payload.len(),
            Self::CatchUp => 0,
        }
    }
}

#[derive(Debug, Clone)]
pub(super) struct Inbox(Arc<Shared>);

#[derive(Debug, Default)]
struct Shared {
    queue: Mutex<Queue>,
    filled: Notify,
    probed: Notify,
}

#[derive(Debug, Default)]
struct Queue {
    items: VecDeque<Inbound>,
    bytes: usize,
    /// Channels' messages are dropped until all that is queued has been taken.
    has_overflowed: bool,
}

impl Inbox {
    pub(super) fn new() -> Self {
        Self(Arc::default())
    }

    /// Where one connection puts its messages.
    pub(super) fn opening(&self, closed: Arc<Notify>) -> impl AsyncPushSender {
        let inbox = self.clone();
        move |PushInfo { kind, data }| {
            match (kind, <[_; 2]>::try_from(data)) {
                (PushKind::Disconnection, _) => closed.notify_one(),
                (PushKind::Message, Ok([Value::BulkString(topic), Value::BulkString(payload)])) => {
                    inbox.put(topic, payload.into());
                }
                _ => {}
            }
            Ok::<_, ()>(())
        }
    }

    fn put(&self, topic: Vec<u8>, payload: Bytes) {
        if payload == wire::PROBE {
            return self.0.probed.notify_one();
        }
        let mut queue = self.0.queue.lock();
        let limit = if wire::is_for_node(&payload) { 2 * MAX_BYTES } else { MAX_BYTES };
        if queue.bytes >= limit || (queue.has_overflowed && limit == MAX_BYTES) {
            queue.has_overflowed = true;
            return OVERFLOW.log(Instant::now());
        }
        let message = Inbound::Message { topic, payload };
        queue.bytes += message.bytes();
        queue.items.push_back(message);
        self.0.filled.notify_one();
    }

    pub(super) fn ask_to_catch_up(&self) {
        let mut queue = self.0.queue.lock();
        if !matches!(queue.items.back(), Some(Inbound::CatchUp)) {
            queue.items.push_back(Inbound::CatchUp);
        }
        self.0.filled.notify_one();
    }

    pub(super) async fn next(&self) -> Inbound {
        loop {
            if let Some(item) = self.take() {
                return item;
            }
            self.0.filled.notified().await;
        }
    }

    fn take(&self) -> Option<Inbound> {
        let mut queue = self.0.queue.lock();
        let Some(item) = queue.items.pop_front() else {
            queue.items.shrink_to(1024);
            return std::mem::take(&mut queue.has_overflowed).then_some(Inbound::CatchUp);
        };
        queue.bytes -= item.bytes();
        Some(item)
    }

    /// Ends when the probes have stopped coming.
    pub(super) async fn silence(&self) {
        while timeout(SILENCE, self.0.probed.notified()).await.is_ok() {}
    }
}
