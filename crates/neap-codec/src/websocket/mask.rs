/// A masking key, rotated so that its lowest byte applies to the next byte of the payload.
#[derive(Debug, Clone, Copy)]
pub(super) struct Mask(u32);

impl Mask {
    #[inline]
    pub(super) fn new(key: [u8; 4]) -> Self {
        Self(u32::from_le_bytes(key))
    }

    pub(super) fn key(self) -> [u8; 4] {
        self.0.to_le_bytes()
    }

    /// Masks or unmasks the next piece of a payload. Whole words go first, which vectorises.
    #[inline]
    pub(super) fn apply(&mut self, bytes: &mut [u8]) {
        let (words, tail) = bytes.as_chunks_mut();
        for word in words {
            *word = (u32::from_le_bytes(*word) ^ self.0).to_le_bytes();
        }
        for byte in tail {
            *byte ^= self.0 as u8;
            self.0 = self.0.rotate_right(8);
        }
    }
}
