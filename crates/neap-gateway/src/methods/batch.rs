//! `batch`: several calls in one request.

use std::collections::BTreeMap;

use futures::{StreamExt, stream};
use neap_protocol::Error;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::budget::Budget;
use super::common::{CONCURRENCY, Context, MethodError, bad_request};
use super::request::Body;
use super::table;
use crate::json::Fields;

#[derive(Debug, Deserialize)]
pub(super) struct Request<'a> {
    #[serde(borrow)]
    pub(super) commands: Option<Vec<Command<'a>>>,
    parallel: Option<bool>,
}

/// A method's name and its request, if the command names exactly one method.
#[derive(Debug, Deserialize)]
#[serde(from = "Methods<'a>", bound = "'de: 'a")]
pub(super) struct Command<'a>(Option<(String, &'a RawValue)>);

/// Generated clients add the other methods as `null`.
type Methods<'a> = BTreeMap<String, Option<&'a RawValue>>;

impl<'a> From<Methods<'a>> for Command<'a> {
    fn from(methods: Methods<'a>) -> Self {
        let mut named = methods.into_iter().filter_map(|(name, request)| Some((name, request?)));
        Self(named.next().filter(|_| named.next().is_none()))
    }
}

impl Command<'_> {
    /// The method's name in lower case, and its request.
    pub(super) fn parts(&self) -> Result<(String, &[u8]), Error> {
        let (method, request) =
            self.0.as_ref().ok_or_else(|| bad_request("a command must name exactly one method"))?;
        Ok((method.to_ascii_lowercase(), request.get().as_bytes()))
    }
}

/// Gives the JSON of the whole answer. A command that fails does not stop those behind it.
pub(super) async fn batch(context: &Context, text: &[u8]) -> Result<Vec<u8>, MethodError> {
    let Request { commands, parallel } = Body::new(context, "batch", text).read(Fields::ALL)?;
    let (commands, budget) = (commands.unwrap_or_default(), Budget::new());
    budget.reserve(commands.len())?;
    let mut replies = stream::iter(0..commands.len())
        .map(|index| run(context, &commands[index], &budget))
        .buffered(if parallel == Some(true) { CONCURRENCY } else { 1 });
    let mut answer = br#"{"replies":["#.to_vec();
    while let Some(reply) = replies.next().await {
        budget.count_call().await;
        if !answer.ends_with(b"[") {
            answer.push(b',');
        }
        let (key, value) = match reply {
            Ok(result) => result,
            Err(error) => ("error".into(), super::common::encode(error)?),
        };
        // Only a known method has a result, and no such name needs an escape.
        for part in [b"{\"", key.as_bytes(), b"\":", &value, b"}"] {
            answer.extend_from_slice(part);
        }
    }
    answer.extend_from_slice(b"]}");
    Ok(answer)
}

/// Gives the method's name and the JSON of its result.
async fn run(
    context: &Context,
    command: &Command<'_>,
    budget: &Budget,
) -> Result<(String, Vec<u8>), Error> {
    let (method, request) = command.parts()?;
    let result = table::call(context, &method, request, budget).await;
    Ok((method, result.map_err(MethodError::into_error)?))
}
