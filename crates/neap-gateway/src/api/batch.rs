//! `batch`: several calls in one request.

use std::collections::BTreeMap;

use futures::{StreamExt, stream};
use neap_protocol::Error;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::methods::{self, CONCURRENCY, Failure, bad_request};
use crate::node::Node;

/// A method's name and its request. Generated clients add the other methods as `null`.
type Command = BTreeMap<String, Option<Box<RawValue>>>;

#[derive(Debug, Deserialize)]
struct Request {
    commands: Option<Vec<Command>>,
    parallel: Option<bool>,
}

#[derive(Debug, Serialize)]
pub(super) struct Replies {
    replies: Vec<Reply>,
}

#[derive(Debug, Serialize)]
#[serde(untagged)]
enum Reply {
    /// The result, under its method's name.
    Done(BTreeMap<String, Box<RawValue>>),
    Failed {
        error: Error,
    },
}

/// A command that fails does not stop those behind it.
pub(super) async fn batch(node: &Node, body: &[u8]) -> Result<Replies, Failure> {
    let Request { commands, parallel } = methods::parse(body)?;
    let replies = stream::iter(commands.unwrap_or_default())
        .map(|command| run(node, command))
        .buffered(if parallel == Some(true) { CONCURRENCY } else { 1 });
    Ok(Replies { replies: replies.collect().await })
}

async fn run(node: &Node, mut command: Command) -> Reply {
    command.retain(|_, request| request.is_some());
    let (Some((method, Some(request))), true) = (command.pop_first(), command.is_empty()) else {
        return Reply::Failed { error: bad_request("a command must name exactly one method") };
    };
    match methods::call(node, &method, request.get().as_bytes()).await {
        Ok(result) => Reply::Done([(method, result)].into()),
        Err(Failure::Malformed(problem)) => Reply::Failed { error: bad_request(&problem) },
        Err(Failure::Refused(error)) => Reply::Failed { error },
    }
}
