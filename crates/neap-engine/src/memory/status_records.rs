//! What the memory engine knows of statuses and confirmations, apart from the connections' holds.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::expiring::Expiring;

use crate::{Change, Held, Position};

/// When there are more users than this, the one who was seen longest ago is forgotten.
const MAX_LAST_SEEN: usize = 10_000_000;

/// A channel, and the position of one of its publications.
pub(super) type Publication = (Arc<str>, Position);

#[derive(Debug, Clone)]
pub(super) struct StatusRecords {
    /// The users who are still online and the channels that are still occupied, although nobody
    /// holds them. Each has its whole `linger`.
    pub(super) lingering: Expiring<Duration, Held>,
    /// When each user's last connection ended, in milliseconds since 1970.
    pub(super) last_seen: Expiring<u64>,
    pub(super) unconfirmed: Expiring<(), Publication>,
    /// The publications that have been logged as delivered or undelivered.
    pub(super) decided: Expiring<()>,
    /// The changes that have not been reported, oldest first.
    pub(super) log: VecDeque<Change>,
    /// How many changes before those have been dropped.
    pub(super) lost: u64,
}

impl Default for StatusRecords {
    fn default() -> Self {
        let (lingering, unconfirmed, decided, log) = Default::default();
        Self {
            lingering,
            last_seen: Expiring::new(MAX_LAST_SEEN),
            unconfirmed,
            decided,
            log,
            lost: 0,
        }
    }
}

impl StatusRecords {
    pub(super) fn is_empty(&self) -> bool {
        self.lingering.is_empty()
            && self.last_seen.is_empty()
            && self.unconfirmed.is_empty()
            && self.decided.is_empty()
            && self.log.is_empty()
    }

    /// Continues with a later copy, in which `last_seen` and `decided` may hold only what is new.
    pub(super) fn continue_with(&mut self, later: Self) {
        self.last_seen.merge(later.last_seen);
        self.decided.merge(later.decided);
        (self.lingering, self.unconfirmed) = (later.lingering, later.unconfirmed);
        (self.log, self.lost) = (later.log, later.lost);
    }

    pub(super) fn next_expiry(&self) -> Option<Instant> {
        let Self { lingering, last_seen, unconfirmed, decided, .. } = self;
        let changes = [lingering.next_expiry(), unconfirmed.next_expiry()];
        changes.into_iter().chain([last_seen.next_expiry(), decided.next_expiry()]).flatten().min()
    }
}
