/// The bytes of a message, which may hold secrets. They are overwritten before their memory is freed.
#[derive(Default)]
pub(super) struct Wiped(Vec<u8>);

impl Wiped {
    /// Grows to `length` of the `total` bytes to come, and returns the part that is new.
    pub(super) fn grow(&mut self, length: usize, total: usize) -> &mut [u8] {
        let start = self.0.len();
        // A vector that grew by itself would leave its old contents behind.
        if length > self.0.capacity() {
            let mut larger = Vec::with_capacity(total.min(2 * length));
            larger.extend_from_slice(&self.0);
            *self = Self(larger);
        }
        self.0.resize(length, 0);
        &mut self.0[start..]
    }
}

impl From<Vec<u8>> for Wiped {
    fn from(bytes: Vec<u8>) -> Self {
        Self(bytes)
    }
}

impl AsRef<[u8]> for Wiped {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

/// `Zeroize` writes a byte at a time, which would lengthen the pause.
impl Drop for Wiped {
    fn drop(&mut self) {
        self.0.fill(0);
        zeroize::optimization_barrier(self.0.as_slice());
    }
}
