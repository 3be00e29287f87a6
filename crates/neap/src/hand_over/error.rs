use std::io;
use std::time::Duration;

/// Why a hand-over did not happen. The old server serves on.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum HandOverError {
    /// The other process has given this reason.
    #[error("{0}")]
    Refused(String),
    /// The other process has closed the socket, or died.
    #[error("the other process has gone")]
    Gone,
    /// The other process, or a loop of this one, did nothing for this long.
    #[error("there was no answer within {0:?}")]
    TimedOut(Duration),
    /// The old server is stopping.
    #[error("the running server is draining")]
    Draining,
    /// An import function or the estate has failed, or the other process made no sense.
    #[error("{0}")]
    State(crate::Error),
    /// The system has refused something.
    #[error(transparent)]
    System(io::Error),
}

impl From<io::Error> for HandOverError {
    fn from(error: io::Error) -> Self {
        use io::ErrorKind::{BrokenPipe, ConnectionReset, UnexpectedEof};
        match error.kind() {
            BrokenPipe | ConnectionReset | UnexpectedEof => Self::Gone,
            _ => Self::System(error),
        }
    }
}
