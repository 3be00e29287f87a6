//! A channel's history.

use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use neap_engine::{HistoryQuery, Retention};
use neap_protocol::{ClientInfo, Error, Publication, StreamPosition};
use serde::ser::SerializeMap;
use serde::{Deserialize, Serialize, Serializer};
use serde_json::value::RawValue;

use super::common::{Context, Empty, MethodError, because, resolve};
use super::request::Body;
use crate::json::Fields;

/// Only `history` has the other fields of a [`Request`].
const CHANNEL: Fields = Fields::only(&["channel"]);

#[derive(Debug, Deserialize)]
pub(super) struct Request {
    channel: Option<String>,
    limit: Option<i64>,
    since: Option<StreamPosition>,
    reverse: Option<bool>,
}

impl Request {
    fn with_history(&self, context: &Context) -> Result<(Arc<str>, Retention), Error> {
        let name = self.channel.as_deref().unwrap_or_default();
        let off = || because(Error::not_available(), "the channel keeps no history");
        Ok((name.into(), resolve(&context.settings.load(), name)?.retention().ok_or_else(off)?))
    }
}

#[derive(Debug, Serialize)]
pub(super) struct History {
    publications: Vec<Stored>,
    epoch: String,
    offset: u64,
}

pub(super) async fn history(
    context: &Context,
    request: Request,
    max_bytes: usize,
) -> Result<History, Error> {
    let (channel, retention) = request.with_history(context)?;
    let query = HistoryQuery {
        since: request.since,
        // A negative limit asks for all.
        limit: request.limit.unwrap_or_default().try_into().unwrap_or(usize::MAX),
        reverse: request.reverse.unwrap_or_default(),
        max_bytes,
        user: None,
    };
    let (publications, top) =
        context.engine.call(|it| it.channels.history(channel, retention, query)).await?;
    let publications = publications.into_iter().map(Stored).collect();
    Ok(History { publications, epoch: top.epoch.to_string(), offset: top.offset })
}

pub(super) async fn history_remove(
    context: &Context,
    mut body: Body<'_>,
) -> Result<Empty, MethodError> {
    let request: Request = body.part(CHANNEL)?;
    // A caller that sends `limit` or `since` expects a part of the history to stay.
    body.finish(&["limit", "since"])?;
    let (channel, _) = request.with_history(context)?;
    context
        .engine
        .call(|it| it.channels.history_remove(&channel, context.consumed.clone()))
        .await?;
    Ok(Empty {})
}

/// Unlike the client protocol's JSON, this and [`Member`] can show payloads that are not JSON.
#[derive(Debug)]
struct Stored(Publication);

#[derive(Debug)]
pub(super) struct Member(pub(super) ClientInfo);

impl Serialize for Stored {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Publication { data, info, offset, tags, .. } = &self.0;
        let mut object = serializer.serialize_map(None)?;
        write_payload(&mut object, "data", data)?;
        if let Some(info) = info {
            object.serialize_entry("info", &Member(info.clone()))?;
        }
        object.serialize_entry("offset", offset)?;
        if !tags.is_empty() {
            object.serialize_entry("tags", tags)?;
        }
        object.end()
    }
}

impl Serialize for Member {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let ClientInfo { user, client, conn_info, chan_info, .. } = &self.0;
        let mut object = serializer.serialize_map(None)?;
        object.serialize_entry("user", user)?;
        object.serialize_entry("client", client)?;
        write_payload(&mut object, "conn_info", conn_info)?;
        write_payload(&mut object, "chan_info", chan_info)?;
        object.end()
    }
}

/// JSON goes inline, and anything else under `b64<key>`.
fn write_payload<M: SerializeMap>(object: &mut M, key: &str, bytes: &[u8]) -> Result<(), M::Error> {
    if bytes.is_empty() {
        return Ok(());
    }
    // API clients insist on `data`, so it is `null` rather than absent.
    let inline = serde_json::from_slice::<&RawValue>(bytes).ok();
    object.serialize_entry(key, &inline)?;
    // JSON's own white space is lost around an inline value.
    if inline.is_none_or(|inline| inline.get().len() < bytes.len()) {
        object.serialize_entry(&format!("b64{key}"), &STANDARD.encode(bytes))?;
    }
    Ok(())
}
