//! The events that wait for the backend, bounded in bytes.

use std::collections::VecDeque;
use std::mem;

use super::{Event, EventKind, Subject};

/// Holds a disconnect for each of 150,000 connections.
pub(super) const MAX_QUEUED: usize = 64 << 20;

/// Below the 100 kB that common web frameworks accept. One larger event travels alone.
pub(super) const MAX_BATCH: usize = 64 << 10;

#[derive(Debug, Default)]
pub(super) struct Queue {
    events: VecDeque<Event>,
    bytes: usize,
    /// How many were dropped since the last batch was taken.
    dropped: u64,
    /// How many the last batch stands for.
    taken: u64,
    /// That batch, until it is accepted or withdrawn.
    batch: Vec<Event>,
    /// Earlier events have been withdrawn, and may come back.
    is_held: bool,
}

impl Queue {
    /// Returns how many older events had to make room.
    pub(super) fn push(&mut self, event: Event) -> u64 {
        self.bytes += event.weight();
        self.events.push_back(event);
        let before = self.dropped;
        while self.bytes > MAX_QUEUED {
            self.pop();
            self.dropped += 1;
        }
        self.dropped - before
    }

    /// The oldest events, after a gap for any that were dropped. The batch before has been accepted.
    pub(super) fn next_batch(&mut self, node: &str) -> Vec<Event> {
        let mut batch = Vec::new();
        if self.is_held {
            return batch;
        }
        self.taken = mem::take(&mut self.dropped);
        if self.taken > 0 {
            batch.push(Event::new(node, Subject::default(), EventKind::Gap { count: self.taken }));
        }
        let before = self.bytes;
        while let Some(next) = self.events.front()
            && (batch.is_empty() || before - self.bytes + next.weight() <= MAX_BATCH)
        {
            batch.extend(self.pop());
            self.taken += 1;
        }
        if self.events.is_empty() {
            // Gives back what an outage made it grow to.
            self.events = VecDeque::new();
        }
        self.batch = batch.clone();
        batch
    }

    pub(super) fn has_batch(&self) -> bool {
        !self.batch.is_empty()
    }

    /// Takes all that the backend has not accepted.
    pub(super) fn withdraw(&mut self, node: &str) -> Vec<Event> {
        let Self { events, dropped, batch, .. } =
            mem::replace(self, Self { is_held: true, ..Self::default() });
        let gap = EventKind::Gap { count: dropped };
        let gap = (dropped > 0).then(|| Event::new(node, Subject::default(), gap));
        batch.into_iter().chain(gap).chain(events).collect()
    }

    /// Puts `events` ahead of those that wait.
    pub(super) fn restore(&mut self, events: Vec<Event>) {
        self.is_held = false;
        self.bytes += events.iter().map(Event::weight).sum::<usize>();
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
        self.events.pop_front().inspect(|event| self.bytes -= event.weight())
    }
}
