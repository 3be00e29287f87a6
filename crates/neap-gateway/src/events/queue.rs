//! The events that wait for the backend, bounded in bytes.

use std::collections::VecDeque;
use std::mem;

use neap_engine::NodeId;

use super::usage::{Sender, Usage};
use crate::model::{Event, EventKind, Subject};

/// The queue's size in bytes. It holds a disconnect for each of 150,000 connections.
pub(super) const MAX_QUEUED: usize = 64 << 20;

/// Clients choose how many messages they send, so those must leave room for the other events.
const MAX_MESSAGES: usize = MAX_QUEUED / 2;
/// In an overflow, a sender that holds more than this loses its events before anybody else does.
const HEAVY: usize = MAX_QUEUED / 4;
/// A batch's size in bytes, below the 100 kB that common web frameworks accept. A larger event is
/// sent alone.
pub(super) const MAX_BATCH: usize = 64 << 10;

#[derive(Debug, Default)]
pub(super) struct Queue {
    events: VecDeque<Event>,
    usage: Usage,
    /// The latest sender that was found to hold more than [`HEAVY`].
    heavy_sender: Option<Sender>,
    /// How many events were dropped since the last batch was taken.
    dropped: u64,
    /// How many recorded events the last batch holds, or reports as a gap.
    taken: u64,
    /// The last batch that was taken, until it is accepted or withdrawn.
    batch: Vec<Event>,
    /// Whether delivery is paused, because earlier events were withdrawn and may be restored.
    is_held: bool,
}

impl Queue {
    /// A sender may hold a quarter of what is still free for messages. So each further flooder gets
    /// less, and one who holds little always finds room.
    pub(super) fn has_room_for_message(&self, sender: Subject<'_>, bytes: usize) -> bool {
        let free = MAX_MESSAGES.saturating_sub(self.usage.messages);
        bytes <= free && self.usage.of(self.usage.sender(sender.user, sender.ip)) <= free / 4
    }

    /// Returns how many older events had to make room.
    pub(super) fn push(&mut self, event: Event) -> u64 {
        let sender = self.usage.sender_of(&event);
        self.usage.add(&event);
        self.events.push_back(event);
        if self.usage.of(sender) > HEAVY {
            self.heavy_sender = Some(sender);
        }
        let before = self.events.len();
        while self.usage.total > MAX_QUEUED {
            match self.heavy_sender.take().filter(|&sender| self.usage.of(sender) > HEAVY) {
                Some(sender) => self.drop_oldest_of(sender),
                None => drop(self.pop()),
            }
        }
        let dropped = (before - self.events.len()) as u64;
        self.dropped += dropped;
        dropped
    }

    /// Drops the sender's oldest events. It drops many at once, since finding them takes a pass
    /// over the whole queue.
    fn drop_oldest_of(&mut self, sender: Sender) {
        self.events.retain(|event| {
            let goes = self.usage.sender_of(event) == sender && self.usage.of(sender) > HEAVY / 2;
            if goes {
                self.usage.remove(event);
            }
            !goes
        });
    }

    /// Takes the oldest events, with a gap in front if any were dropped. The previous batch must
    /// have been accepted.
    pub(super) fn next_batch(&mut self, node: &NodeId) -> Vec<Event> {
        let mut batch = Vec::new();
        if self.is_held {
            return batch;
        }
        self.taken = mem::take(&mut self.dropped);
        if self.taken > 0 {
            batch.push(Event::new(node, Subject::default(), EventKind::Gap { count: self.taken }));
        }
        let before = self.usage.total;
        while let Some(next) = self.events.front()
            && (batch.is_empty() || before - self.usage.total + next.bytes() <= MAX_BATCH)
        {
            batch.extend(self.pop());
            self.taken += 1;
        }
        if self.events.is_empty() {
            // This frees the memory that the queue took during an outage.
            (self.events, self.usage) = Default::default();
        }
        self.batch = batch.clone();
        batch
    }

    pub(super) fn has_batch(&self) -> bool {
        !self.batch.is_empty()
    }

    /// Takes all that the backend has not accepted.
    pub(super) fn withdraw(&mut self, node: &NodeId) -> Vec<Event> {
        let Self { events, dropped, batch, .. } =
            mem::replace(self, Self { is_held: true, ..Self::default() });
        let gap = EventKind::Gap { count: dropped };
        let gap = (dropped > 0).then(|| Event::new(node, Subject::default(), gap));
        batch.into_iter().chain(gap).chain(events).collect()
    }

    /// Puts `events` ahead of those that wait.
    pub(super) fn restore(&mut self, events: Vec<Event>) {
        self.is_held = false;
        events.iter().for_each(|event| self.usage.add(event));
        events.into_iter().rev().for_each(|event| self.events.push_front(event));
    }

    /// How many recorded events the backend has neither accepted nor been told of by a gap.
    pub(super) fn undelivered(&self) -> u64 {
        self.taken + self.dropped + self.events.len() as u64
    }

    pub(super) fn len(&self) -> usize {
        self.batch.len() + self.events.len()
    }

    fn pop(&mut self) -> Option<Event> {
        self.events.pop_front().inspect(|event| self.usage.remove(event))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn subject(user: &str) -> Subject<'_> {
        Subject { user, ..Subject::default() }
    }

    #[test]
    fn many_flooders_leave_room_for_another_users_message() {
        let (mut queue, data) = (Queue::default(), bytes::Bytes::from(vec![b'1'; 60_000]));
        for flooder in (0..100).map(|number| number.to_string()) {
            while queue.has_room_for_message(subject(&flooder), data.len()) {
                let kind = EventKind::Message { data: data.clone() };
                assert_eq!(queue.push(Event::new(&NodeId::default(), subject(&flooder), kind)), 0);
            }
            if flooder == "15" {
                assert!(queue.has_room_for_message(subject("ann"), data.len()));
            }
        }
        assert!(queue.usage.total <= MAX_MESSAGES + data.len());
    }

    #[test]
    fn a_user_who_overflows_the_queue_by_reconnecting_loses_only_their_own_events() {
        let (mut queue, device) = (Queue::default(), "d".repeat(50_000));
        let connect = |subject| Event::new(&NodeId::default(), subject, EventKind::Connect);
        let mut dropped = 0;
        for _ in 0..3000 {
            dropped += queue.push(connect(subject("ann")));
            dropped += queue.push(connect(Subject { device: &device, ..subject("flooder") }));
        }
        assert!(dropped > 0);
        assert_eq!(queue.events.iter().filter(|event| event.user == "ann").count(), 3000);
        assert_eq!(queue.undelivered(), 6000);
    }
}
