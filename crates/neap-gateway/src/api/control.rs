//! Orders to a user's connections: `subscribe`, `unsubscribe`, `disconnect` and `refresh`.

use std::time::{Duration, UNIX_EPOCH};

use neap_protocol::{Disconnect, Error, StreamPosition};
use serde::Deserialize;

use super::Empty;
use super::methods::{bad_request, because, resolve};
use crate::backend::{Extension, Outcome};
use crate::channel::Audience;
use crate::engine::{Action, Target};
use crate::node::Node;

/// What a WebSocket close frame has room for.
const MAX_REASON: usize = 123;

/// Whom an order is for, and the fields of all four methods that a backend's reply does not have.
#[derive(Debug, Deserialize)]
pub(super) struct Order {
    user: Option<String>,
    client: Option<String>,
    device: Option<String>,
    session: Option<String>,
    whitelist: Option<Vec<String>>,
    channel: Option<String>,
    recover_since: Option<StreamPosition>,
    disconnect: Option<Disconnect>,
    block_for: Option<u64>,
}

impl Order {
    fn target(&mut self) -> Result<Target, Error> {
        // Skipping it would widen the order to all the user's connections.
        if self.session.as_ref().is_some_and(|session| !session.is_empty()) {
            return Err(bad_request("no connection has a `session`; name its `client`"));
        }
        let client = self.client.take().unwrap_or_default();
        // A forgotten field must not reach every anonymous client.
        if self.user.is_none() && client.is_empty() {
            return Err(bad_request("`user` is missing"));
        }
        Ok(Target {
            user: self.user.take().unwrap_or_default(),
            client,
            device: self.device.take().unwrap_or_default(),
            whitelist: self.whitelist.take().unwrap_or_default(),
        })
    }
}

pub(super) async fn subscribe(
    node: &Node,
    mut order: Order,
    terms: Outcome,
) -> Result<Empty, Error> {
    let target = order.target()?;
    let channel = order.channel.unwrap_or_default();
    let audience = resolve(node, &channel)?.audience;
    if matches!(audience, Audience::Owner(_)) && !audience.includes(&target.user) {
        return Err(because(Error::permission_denied(), "it is another user's personal channel"));
    }
    let grant = terms.grant();
    let now = UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
    if grant.expire_at.is_some_and(|expire_at| expire_at <= now) {
        return Err(bad_request("`expire_at`, in seconds since 1970, has passed"));
    }
    send(node, target, Action::Subscribe { channel, grant, since: order.recover_since }).await
}

/// Without a channel, it ends all the subscriptions.
pub(super) async fn unsubscribe(node: &Node, mut order: Order) -> Result<Empty, Error> {
    let target = order.target()?;
    let channel = order.channel.unwrap_or_default();
    if !channel.is_empty() {
        resolve(node, &channel)?;
    }
    send(node, target, Action::Unsubscribe { channel }).await
}

pub(super) async fn disconnect(node: &Node, mut order: Order) -> Result<Empty, Error> {
    let target = order.target()?;
    let notice = notice(order.disconnect.unwrap_or_default())?;
    // The block comes first, or a quick client could be back before it.
    if let Some(seconds @ 1..) = order.block_for {
        if target.user.is_empty() {
            return Err(bad_request("`block_for` needs a `user`"));
        }
        let (user, device) = (target.user.clone(), target.device.clone());
        node.engine.block(user, device, Duration::from_secs(seconds)).await?;
    }
    send(node, target, Action::Disconnect(notice)).await
}

pub(super) async fn refresh(node: &Node, mut order: Order, terms: Outcome) -> Result<Empty, Error> {
    let extension = terms.extension();
    let expired = extension.is_none();
    let Extension { expire_at, info, .. } = extension.unwrap_or_default();
    send(node, order.target()?, Action::Refresh { expired, expire_at, info }).await
}

async fn send(node: &Node, target: Target, action: Action) -> Result<Empty, Error> {
    node.engine.control(target, action).await.map(|()| Empty {})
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
