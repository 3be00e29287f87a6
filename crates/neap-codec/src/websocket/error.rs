use super::Close;

/// How the peer broke the protocol or a limit. It is sent a close frame with
/// [`close_code`](Self::close_code), and the connection closes with this error.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ProtocolError {
    /// A frame has an RSV bit set that no agreed extension allows there.
    #[error("a WebSocket frame has a reserved bit set")]
    ReservedBits,
    /// A frame has this reserved opcode.
    #[error("a WebSocket frame has the unknown opcode {0}")]
    UnknownOpcode(u8),
    /// A client's frame is not masked.
    #[error("a WebSocket frame from the client is not masked")]
    Unmasked,
    /// A server's frame is masked.
    #[error("a WebSocket frame from the server is masked")]
    Masked,
    /// A length is not in its shortest form, or has its top bit set.
    #[error("the length of a WebSocket frame is badly encoded")]
    BadLength,
    /// A ping, pong or close frame lacks the FIN bit.
    #[error("a WebSocket control frame is fragmented")]
    FragmentedControl,
    /// A ping, pong or close frame carries more than 125 bytes.
    #[error("a WebSocket control frame is longer than 125 bytes")]
    ControlTooLong,
    /// A continuation frame came with no message to continue.
    #[error("a WebSocket continuation frame has no message to continue")]
    UnexpectedContinuation,
    /// A message began before the last fragment of the previous one.
    #[error("a WebSocket message began inside another")]
    ExpectedContinuation,
    /// A close frame carries one byte, which is half a code.
    #[error("a WebSocket close frame has half a code")]
    TruncatedCloseCode,
    /// A close frame has this code, which may not be sent.
    #[error("a WebSocket close frame has the invalid code {0}")]
    BadCloseCode(u16),
    /// A text message or a close reason is not UTF-8.
    #[error("WebSocket text is not UTF-8")]
    InvalidUtf8,
    /// A message is longer than this many bytes.
    #[error("a WebSocket message is longer than {0} bytes")]
    MessageTooLong(usize),
    /// A compressed message cannot be inflated.
    #[error("a compressed WebSocket message is not valid deflate data")]
    InvalidDeflate,
}

impl ProtocolError {
    /// The code that the peer is sent: 1007 for bad text or data, 1009 for a long message, or else 1002.
    pub fn close_code(&self) -> u16 {
        match self {
            Self::InvalidUtf8 | Self::InvalidDeflate => Close::INVALID_DATA,
            Self::MessageTooLong(_) => Close::TOO_BIG,
            _ => Close::PROTOCOL_ERROR,
        }
    }
}

/// Why an [`Outbound`](super::Outbound) could not be written. Nothing of it was sent.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum WriteError {
    /// The handshake is not over. This happens only to a write from an event that comes before it.
    #[error("the WebSocket handshake is not over")]
    NotOpen,
    /// A close frame has been written, and nothing may follow it.
    #[error("a WebSocket close frame has been sent already")]
    AfterClose,
    /// A fragmented message is unfinished. Only its own fragments and control frames may follow.
    #[error("a fragmented WebSocket message must be finished before another begins")]
    InsideMessage,
    /// The bytes given to [`Outbound::text`](super::Outbound::text) are not UTF-8.
    #[error("outgoing WebSocket text is not UTF-8")]
    InvalidUtf8,
    /// A ping or pong carries more than 125 bytes.
    #[error("a WebSocket ping or pong is longer than 125 bytes")]
    ControlTooLong,
    /// This close code may not be sent.
    #[error("{0} is not a WebSocket close code that may be sent")]
    BadCloseCode(u16),
    /// A close reason is longer than 123 bytes.
    #[error("a WebSocket close reason is longer than 123 bytes")]
    ReasonTooLong,
}
