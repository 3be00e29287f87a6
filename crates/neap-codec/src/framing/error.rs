use neap_channel::Result;

/// Why a frame could not be read or written.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum FrameError {
    /// A frame is longer than the maximum, which is this many bytes.
    #[error("a frame is longer than {0} bytes")]
    TooLong(usize),
    /// A frame lacks some of the bytes that every frame has, which are this many.
    #[error("a frame is shorter than {0} bytes")]
    TooShort(usize),
    /// A length field is negative, or says that the frame ends inside its header.
    #[error("a frame's length is negative")]
    NegativeLength,
    /// The length of an outgoing frame cannot be put in a field of this many bytes.
    #[error("a frame's length does not fit in a {0}-byte field")]
    LengthDoesNotFit(usize),
    /// A varint has more than 31 bits. The next frame cannot be found, so the connection closes.
    #[error("a frame's varint length has more than 31 bits")]
    BadVarint,
    /// A line is not UTF-8.
    #[error("a line is not UTF-8")]
    InvalidUtf8,
    /// The peer would find a line ending or a delimiter inside this outgoing frame.
    #[error("an outgoing frame contains its own delimiter")]
    ContainsDelimiter,
}

impl FrameError {
    /// Returns this error. It is a cold function so that inlined callers do not contain the boxing.
    #[cold]
    pub(super) fn raise<T>(self) -> Result<T> {
        Err(self.into())
    }
}
