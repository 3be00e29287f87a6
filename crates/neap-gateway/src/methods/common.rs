//! What all methods share: their context, their failures and their checks.

use std::time::{Instant, UNIX_EPOCH};

use neap_engine::{Consumed, Engine, Example, PageQuery};
use neap_protocol::Error;
use serde::{Deserialize, Serialize};

use crate::channel::{Channel, Denied};
use crate::json;
use crate::model::MAX_PAGE;
use crate::settings::{LiveSettings, Settings};

/// All that a method works with.
#[derive(Debug, Clone)]
pub(crate) struct Context {
    pub(crate) settings: LiveSettings,
    pub(crate) engine: Engine,
    /// The place in a queue that the call comes from.
    pub(crate) consumed: Option<Consumed>,
}

impl Context {
    /// Runs a call that has no caller's address, so that its refusals can still name their channel.
    pub(crate) fn with_example<F: Future>(&self, call: F) -> impl Future<Output = F::Output> {
        Example::blank(self.engine.tracer()).during_future(call)
    }
}

/// The body of every answer, unless the caller asks for errors as HTTP statuses.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Answer<T> {
    Result(T),
    Error(Error),
}

/// A request or a result with no fields.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Empty {}

/// How many calls to the engine one broadcast or batch may have in flight, so that it cannot crowd
/// out others.
pub(super) const CONCURRENCY: usize = 64;

#[derive(Debug)]
pub(crate) enum MethodError {
    /// The JSON is not a request of this method.
    Malformed(String),
    Refused(Error),
}

impl From<Error> for MethodError {
    fn from(error: Error) -> Self {
        Self::Refused(error)
    }
}

impl From<json::Error> for MethodError {
    fn from(error: json::Error) -> Self {
        Self::Malformed(error.to_string())
    }
}

impl MethodError {
    /// Converts it to a protocol error, for a call that has no HTTP status of its own.
    pub(crate) fn into_error(self) -> Error {
        match self {
            Self::Malformed(problem) => bad_request(&problem),
            Self::Refused(error) => error,
        }
    }
}

pub(super) fn encode(result: impl Serialize) -> Result<Vec<u8>, Error> {
    serde_json::to_vec(&result).map_err(|error| because(Error::internal(), &error.to_string()))
}

/// Adds the cause to an error's message.
pub(super) fn because(error: Error, cause: &str) -> Error {
    let message = format!("{}: {cause}", error.message);
    error.message(message)
}

pub(super) fn bad_request(cause: &str) -> Error {
    because(Error::bad_request(), cause)
}

/// Returns the error, and logs the refusal with its channel if a setting caused it.
pub(super) fn logged(channel: &str, Denied(error, refusal): Denied) -> Error {
    if let Some(refusal) = refusal {
        Example::amend(|about| about.channel = channel.to_owned().into());
        refusal.log(Instant::now());
        Example::amend(|about| about.channel = "".into());
    }
    error
}

/// Seconds since 1970.
pub(super) fn unix_time() -> u64 {
    UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()
}

/// A `limit` that is absent or not above zero gives the largest page. An empty `cursor` is none.
pub(super) fn page_query(limit: Option<i64>, cursor: Option<String>) -> PageQuery {
    let limit = limit.and_then(|it| usize::try_from(it).ok()).filter(|&it| it > 0);
    PageQuery {
        limit: limit.map_or(MAX_PAGE, |it| it.min(MAX_PAGE)),
        cursor: cursor.filter(|it| !it.is_empty()),
    }
}

pub(super) fn resolve<'a>(settings: &'a Settings, name: &'a str) -> Result<Channel<'a>, Error> {
    Channel::resolve(name, settings).map_err(|denied| match denied {
        Denied(_, None) => bad_request("a channel's name must be 1 to 255 bytes of ASCII"),
        denied => logged(name, denied),
    })
}
