//! `POST /api`, the older form of Centrifugo's API: a line of `method` and `params` for each call.

use neap_protocol::Error;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::budget::Budget;
use super::common::{Context, MethodError, bad_request};
use super::request::Body;
use super::table;
use crate::json::{self, Fields, Id};

#[derive(Debug, Deserialize)]
struct Line<'a> {
    /// Repeated in the reply.
    id: Option<u64>,
    method: Option<Id>,
    #[serde(borrow)]
    params: Option<&'a RawValue>,
}

/// Gives a line with a `result` or an `error` for each line. No call runs unless all can be read.
pub(crate) async fn call_each(context: &Context, text: &[u8]) -> Result<Vec<u8>, MethodError> {
    let mut lines: Vec<Line<'_>> = Vec::new();
    for line in json::split(text)? {
        lines.push(Body::new(context, "/api", line.get().as_bytes()).read(Fields::ALL)?);
    }
    if lines.is_empty() {
        return Err(MethodError::Malformed("expected lines of `method` and `params`".into()));
    }
    let (budget, mut answer) = (Budget::new(), Vec::new());
    budget.reserve(lines.len())?;
    for Line { id, method, params } in lines {
        budget.count_call().await;
        let (key, mut value) = match run(context, method, params, &budget).await {
            Ok(result) => ("result", result),
            Err(error) => ("error", super::common::encode(error)?),
        };
        // A stored payload may have line breaks between its tokens.
        value.retain(|byte| !matches!(byte, b'\r' | b'\n'));
        let id = id.map(|id| format!(r#""id":{id},"#)).unwrap_or_default();
        for part in [format!(r#"{{{id}"{key}":"#).as_bytes(), &value, b"}\n"] {
            answer.extend_from_slice(part);
        }
    }
    // Newlines only separate the replies.
    answer.pop();
    Ok(answer)
}

async fn run(
    context: &Context,
    method: Option<Id>,
    params: Option<&RawValue>,
    budget: &Budget,
) -> Result<Vec<u8>, Error> {
    // Centrifugo takes a line without a method for `publish`. A misspelt `subscribe` would then
    // send one user's data to the whole channel.
    let method = match method.ok_or_else(|| bad_request("`method` is missing"))? {
        Id::Unsigned(number) => numbered(number).ok_or_else(Error::method_not_found)?.into(),
        name => name.into_text().to_ascii_lowercase(),
    };
    let params = params.map_or("", RawValue::get).as_bytes();
    table::call(context, &method, params, budget).await.map_err(MethodError::into_error)
}

/// The method that has this number in Centrifugo.
fn numbered(number: u64) -> Option<&'static str> {
    Some(match number {
        0 => "publish",
        1 => "broadcast",
        2 => "unsubscribe",
        3 => "disconnect",
        4 => "presence",
        5 => "presence_stats",
        6 => "history",
        7 => "history_remove",
        8 => "channels",
        9 => "info",
        11 => "subscribe",
        12 => "refresh",
        14 => "connections",
        _ => return None,
    })
}
