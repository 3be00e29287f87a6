//! Finds the queued output that several connections share, so that it is sent only once.
//!
//! Entries share memory if their addresses overlap. They need not be equal: a connection that has
//! sent a part of a broadcast holds only the rest of it.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;

/// The blocks of memory that more than one queued entry points into, in the order of their addresses.
/// A block's index is its id on the link.
#[derive(Debug, Default)]
pub(super) struct SharedOutput(Vec<Block>);

#[derive(Debug)]
struct Block {
    start: usize,
    end: usize,
    /// The block's entries, which cover it without a gap. Holding them keeps their addresses from
    /// being reused.
    parts: Vec<Bytes>,
    is_shared: bool,
    is_sent: AtomicBool,
}

impl SharedOutput {
    pub(super) fn find(mut entries: Vec<Bytes>) -> Self {
        entries.sort_unstable_by_key(|entry| entry.as_ptr());
        let mut blocks: Vec<Block> = Vec::new();
        for entry in entries {
            let (start, end) = addresses(&entry);
            match blocks.last_mut().filter(|block| start < block.end) {
                Some(block) => {
                    block.is_shared = true;
                    if end > block.end {
                        block.parts.push(entry.slice(block.end - start..));
                        block.end = end;
                    }
                }
                None => {
                    let (parts, is_sent) = (vec![entry], AtomicBool::new(false));
                    blocks.push(Block { start, end, parts, is_shared: false, is_sent });
                }
            }
        }
        blocks.retain(|block| block.is_shared);
        Self(blocks)
    }

    /// The id of the block that holds `entry`, and where in the block it starts.
    pub(super) fn locate(&self, entry: &Bytes) -> Option<(usize, usize)> {
        let (start, end) = addresses(entry);
        let id = self.0.partition_point(|block| block.start <= start).checked_sub(1)?;
        (end <= self.0[id].end).then(|| (id, start - self.0[id].start))
    }

    /// The block's bytes, for the first caller only.
    pub(super) fn take_unsent(&self, id: usize) -> Option<Bytes> {
        let Block { parts, is_sent, .. } = &self.0[id];
        (!is_sent.swap(true, Relaxed)).then(|| match &parts[..] {
            [whole] => whole.clone(),
            parts => parts.concat().into(),
        })
    }
}

fn addresses(entry: &Bytes) -> (usize, usize) {
    let range = entry.as_ptr_range();
    (range.start.addr(), range.end.addr())
}
