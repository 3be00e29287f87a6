use std::{fmt, io};

use crate::Idle;

/// Any error of a handler or stage, so that `?` works on all of them.
pub type Error = Box<dyn std::error::Error + Send + Sync>;

/// What handlers and stages return. An error that nobody handles closes the connection.
pub type Result<T = (), E = Error> = std::result::Result<T, E>;

/// The errors that a channel raises itself.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ChannelError {
    /// The connection's output has ended, so this write or flush cannot succeed.
    #[error("the connection is closed for writing")]
    Closed,
    /// A stage still asks for more input, with more than its own maximum buffered.
    #[error("an unfinished message is longer than {max} bytes")]
    #[non_exhaustive]
    TooMuchInput {
        /// The stage's [`max_buffered`](crate::Stage::max_buffered).
        max: usize,
    },
    /// A codec gave a message without consuming a byte, and would do so for ever.
    #[error("the codec returned a message without consuming input")]
    NoProgress,
    /// A stage's [`timeout`](crate::Stage::timeout) did not move its deadline on, so it would be
    /// called for ever.
    #[error("a stage left its deadline in the past")]
    StuckDeadline,
    /// A connection was handed over to a pipeline with other stages than it had.
    #[error("the pipeline does not have the stages that the connection was exported with")]
    NotImportable,
    /// A codec held further messages in a buffer of its own, where they would have stayed until the
    /// peer sent more.
    #[error(
        "the codec keeps messages in a buffer of its own: leave them in `Input`, or implement `Stage`"
    )]
    KeptMessages,
}

/// Why a connection ended.
///
/// The first cause counts, with two exceptions for an orderly close. One that fails to hand its
/// output to the kernel reports that failure, and one that the server cuts short reports
/// [`Forced`](Self::Forced) or [`Shutdown`](Self::Shutdown).
#[derive(Debug)]
#[non_exhaustive]
pub enum CloseReason {
    /// This side closed it gracefully.
    Local,
    /// The peer ended its output.
    Peer,
    /// This side closed it gracefully, in answer to a drain.
    Drained,
    /// This side aborted it.
    Aborted,
    /// A handler or stage returned this error.
    Error(Error),
    /// The transport failed, most often by a reset.
    Io(io::Error),
    /// The peer read too slowly, and output passed [`Limits::max_queued`](crate::Limits::max_queued).
    Overflow,
    /// The peer did not take the remaining output within [`Limits::linger`](crate::Limits::linger).
    Lingered,
    /// The handler closed it gracefully from [`Handler::idle`](crate::Handler::idle).
    Idle(Idle),
    /// The peer took no output for the [write timeout](crate::Context::set_write_timeout).
    WriteTimeout,
    /// A handler, a stage or a future whose output was awaited panicked.
    Panicked,
    /// A drain aborted it, because it did not close in time.
    Forced,
    /// The connection's loop stopped.
    Shutdown,
}

impl CloseReason {
    /// Whether one side chose to end the connection and nothing went wrong.
    pub fn is_orderly(&self) -> bool {
        matches!(self, Self::Local | Self::Peer | Self::Drained)
    }

    /// One word from a fixed set, fit for a metric's label.
    pub fn label(&self) -> &'static str {
        match self {
            Self::Local => "local",
            Self::Peer => "peer",
            Self::Drained => "drained",
            Self::Aborted => "aborted",
            Self::Error(_) => "error",
            Self::Io(_) => "io",
            Self::Overflow => "overflow",
            Self::Lingered => "lingered",
            Self::Idle(Idle::Reader) => "reader_idle",
            Self::Idle(Idle::Writer) => "writer_idle",
            Self::Idle(Idle::All) => "all_idle",
            Self::WriteTimeout => "write_timeout",
            Self::Panicked => "panicked",
            Self::Forced => "forced",
            Self::Shutdown => "shutdown",
        }
    }

    /// A copy, in which an error keeps only its text and, from the transport, its kind.
    pub(crate) fn duplicate(&self) -> Self {
        match self {
            Self::Local => Self::Local,
            Self::Peer => Self::Peer,
            Self::Drained => Self::Drained,
            Self::Aborted => Self::Aborted,
            Self::Error(error) => Self::Error(error.to_string().into()),
            Self::Io(error) => Self::Io(io::Error::new(error.kind(), error.to_string())),
            Self::Overflow => Self::Overflow,
            Self::Lingered => Self::Lingered,
            Self::Idle(kind) => Self::Idle(*kind),
            Self::WriteTimeout => Self::WriteTimeout,
            Self::Panicked => Self::Panicked,
            Self::Forced => Self::Forced,
            Self::Shutdown => Self::Shutdown,
        }
    }
}

impl std::error::Error for CloseReason {}

impl fmt::Display for CloseReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Error(error) => write!(f, "error: {error}"),
            Self::Io(error) => write!(f, "io: {error}"),
            other => f.write_str(other.label()),
        }
    }
}
