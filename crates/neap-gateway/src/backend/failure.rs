//! The two ways in which a call does not succeed: the backend says no, or it cannot say.

use std::{error, fmt};

use neap_protocol::{Disconnect, Error};

type Cause = Box<dyn error::Error + Send + Sync>;

/// A backend's "no", which the client is told.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Rejection {
    /// Fails the command. Unless it is `temporary`, an SDK does not retry a connect or subscribe.
    Error(Error),
    /// Closes the connection.
    Disconnect(Disconnect),
}

impl Rejection {
    /// Fails the command for good. Codes 400 to 1999 are free for applications.
    pub fn error(code: u32, message: impl Into<String>) -> Self {
        Self::Error(Error::new(code, message))
    }

    /// Fails the command for now, so that an SDK tries a connect or subscribe again.
    pub fn temporary(code: u32, message: impl Into<String>) -> Self {
        Self::Error(Error::new(code, message).temporary(true))
    }

    /// Closes the connection. An SDK comes back after 4000 to 4499, and not after 4500 to 4999.
    pub fn disconnect(code: u32, reason: impl Into<String>) -> Self {
        Self::Disconnect(Disconnect::new(code, reason))
    }
}

/// Why a method of a [`Backend`](super::Backend) did not succeed.
///
/// It is made, with `?` or `into`, from a [`Rejection`], which the client is told, or from any
/// error. That is logged, and the client gets the temporary error 100 in its place.
#[derive(Debug)]
pub struct Failure(pub(super) Result<Rejection, Cause>);

impl From<Rejection> for Failure {
    fn from(rejection: Rejection) -> Self {
        Self(Ok(rejection))
    }
}

impl<E: Into<Cause>> From<E> for Failure {
    fn from(error: E) -> Self {
        Self(Err(error.into()))
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Ok(Rejection::Error(Error { code, message, .. })) => {
                write!(f, "error {code}: {message}")
            }
            Ok(Rejection::Disconnect(Disconnect { code, reason, .. })) => {
                write!(f, "disconnect {code}: {reason}")
            }
            Err(cause) => cause.fmt(f),
        }
    }
}

impl Failure {
    /// The rejection that it was made from, if any: what a backend's own tests look at.
    pub fn rejection(&self) -> Option<&Rejection> {
        self.0.as_ref().ok()
    }

    /// The backend's rejection, if it is one that a client can be sent.
    pub(super) fn into_rejection(self) -> Result<Rejection, Cause> {
        match self.0? {
            Rejection::Error(Error { code: 0, .. }) => Err("its error has no code".into()),
            Rejection::Error(error) => {
                let usual = Error::new(error.code, error.message);
                let temporary = usual.temporary || error.temporary;
                Ok(Rejection::Error(usual.temporary(temporary)))
            }
            Rejection::Disconnect(Disconnect { code: code @ 3000..=4999, reason, .. }) => {
                // Some SDKs fail on an empty reason.
                let reason = if reason.is_empty() { "disconnected".into() } else { reason };
                Ok(Rejection::disconnect(code, reason))
            }
            Rejection::Disconnect(Disconnect { code, .. }) => {
                Err(format!("its disconnect code {code} is not from 3000 to 4999").into())
            }
        }
    }
}
