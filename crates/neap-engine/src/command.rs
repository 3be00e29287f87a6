//! Commands to a user's connections, wherever they are.

use std::convert::Infallible;

use bytes::Bytes;
use neap_protocol::{Disconnect, StreamPosition};
use tokio::sync::oneshot;
use uuid::Uuid;

use crate::Denial;

pub(crate) const UNCONFIRMED: &str = "have not confirmed the command";

/// Whether a command with this error has been sent to all nodes, and some have not answered yet.
/// They carry it out when they are back.
pub fn is_unconfirmed(error: &neap_protocol::Error) -> bool {
    error.message.ends_with(UNCONFIRMED)
}

/// Some of one user's connections. An empty `client` or `device` means any.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Target {
    pub user: String,
    pub client: String,
    pub device: String,
    /// The ids of clients to spare.
    pub whitelist: Vec<String>,
    /// Whether it targets every user. An older node ignores this in another node's command.
    pub is_everyone: bool,
}

impl Target {
    pub fn matches(&self, user: &str, device: &str, client: Uuid) -> bool {
        let mut buffer = Uuid::encode_buffer();
        let client = &*client.hyphenated().encode_lower(&mut buffer);
        (self.is_everyone || self.user == user)
            && (self.device.is_empty() || self.device == device)
            && (self.client.is_empty() || self.client.eq_ignore_ascii_case(client))
            && !self.whitelist.iter().any(|spared| spared.eq_ignore_ascii_case(client))
    }
}

/// What a connection is to do. An `expire_at` is in seconds since 1970.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Action {
    Subscribe {
        channel: String,
        terms: SubscriptionTerms,
        since: Option<StreamPosition>,
    },
    Unsubscribe {
        channel: String,
    },
    Disconnect(Disconnect),
    Refresh {
        expired: bool,
        expire_at: Option<u64>,
        info: Bytes,
    },
    /// Replaces the users whose statuses it is told.
    Watch(Vec<String>),
    /// Sets its [`Member::state`](crate::Member::state) in a channel.
    UpdatePresence {
        channel: String,
        state: Bytes,
    },
    /// Ends the connection or the subscriptions that the denial concerns.
    Deny(Denial),
}

/// The terms of a subscription that the API makes. An option that is `None` is the namespace's.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct SubscriptionTerms {
    pub expire_at: Option<u64>,
    pub info: Bytes,
    pub data: Bytes,
    pub presence: Option<bool>,
    pub join_leave: Option<bool>,
    pub force_push_join_leave: Option<bool>,
    pub force_recovery: Option<bool>,
    pub force_positioning: Option<bool>,
}

/// A command on its way. A connection checks the target, and holds the command until it has carried
/// it out. The sender waits until the last connection has dropped it.
#[derive(Debug)]
pub struct UserCommand {
    pub target: Target,
    pub action: Action,
    _held: oneshot::Sender<Infallible>,
}

impl UserCommand {
    /// Returns the command, and a receiver that resolves when the command is dropped.
    pub fn new(target: Target, action: Action) -> (Self, oneshot::Receiver<Infallible>) {
        let (_held, dropped) = oneshot::channel();
        (Self { target, action, _held }, dropped)
    }

    pub(crate) fn bytes(&self) -> usize {
        let Target { user, client, device, whitelist, .. } = &self.target;
        let spared: usize = whitelist.iter().map(|id| size_of::<String>() + id.len()).sum();
        let payload = match &self.action {
            Action::Subscribe { terms, .. } => terms.info.len() + terms.data.len(),
            Action::Refresh { info, .. } => info.len(),
            Action::Watch(users) => users.iter().map(|id| size_of::<String>() + id.len()).sum(),
            Action::UpdatePresence { state, .. } => state.len(),
            Action::Unsubscribe { .. } | Action::Disconnect(_) | Action::Deny(_) => 0,
        };
        user.len() + client.len() + device.len() + spared + payload
    }
}
