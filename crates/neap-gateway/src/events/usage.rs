//! How much of the queue each sender's events take.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::net::IpAddr;

use crate::model::{Event, EventKind};

/// A hash of a user's id, or of an anonymous client's address. It outlasts a reconnect.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Sender(u64);

#[derive(Debug, Default)]
pub(super) struct Usage {
    /// The bytes of all events.
    pub(super) total: usize,
    /// The bytes of the `message` events.
    pub(super) messages: usize,
    by_sender: HashMap<Sender, usize>,
    hasher: RandomState,
}

impl Usage {
    pub(super) fn sender(&self, user: &str, ip: Option<IpAddr>) -> Sender {
        Sender(self.hasher.hash_one((user, ip.filter(|_| user.is_empty()))))
    }

    pub(super) fn sender_of(&self, event: &Event) -> Sender {
        self.sender(&event.user, event.ip)
    }

    pub(super) fn of(&self, sender: Sender) -> usize {
        self.by_sender.get(&sender).copied().unwrap_or_default()
    }

    pub(super) fn add(&mut self, event: &Event) {
        self.total += event.bytes();
        self.messages += message_bytes(event);
        *self.by_sender.entry(self.sender_of(event)).or_default() += event.bytes();
    }

    pub(super) fn remove(&mut self, event: &Event) {
        self.total -= event.bytes();
        self.messages -= message_bytes(event);
        let sender = self.sender_of(event);
        match self.of(sender) - event.bytes() {
            0 => self.by_sender.remove(&sender),
            rest => self.by_sender.insert(sender, rest),
        };
    }
}

fn message_bytes(event: &Event) -> usize {
    if matches!(event.kind, EventKind::Message { .. }) { event.bytes() } else { 0 }
}
