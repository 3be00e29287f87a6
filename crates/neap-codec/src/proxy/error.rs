use std::time::Duration;

/// Why no PROXY header could be read. The connection closes with this error.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ProxyError {
    /// The first bytes are something else: the peer is no proxy, or is not set to send the header.
    #[error("the connection does not begin with a PROXY header")]
    Missing,
    /// The header was not complete after this long.
    #[error("no complete PROXY header came within {0:?}")]
    TimedOut(Duration),
    /// The peer closed in the middle of the header.
    #[error("the connection ended inside its PROXY header")]
    Truncated,
    /// The header is longer than this many bytes.
    #[error("the PROXY header is longer than {0} bytes")]
    TooLong(usize),
    /// The header breaks the protocol, in the way that the text says.
    #[error("the PROXY header is malformed: {0}")]
    Malformed(String),
}
