use std::io;

use crate::HandOverError;

/// Why a server did not start. It displays as one line, cause included.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum StartError {
    /// An address could not be resolved or bound.
    #[error("cannot listen on {address}: {cause}")]
    #[non_exhaustive]
    Listen {
        /// The address as it was given.
        address: String,
        /// What the system said.
        cause: io::Error,
    },
    /// The server that runs could not be replaced, and serves on.
    #[error("cannot take over: {0}")]
    TakeOver(HandOverError),
    /// No listener was added.
    #[error("a server needs at least one listener")]
    NoListener,
    /// A setting is out of range, or the system refused a thread or a descriptor.
    #[error("cannot start the server: {0}")]
    System(io::Error),
}

impl From<io::Error> for StartError {
    fn from(error: io::Error) -> Self {
        Self::System(error)
    }
}
