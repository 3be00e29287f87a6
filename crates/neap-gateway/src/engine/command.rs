//! Orders to a user's connections, wherever they are.

use std::convert::Infallible;

use bytes::Bytes;
use neap_protocol::{Disconnect, StreamPosition};
use tokio::sync::oneshot;
use uuid::Uuid;

use crate::backend::Grant;

/// Some of one user's connections. An empty `client` or `device` means any.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Target {
    pub(crate) user: String,
    pub(crate) client: String,
    pub(crate) device: String,
    /// The ids of clients to spare.
    pub(crate) whitelist: Vec<String>,
}

impl Target {
    pub(crate) fn matches(&self, user: &str, device: &str, client: Uuid) -> bool {
        let mut buffer = Uuid::encode_buffer();
        let client = &*client.hyphenated().encode_lower(&mut buffer);
        self.user == user
            && (self.device.is_empty() || self.device == device)
            && (self.client.is_empty() || self.client.eq_ignore_ascii_case(client))
            && !self.whitelist.iter().any(|spared| spared.eq_ignore_ascii_case(client))
    }
}

/// What a connection is to do. An `expire_at` is in seconds since 1970.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Action {
    Subscribe { channel: String, grant: Grant, since: Option<StreamPosition> },
    Unsubscribe { channel: String },
    Disconnect(Disconnect),
    Refresh { expired: bool, expire_at: Option<u64>, info: Bytes },
}

/// An order on its way. A connection checks the target, and keeps hold of the order until it has
/// carried it out: that is what its sender waits for.
#[derive(Debug)]
pub(crate) struct UserCommand {
    pub(crate) target: Target,
    pub(crate) action: Action,
    _held: oneshot::Sender<Infallible>,
}

impl UserCommand {
    /// The receiver ends when the order is dropped.
    pub(crate) fn new(target: Target, action: Action) -> (Self, oneshot::Receiver<Infallible>) {
        let (_held, dropped) = oneshot::channel();
        (Self { target, action, _held }, dropped)
    }

    pub(super) fn bytes(&self) -> usize {
        let Target { user, client, device, whitelist } = &self.target;
        let spared: usize = whitelist.iter().map(|id| size_of::<String>() + id.len()).sum();
        let payload = match &self.action {
            Action::Subscribe { grant, .. } => grant.info.len() + grant.data.len(),
            Action::Refresh { info, .. } => info.len(),
            Action::Unsubscribe { .. } | Action::Disconnect(_) => 0,
        };
        user.len() + client.len() + device.len() + spared + payload
    }
}
