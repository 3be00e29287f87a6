//! All that a snapshot holds, in one piece.

use std::io;

use tokio::time::Instant;

use super::consumed::Partitions;
use super::denials::Denials;
use super::expiring::Expiring;
use super::heap;
use super::snapshot::{self, Moment, ReadError};
use super::status_records::StatusRecords;
use super::streams::Streams;
use crate::Position;
use crate::digest::Digest;

/// The memory that one idempotency key takes. All keys together may take as much as history.
const KEY_BYTES: usize = heap::tree_entry::<(Digest, Instant, Option<Position>)>()
    + heap::tree_entry::<(Instant, Digest)>();

/// There is room for this many idempotency keys, however small the history is.
const MIN_KEYS: usize = 100_000;

pub(super) const MAX_BLOCKS: usize = 1_000_000;

pub(super) fn max_keys(max_history: usize) -> usize {
    (max_history / KEY_BYTES).max(MIN_KEYS)
}

/// What outlives the process. Presence and devices end with their connections.
#[derive(Debug, Default)]
pub struct Contents {
    pub(super) streams: Streams,
    pub(super) keys: Expiring<Option<Position>>,
    pub(super) blocks: Expiring<()>,
    pub(super) consumed: Partitions,
    pub(super) denials: Denials,
    pub(super) status: StatusRecords,
}

impl Contents {
    /// Reads a snapshot, less what has expired and the history that does not fit in `max_history`.
    pub fn read(input: impl io::Read, max_history: usize) -> Result<Self, ReadError> {
        snapshot::read(input, max_history, Moment::now())
    }

    /// Writes a snapshot.
    pub fn write(&self, output: impl io::Write) -> io::Result<()> {
        snapshot::write(self, output, Moment::now())
    }

    /// How many channels have a position.
    pub fn channels(&self) -> usize {
        self.streams.iter().len()
    }
}
