use neap_channel::{Input, Result};

use super::FrameError;

#[track_caller]
pub(super) fn checked_max(bytes: usize) -> u32 {
    let range = 1..=i32::MAX as usize;
    assert!(range.contains(&bytes), "a frame size must be in {range:?}, not {bytes}");
    bytes as u32
}

/// The maximum for frames that announce their length, and the skipping of those above it.
///
/// It is packed because every connection holds one.
#[derive(Debug, Clone, Copy)]
#[repr(Rust, packed)]
pub(super) struct Limit {
    max: u32,
    to_skip: u32,
    pub(super) fail_fast: bool,
}

impl Limit {
    #[track_caller]
    pub(super) fn new(max: usize) -> Self {
        Self { max: checked_max(max), to_skip: 0, fail_fast: true }
    }

    #[inline]
    pub(super) fn max(&self) -> usize {
        self.max as usize
    }

    #[track_caller]
    pub(super) fn set_max(&mut self, max: usize) {
        self.max = checked_max(max);
    }

    #[inline]
    pub(super) fn is_skipping(&self) -> bool {
        self.to_skip > 0
    }

    /// Starts to skip the frame at the front of `input`, whose `header` has arrived.
    #[cold]
    pub(super) fn refuse<T>(
        &mut self,
        input: &mut Input<'_>,
        header: usize,
        body: u64,
    ) -> Result<Option<T>> {
        // An error that consumes nothing closes the connection.
        let Ok(body) = u32::try_from(body) else { return self.too_long() };
        input.skip(header);
        self.to_skip = body;
        if self.fail_fast { self.too_long() } else { Ok(None) }
    }

    #[cold]
    pub(super) fn skip<T>(&mut self, input: &mut Input<'_>) -> Result<Option<T>> {
        self.to_skip -= input.skip(self.to_skip as usize) as u32;
        if self.fail_fast || self.is_skipping() { Ok(None) } else { self.too_long() }
    }

    pub(super) fn too_long<T>(&self) -> Result<T> {
        FrameError::TooLong(self.max()).raise()
    }

    /// A connection cannot move while it skips a frame. That is too rare to need exported state.
    pub(super) fn export(&self) -> Option<Vec<u8>> {
        (!self.is_skipping()).then(Vec::new)
    }
}
