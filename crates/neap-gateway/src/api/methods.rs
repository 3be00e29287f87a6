//! From a method's name and JSON to its result, and the checks that the methods share.

use std::time::Instant;

use neap_protocol::Error;
use serde::Serialize;

use super::budget::Budget;
use super::request::Body;
use super::{Empty, commands, nodes, publish, reading};
use crate::channel::{Channel, Denied};
use crate::json::{self, Fields};
use crate::node::Node;

/// How many calls to the engine one broadcast or batch has under way, so that others get a turn.
pub(super) const CONCURRENCY: usize = 64;

#[derive(Debug)]
pub(super) enum Failure {
    /// The JSON is not a request of this method.
    Malformed(String),
    Refused(Error),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Refused(error)
    }
}

impl From<json::Error> for Failure {
    fn from(error: json::Error) -> Self {
        Self::Malformed(error.to_string())
    }
}

impl Failure {
    /// For a call that has no HTTP status of its own.
    pub(super) fn into_error(self) -> Error {
        match self {
            Self::Malformed(problem) => bad_request(&problem),
            Self::Refused(error) => error,
        }
    }
}

/// Runs any method but `batch`, and gives the JSON of its result.
pub(super) async fn call(
    node: &Node,
    method: &str,
    text: &[u8],
    budget: &Budget,
) -> Result<Vec<u8>, Failure> {
    let body = Body::new(node, method, text);
    let result = match method {
        "publish" => encode(publish::publish(node, body.read(publish::PUBLISH)?).await?),
        "broadcast" => {
            encode(publish::broadcast(node, body.read(publish::BROADCAST)?, budget).await?)
        }
        "subscribe" => encode(commands::subscribe(node, body).await?),
        "refresh" => encode(commands::refresh(node, body).await?),
        "unsubscribe" => encode(commands::unsubscribe(node, body).await?),
        "disconnect" => encode(commands::disconnect(node, body).await?),
        "presence" => {
            let request = body.read(reading::CHANNEL)?;
            budget.read(|room| reading::presence(node, request, room)).await
        }
        "presence_stats" => {
            encode(reading::presence_stats(node, body.read(reading::CHANNEL)?).await?)
        }
        "history" => {
            let request = body.read(Fields::ALL)?;
            budget.read(|room| reading::history(node, request, room)).await
        }
        "history_remove" => encode(reading::history_remove(node, body).await?),
        "channels" => {
            let request = body.read(Fields::ALL)?;
            budget.read(|_| nodes::channels(node, request)).await
        }
        "connections" => {
            let request = body.read(Fields::ALL)?;
            budget.read(|_| nodes::connections(node, request)).await
        }
        "info" => {
            let Empty {} = body.read(Fields::ALL)?;
            budget.read(|_| nodes::info(node)).await
        }
        _ => Err(Error::method_not_found()),
    };
    Ok(result?)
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

/// Tells the operator, if a setting is behind it.
pub(super) fn logged(Denied(error, refusal): Denied) -> Error {
    if let Some(refusal) = refusal {
        refusal.log(Instant::now());
    }
    error
}

pub(super) fn resolve<'a>(node: &'a Node, name: &'a str) -> Result<Channel<'a>, Error> {
    Channel::resolve(name, &node.settings).map_err(|denied| match denied {
        Denied(_, None) => bad_request("a channel's name must be 1 to 255 bytes of ASCII"),
        denied => logged(denied),
    })
}
