//! `presence`, `presence_stats` and `update_presence`.

use std::collections::BTreeMap;

use neap_engine::{Action, Feature, Page, PageQuery, member_bytes};
use neap_protocol::{ClientInfo, Error};
use serde::{Deserialize, Serialize};

use super::commands::{Command, send, target_and};
use super::common::{Context, Empty, MethodError, bad_request, because, page_query, resolve};
use super::history::Member;
use super::request::Body;
use crate::json::Fields;
use crate::model::ResultFields;

/// Every subscriber gets a member's state, and so does every list of the channel's presence.
const MAX_STATE: usize = 16 << 10;

/// Only `presence` has the other fields of a [`Request`].
pub(super) const CHANNEL: Fields = Fields::only(&["channel"]);

#[derive(Debug, Deserialize)]
pub(super) struct Request {
    channel: Option<String>,
    limit: Option<i64>,
    cursor: Option<String>,
    by_user: Option<bool>,
}

impl Request {
    fn channel(&self, context: &Context) -> Result<String, Error> {
        let name = self.channel.as_deref().unwrap_or_default();
        let enabled = resolve(&context.settings.load(), name)?.options.presence;
        let off = || because(Error::not_available(), "the channel's `presence` is off");
        enabled.then(|| name.into()).ok_or_else(off)
    }
}

#[derive(Debug, Default, Serialize)]
pub(super) struct Presence {
    /// By the client's id, or with `by_user`, by the user's.
    presence: BTreeMap<String, Entry>,
    #[serde(skip_serializing_if = "Option::is_none")]
    cursor: Option<String>,
}

#[derive(Debug, Serialize)]
struct Entry {
    #[serde(flatten)]
    member: Member,
    /// How many members the user has, with `by_user`.
    #[serde(skip_serializing_if = "Option::is_none")]
    num_clients: Option<usize>,
}

#[derive(Debug, Serialize)]
pub(super) struct PresenceStats {
    num_clients: usize,
    num_users: usize,
}

impl Presence {
    fn of_clients(Page { items, cursor }: Page<ClientInfo>) -> Self {
        let entry = |info: ClientInfo| {
            (info.client.clone(), Entry { member: Member(info), num_clients: None })
        };
        Self { presence: items.into_iter().map(entry).collect(), cursor }
    }

    fn add_users(&mut self, Page { items, cursor }: Page<(ClientInfo, usize)>) {
        let entry = |(info, count): (ClientInfo, _)| {
            (info.user.clone(), Entry { member: Member(info), num_clients: Some(count) })
        };
        self.presence.extend(items.into_iter().map(entry));
        self.cursor = cursor;
    }
}

/// Without a `limit` and a `cursor`, it gives the whole list.
pub(super) async fn presence(
    context: &Context,
    request: Request,
    mut max_bytes: usize,
) -> Result<Presence, Error> {
    let (channel, engine) = (request.channel(context)?, &context.engine);
    let query = page_query(request.limit, request.cursor);
    let wants_all = query.cursor.is_none() && request.limit.is_none_or(|limit| limit <= 0);
    if request.by_user != Some(true) {
        return Ok(Presence::of_clients(if wants_all {
            Page {
                items: engine.call(|it| it.channels.presence(&channel, max_bytes)).await?,
                cursor: None,
            }
        } else {
            engine.call(|it| it.channels.members(&channel, query)).await?
        }));
    }
    let mut found = Presence { cursor: query.cursor, ..Presence::default() };
    loop {
        let query = PageQuery { limit: query.limit, cursor: found.cursor.take() };
        let page = engine.call(|it| it.channels.users(&channel, query)).await?;
        let bytes = page.items.iter().map(|(info, _)| member_bytes(info)).sum();
        max_bytes = max_bytes.checked_sub(bytes).ok_or_else(Error::limit_exceeded)?;
        found.add_users(page);
        if !wants_all || found.cursor.is_none() {
            return Ok(found);
        }
    }
}

pub(super) async fn presence_stats(
    context: &Context,
    request: Request,
) -> Result<PresenceStats, Error> {
    let channel = request.channel(context)?;
    let stats = context.engine.call(|it| it.channels.presence_stats(&channel)).await?;
    Ok(PresenceStats { num_clients: stats.clients, num_users: stats.users })
}

pub(super) async fn update_presence(
    context: &Context,
    mut body: Body<'_>,
) -> Result<Empty, MethodError> {
    const OWN: &[&str] = target_and!("channel");
    const TERMS: &[&str] = &["info", "b64info"];

    let mut command: Command = body.part(Fields::only(OWN).ignoring(TERMS))?;
    let state = body.part::<ResultFields>(Fields::only(TERMS).ignoring(OWN))?.grant().info;
    let target = command.target(body, &[])?;
    let channel = command.channel.unwrap_or_default();
    if resolve(&context.settings.load(), &channel)
        .map(|it| !it.options.presence && !it.options.join_leave)?
    {
        let cause = "the channel has neither `presence` nor `join_leave`";
        return Err(because(Error::not_available(), cause).into());
    }
    if state.is_empty() {
        return Err(bad_request("`info` is missing").into());
    }
    if state.len() > MAX_STATE {
        return Err(
            because(Error::limit_exceeded(), &format!("`info` is over {MAX_STATE} bytes")).into()
        );
    }
    context.engine.require(Feature::Chat)?;
    send(context, target, Action::UpdatePresence { channel, state }).await
}
