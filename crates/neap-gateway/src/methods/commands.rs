//! Commands to a user's connections: `subscribe`, `unsubscribe`, `disconnect` and `refresh`.

use std::time::Duration;

use neap_engine::{Action, Target};
use neap_protocol::{Disconnect, Error, StreamPosition};
use serde::Deserialize;

use super::common::{Context, Empty, MethodError, bad_request, because, resolve, unix_time};
use super::request::Body;
use crate::channel::Audience;
use crate::json::{Fields, Id};
use crate::model::{Extension, ResultFields};

/// The longest reason that fits in a WebSocket close frame.
const MAX_REASON: usize = 123;

/// The fields that say whom a command is for, followed by a method's own.
macro_rules! target_and {
    ($($name:literal),*) => {
        &["user", "client", "device", "session", "whitelist", "ClientWhitelist", $($name),*]
    };
}
pub(super) use target_and;

/// Whom a command is for, and the fields of all four methods that a backend's reply does not have.
#[derive(Debug, Deserialize)]
pub(super) struct Command {
    user: Option<Id>,
    client: Option<String>,
    device: Option<Id>,
    session: Option<String>,
    /// gocent 3 sends this field as `ClientWhitelist`.
    #[serde(alias = "ClientWhitelist")]
    whitelist: Option<Vec<String>>,
    pub(super) channel: Option<String>,
    recover_since: Option<StreamPosition>,
    disconnect: Option<Disconnect>,
    block_for: Option<u64>,
}

impl Command {
    /// Takes the command's target, and reports the unknown fields of `body`. `limits` are the
    /// method's own, as in [`Body::finish`].
    pub(super) fn target(
        &mut self,
        body: Body<'_>,
        limits: &[&str],
    ) -> Result<Target, MethodError> {
        let target = self.take_target()?;
        let mut limits = limits.to_vec();
        if target.client.is_empty() {
            limits.extend(["client", "session", "connection"]);
            limits.extend(target.device.is_empty().then_some("device"));
        }
        if target.whitelist.is_empty() {
            limits.extend(["whitelist", "client_whitelist"]);
        }
        body.finish(&limits).map(|()| target)
    }

    fn take_target(&mut self) -> Result<Target, Error> {
        // Ignoring `session` would widen the command to all the user's connections.
        if self.session.as_ref().is_some_and(|session| !session.is_empty()) {
            return Err(bad_request("no connection has a `session`; name its `client`"));
        }
        let client = self.client.take().unwrap_or_default();
        // A forgotten field must not reach every anonymous client.
        if self.user.is_none() && client.is_empty() {
            return Err(bad_request("`user` is missing"));
        }
        Ok(Target {
            user: self.user.take().map(Id::into_text).unwrap_or_default(),
            client,
            device: self.device.take().map(Id::into_text).unwrap_or_default(),
            whitelist: self.whitelist.take().unwrap_or_default(),
            is_everyone: false,
        })
    }
}

pub(super) async fn subscribe(context: &Context, mut body: Body<'_>) -> Result<Empty, MethodError> {
    const OWN: &[&str] = target_and!("channel", "recover_since");
    // A subscription's terms are written as in a backend's reply.
    let mut command: Command = body.part(Fields::only(OWN).ignoring(ResultFields::GRANT))?;
    let terms: ResultFields = body.part(Fields::only(ResultFields::GRANT).ignoring(OWN))?;
    let target = command.target(body, &["expired", "server_tags_filter"])?;
    let channel = command.channel.unwrap_or_default();
    let is_foreign = |audience| {
        matches!(audience, Audience::Owner(_)) && !Audience::includes(audience, &target.user)
    };
    if is_foreign(resolve(&context.settings.load(), &channel)?.audience) {
        let cause = "it is another user's personal channel";
        return Err(because(Error::permission_denied(), cause).into());
    }
    let grant = terms.grant();

    if grant.expire_at.is_some_and(|expire_at| expire_at <= unix_time()) {
        return Err(bad_request("`expire_at`, in seconds since 1970, has passed").into());
    }
    send(
        context,
        target,
        Action::Subscribe { channel, terms: grant.into_terms(), since: command.recover_since },
    )
    .await
}

/// Ends the subscription to `channel`, or all subscriptions if there is no channel.
pub(super) async fn unsubscribe(
    context: &Context,
    mut body: Body<'_>,
) -> Result<Empty, MethodError> {
    let mut command: Command = body.part(Fields::only(target_and!("channel")))?;
    let channel = command.channel.take().unwrap_or_default();
    let target = command
        .target(body, if channel.is_empty() { &["channel", "channel_name"] } else { &[] })?;
    if !channel.is_empty() {
        resolve(&context.settings.load(), &channel)?;
    }
    send(context, target, Action::Unsubscribe { channel }).await
}

pub(super) async fn disconnect(
    context: &Context,
    mut body: Body<'_>,
) -> Result<Empty, MethodError> {
    let mut command: Command = body.part(Fields::only(target_and!("disconnect", "block_for")))?;
    let target = command.target(body, &[])?;
    let notice = notice(command.disconnect.unwrap_or_default())?;
    // The block comes first, or a quick client could be back before it.
    if let Some(seconds @ 1..) = command.block_for {
        if target.user.is_empty() {
            return Err(bad_request("`block_for` needs a `user`").into());
        }
        let (user, device) = (target.user.clone(), target.device.clone());
        context
            .engine
            .call(|it| it.users.block(&user, &device, Duration::from_secs(seconds)))
            .await?;
    }
    send(context, target, Action::Disconnect(notice)).await
}

pub(super) async fn refresh(context: &Context, mut body: Body<'_>) -> Result<Empty, MethodError> {
    const OWN: &[&str] = target_and!();
    const TERMS: &[&str] = &["expired", "expire_at", "info", "b64info"];
    let mut command: Command = body.part(Fields::only(OWN).ignoring(TERMS))?;
    let terms: ResultFields = body.part(Fields::only(TERMS).ignoring(OWN))?;
    let target = command.target(body, terms.missing_expiry())?;
    let extension = terms.extension();
    let expired = extension.is_none();
    let Extension { expire_at, info, .. } = extension.unwrap_or_default();
    send(context, target, Action::Refresh { expired, expire_at, info }).await
}

pub(super) async fn send(
    context: &Context,
    target: Target,
    action: Action,
) -> Result<Empty, MethodError> {
    context.engine.call(|it| it.cluster.command(target, action)).await?;
    Ok(Empty {})
}

/// Fills in the defaults, and refuses what a close frame cannot carry or an SDK would misread.
fn notice(Disconnect { code, reason, .. }: Disconnect) -> Result<Disconnect, Error> {
    let usual = Disconnect::force_disconnect();
    let code = if code == 0 { usual.code } else { code };
    let reason = if reason.is_empty() { usual.reason } else { reason };
    if !(3000..=4999).contains(&code) {
        return Err(bad_request("`disconnect.code` must be from 3000 to 4999"));
    }
    if reason.len() > MAX_REASON {
        return Err(bad_request(&format!("`disconnect.reason` is over {MAX_REASON} bytes")));
    }
    if serde_json::from_str::<serde::de::IgnoredAny>(&reason).is_ok() {
        return Err(bad_request("`disconnect.reason` is JSON, which SDKs take for advice"));
    }
    Ok(Disconnect::new(code, reason))
}
