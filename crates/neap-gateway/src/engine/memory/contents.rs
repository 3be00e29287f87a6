use tokio::time::Instant;

use super::expiring::{Digest, Expiring};
use super::heap;
use super::streams::Streams;
use crate::engine::Position;

/// Keys may take as much memory again as history, at this much each,
const KEY_BYTES: usize = heap::tree_entry::<(Digest, Instant, Option<Position>)>()
    + heap::tree_entry::<(Instant, Digest)>();

/// and there is always room for this many.
const MIN_KEYS: usize = 100_000;

pub(super) const MAX_BLOCKS: usize = 1_000_000;

pub(super) fn max_keys(max_history: usize) -> usize {
    (max_history / KEY_BYTES).max(MIN_KEYS)
}

/// What outlives the process. Presence and devices end with their connections.
#[derive(Debug)]
pub(crate) struct Contents {
    pub(super) streams: Streams,
    pub(super) keys: Expiring<Option<Position>>,
    pub(super) blocks: Expiring<()>,
}

impl Contents {
    pub(super) fn new(max_history: usize) -> Self {
        Self {
            streams: Streams::new(max_history),
            keys: Expiring::new(max_keys(max_history)),
            blocks: Expiring::new(MAX_BLOCKS),
        }
    }
}
