//! What a server answers.

use std::collections::BTreeMap;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::json::{is_default, payload};
use crate::{ClientInfo, Error, Publication, Push};

/// An answer to a command, a push, or, when empty, a ping.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Reply {
    /// The command's id. Zero for a push or a ping.
    #[serde(skip_serializing_if = "is_default")]
    pub id: u32,
    /// Why the command failed.
    #[serde(skip_serializing_if = "is_default")]
    pub error: Option<Error>,
    /// Something that the client did not ask for.
    #[serde(skip_serializing_if = "is_default")]
    pub push: Option<Push>,
    /// Answers `connect`.
    #[serde(skip_serializing_if = "is_default")]
    pub connect: Option<ConnectResult>,
    /// Answers `subscribe`.
    #[serde(skip_serializing_if = "is_default")]
    pub subscribe: Option<SubscribeResult>,
    /// Answers `unsubscribe`.
    #[serde(skip_serializing_if = "is_default")]
    pub unsubscribe: Option<UnsubscribeResult>,
    /// Answers `publish`.
    #[serde(skip_serializing_if = "is_default")]
    pub publish: Option<PublishResult>,
    /// Answers `presence`.
    #[serde(skip_serializing_if = "is_default")]
    pub presence: Option<PresenceResult>,
    /// Answers `presence_stats`.
    #[serde(skip_serializing_if = "is_default")]
    pub presence_stats: Option<PresenceStatsResult>,
    /// Answers `history`.
    #[serde(skip_serializing_if = "is_default")]
    pub history: Option<HistoryResult>,
    /// Answers `rpc`.
    #[serde(skip_serializing_if = "is_default")]
    pub rpc: Option<RpcResult>,
    /// Answers `refresh`.
    #[serde(skip_serializing_if = "is_default")]
    pub refresh: Option<RefreshResult>,
    /// Answers `sub_refresh`.
    #[serde(skip_serializing_if = "is_default")]
    pub sub_refresh: Option<SubRefreshResult>,
}

/// The terms of a new session.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ConnectResult {
    /// The id of this connection.
    #[serde(skip_serializing_if = "is_default")]
    pub client: String,
    /// The server's version.
    #[serde(skip_serializing_if = "is_default")]
    pub version: String,
    /// Whether the client has to refresh.
    #[serde(skip_serializing_if = "is_default")]
    pub expires: bool,
    /// Seconds until it has to.
    #[serde(skip_serializing_if = "is_default")]
    pub ttl: u32,
    /// From the backend's connect call.
    #[serde(with = "payload", skip_serializing_if = "is_default")]
    pub data: Bytes,
    /// The server-side subscriptions, by channel.
    #[serde(skip_serializing_if = "is_default")]
    pub subs: BTreeMap<String, SubscribeResult>,
    /// Seconds between the server's pings.
    #[serde(skip_serializing_if = "is_default")]
    pub ping: u32,
    /// Whether pings must be answered.
    #[serde(skip_serializing_if = "is_default")]
    pub pong: bool,
    /// The server's clock, in Unix milliseconds.
    #[serde(skip_serializing_if = "is_default")]
    pub time: i64,
}

/// The terms of a new subscription.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct SubscribeResult {
    /// Whether the client has to refresh.
    #[serde(skip_serializing_if = "is_default")]
    pub expires: bool,
    /// Seconds until it has to.
    #[serde(skip_serializing_if = "is_default")]
    pub ttl: u32,
    /// Whether the client may recover after a reconnect.
    #[serde(skip_serializing_if = "is_default")]
    pub recoverable: bool,
    /// The channel's current epoch.
    #[serde(skip_serializing_if = "is_default")]
    pub epoch: String,
    /// What the client missed, if it was recovered.
    #[serde(skip_serializing_if = "is_default")]
    pub publications: Vec<Publication>,
    /// Whether nothing is missing since the client's position.
    #[serde(skip_serializing_if = "is_default")]
    pub recovered: bool,
    /// The client's own offset if it was recovered, and otherwise the newest.
    #[serde(skip_serializing_if = "is_default")]
    pub offset: u64,
    /// Whether the server watches for gaps.
    #[serde(skip_serializing_if = "is_default")]
    pub positioned: bool,
    /// From the token or the backend's subscribe call.
    #[serde(with = "payload", skip_serializing_if = "is_default")]
    pub data: Bytes,
    /// Whether the client asked to recover.
    #[serde(skip_serializing_if = "is_default")]
    pub was_recovering: bool,
}

/// Confirms that a subscription has ended.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct UnsubscribeResult {}

/// Confirms a publication.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PublishResult {}

/// A channel's members.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct PresenceResult {
    /// The members, by client id.
    pub presence: BTreeMap<String, ClientInfo>,
}

/// The size of a channel.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct PresenceStatsResult {
    /// Subscribed connections.
    pub num_clients: u32,
    /// Distinct users among them.
    pub num_users: u32,
}

/// A stretch of a channel's history.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct HistoryResult {
    /// The publications asked for.
    pub publications: Vec<Publication>,
    /// The channel's current epoch.
    pub epoch: String,
    /// The channel's newest offset.
    pub offset: u64,
}

/// The backend's answer to a call.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct RpcResult {
    /// The return value.
    #[serde(with = "payload", skip_serializing_if = "is_default")]
    pub data: Bytes,
}

/// The new lifetime of a connection.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct RefreshResult {
    /// The id of this connection.
    #[serde(skip_serializing_if = "is_default")]
    pub client: String,
    /// The server's version.
    #[serde(skip_serializing_if = "is_default")]
    pub version: String,
    /// Whether the client has to refresh again.
    #[serde(skip_serializing_if = "is_default")]
    pub expires: bool,
    /// Seconds until it has to.
    #[serde(skip_serializing_if = "is_default")]
    pub ttl: u32,
}

/// The new lifetime of a subscription.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct SubRefreshResult {
    /// Whether the client has to refresh again.
    #[serde(skip_serializing_if = "is_default")]
    pub expires: bool,
    /// Seconds until it has to.
    #[serde(skip_serializing_if = "is_default")]
    pub ttl: u32,
}
