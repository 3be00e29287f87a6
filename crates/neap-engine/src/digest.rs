//! A short key that stands for long texts.

use aws_lc_rs::digest::{Context, SHA256};

use crate::shards::SHARDS;

/// Stands for a pair of texts, so that long ones cost no more than short ones. Snapshots hold these,
/// so how one is made is part of their format.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Digest(pub(crate) [u8; 16]);

impl Digest {
    pub(crate) fn of(first: &str, second: &str) -> Self {
        let mut hash = Context::new(&SHA256);
        hash.update(&(first.len() as u64).to_le_bytes());
        hash.update(first.as_bytes());
        hash.update(second.as_bytes());
        Self(*hash.finish().as_ref().first_chunk().expect("SHA-256 has 32 bytes"))
    }

    pub(crate) fn shard(self) -> usize {
        usize::from(self.0[0]) % SHARDS
    }
}
