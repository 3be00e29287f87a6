//! Keeps users and tokens out: `block_user`, `unblock_user`, `blocks`, `revoke_token` and
//! `invalidate_user_tokens`.

use std::time::Duration;

use neap_engine::{Action, BlockedUser, Denial, Feature, Target, TokenId};
use neap_protocol::Error;
use serde::{Deserialize, Serialize};

use super::commands::send;
use super::common::{Context, Empty, MethodError, bad_request, page_query, unix_time};
use super::request::Body;
use crate::json::{Fields, Id};

/// How many seconds the caller's clock may be ahead of ours.
const CLOCK_SKEW: u64 = 60;

/// Each method has some of these fields. The times are in seconds since 1970, and zero is none.
#[derive(Debug, Deserialize)]
struct Request {
    user: Option<Id>,
    uid: Option<Id>,
    expire_at: Option<f64>,
    issued_before: Option<f64>,
}

impl Request {
    /// A misspelt time would make the denial wider than it was meant.
    fn read(mut body: Body<'_>, fields: &'static [&'static str]) -> Result<Self, MethodError> {
        let request: Self = body.part(Fields::only(fields))?;
        let mut limits = vec!["channel", "device"];
        limits.extend(request.expire_at.is_none().then_some("expire_at"));
        limits.extend(request.issued_before.is_none().then_some("issued_before"));
        body.finish(&limits).map(|()| request)
    }

    fn expire_at(&self) -> Result<Option<u64>, Error> {
        match seconds(self.expire_at) {
            Some(time) if time <= unix_time() => {
                Err(bad_request("`expire_at`, in seconds since 1970, has passed"))
            }
            time => Ok(time),
        }
    }
}

fn seconds(time: Option<f64>) -> Option<u64> {
    time.filter(|&time| time != 0.0).map(|time| time.ceil() as u64)
}

fn required(id: Option<Id>, name: &str) -> Result<String, Error> {
    let id = id.map(Id::into_text).filter(|id| !id.is_empty());
    id.ok_or_else(|| bad_request(&format!("`{name}` is missing")))
}

#[derive(Debug, Deserialize)]
pub(super) struct BlocksRequest {
    limit: Option<i64>,
    cursor: Option<String>,
}

#[derive(Debug, Serialize)]
pub(super) struct Blocks {
    blocks: Vec<Block>,
    #[serde(skip_serializing_if = "Option::is_none")]
    cursor: Option<String>,
}

#[derive(Debug, Serialize)]
struct Block {
    user: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    expire_at: Option<u64>,
}

pub(super) async fn block_user(context: &Context, body: Body<'_>) -> Result<Empty, MethodError> {
    let request = Request::read(body, &["user", "expire_at"])?;
    let (expire_at, user) = (request.expire_at()?, required(request.user, "user")?);
    deny(context, Denial::User(user.as_str().into()), expire_at, Some(user)).await
}

/// It also lifts a `block_for` of the whole user.
pub(super) async fn unblock_user(context: &Context, body: Body<'_>) -> Result<Empty, MethodError> {
    let user = required(Request::read(body, &["user"])?.user, "user")?;
    context.engine.require(Feature::Chat)?;
    context.engine.call(|it| it.users.block(&user, "", Duration::ZERO)).await?;
    context.engine.call(|it| it.users.unblock(&user)).await?;
    Ok(Empty {})
}

pub(super) async fn blocks(context: &Context, request: BlocksRequest) -> Result<Blocks, Error> {
    context.engine.require(Feature::Chat)?;
    let query = page_query(request.limit, request.cursor);
    let page = context.engine.call(|it| it.users.blocked_users(query)).await?;
    let block = |BlockedUser { user, expire_at }| Block { user: user.to_string(), expire_at };
    Ok(Blocks { blocks: page.items.into_iter().map(block).collect(), cursor: page.cursor })
}

pub(super) async fn revoke_token(context: &Context, body: Body<'_>) -> Result<Empty, MethodError> {
    let request = Request::read(body, &["uid", "user", "expire_at"])?;
    let (expire_at, id) = (request.expire_at()?, TokenId::of(&required(request.uid, "uid")?));
    let user = request.user.map(Id::into_text).filter(|user| !user.is_empty());
    deny(context, Denial::Token(id), expire_at, user).await
}

pub(super) async fn invalidate_user_tokens(
    context: &Context,
    body: Body<'_>,
) -> Result<Empty, MethodError> {
    let request = Request::read(body, &["user", "issued_before", "expire_at"])?;
    let (expire_at, user) = (request.expire_at()?, required(request.user, "user")?);
    // An `iat` has whole seconds, so a token of this second may be from before the call.
    let issued_before = seconds(request.issued_before).unwrap_or_else(|| unix_time() + 1);
    // It cannot be undone, and a time in milliseconds would refuse the user's tokens for ever.
    if issued_before > unix_time() + CLOCK_SKEW {
        return Err(bad_request("`issued_before`, in seconds since 1970, is in the future").into());
    }
    deny(context, Denial::TokensOf(user.as_str().into(), issued_before), expire_at, Some(user))
        .await
}

/// Without a `user`, every connection is asked whether the denial concerns it.
async fn deny(
    context: &Context,
    denial: Denial,
    expire_at: Option<u64>,
    user: Option<String>,
) -> Result<Empty, MethodError> {
    context.engine.require(Feature::Chat)?;
    // The denial is stored first, or a quick client could be back before it.
    context.engine.call(|it| it.users.deny(denial.clone(), expire_at)).await?;
    let target =
        Target { is_everyone: user.is_none(), user: user.unwrap_or_default(), ..Target::default() };
    send(context, target, Action::Deny(denial)).await
}
