use std::ops::Deref;

const MAX_BYTES: usize = 64 * 1024;

/// From this size on, a write of its own is cheaper than a copy.
const LARGE_BYTES: usize = 32 * 1024;

/// The buffer that collects a round's small writes. One serves all the channels of a thread, since
/// it is empty between rounds.
#[derive(Debug, Default)]
pub struct Batch(Vec<u8>);

impl Batch {
    /// Adds `bytes`, unless they are large or it has no room. Says whether it did.
    #[inline]
    pub(crate) fn try_add(&mut self, bytes: &[u8]) -> bool {
        let fits = bytes.len() < LARGE_BYTES && self.0.len() + bytes.len() <= MAX_BYTES;
        if fits {
            self.0.extend_from_slice(bytes);
        }
        fits
    }

    #[inline]
    pub(crate) fn clear(&mut self) {
        self.0.clear();
    }
}

impl Deref for Batch {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.0
    }
}
