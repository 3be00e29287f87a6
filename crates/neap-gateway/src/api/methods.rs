//! From a method's name and JSON to its result, and the checks that the methods share.

use std::time::Instant;

use neap_protocol::{Error, json};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::value::{RawValue, to_raw_value};

use super::{Empty, census, control, publish, reading};
use crate::channel::{Channel, Denied};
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

/// Any method but `batch`.
pub(super) async fn call(node: &Node, method: &str, body: &[u8]) -> Result<Box<RawValue>, Failure> {
    match method {
        "publish" => encode(publish::publish(node, parse(body)?).await?),
        "broadcast" => encode(publish::broadcast(node, parse(body)?).await?),
        // A subscription's terms and a refresh are written as in a backend's reply.
        "subscribe" => encode(control::subscribe(node, parse(body)?, parse(body)?).await?),
        "refresh" => encode(control::refresh(node, parse(body)?, parse(body)?).await?),
        "unsubscribe" => encode(control::unsubscribe(node, parse(body)?).await?),
        "disconnect" => encode(control::disconnect(node, parse(body)?).await?),
        "presence" => encode(reading::presence(node, parse(body)?).await?),
        "presence_stats" => encode(reading::presence_stats(node, parse(body)?).await?),
        "history" => encode(reading::history(node, parse(body)?).await?),
        "history_remove" => encode(reading::history_remove(node, parse(body)?).await?),
        "channels" => encode(census::channels(node, parse(body)?).await?),
        "connections" => encode(census::connections(node, parse(body)?).await?),
        "info" => {
            let Empty {} = parse(body)?;
            encode(census::info(node).await?)
        }
        _ => Err(Error::method_not_found().into()),
    }
}

/// An empty body counts as `{}`.
pub(super) fn parse<T: DeserializeOwned>(body: &[u8]) -> Result<T, Failure> {
    let body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
    let mut rest = if body.is_empty() { b"{}" } else { body };
    let problem = match json::decode(&mut rest) {
        Ok(request) if rest.is_empty() => return Ok(request),
        Ok(_) => "text follows the JSON object".into(),
        // Tracking the path is slow, so only a request that has failed pays for it.
        Err(error) => {
            let mut again = serde_json::Deserializer::from_slice(rest);
            match serde_path_to_error::deserialize::<_, T>(&mut again) {
                Err(located) if located.path().iter().len() > 0 => located.to_string(),
                _ => error.to_string(),
            }
        }
    };
    Err(Failure::Malformed(problem))
}

fn encode(result: impl Serialize) -> Result<Box<RawValue>, Failure> {
    to_raw_value(&result).map_err(|error| because(Error::internal(), &error.to_string()).into())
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
