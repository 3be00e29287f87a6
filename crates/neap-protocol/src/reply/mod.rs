//! What a server answers.

mod connect;

use std::collections::BTreeMap;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::json::{is_default, payload};
use crate::{ClientInfo, Error, Publication, Push};

/// An answer to a command, a push, or, when empty, a ping.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize, prost::Message)]
#[serde(default)]
#[non_exhaustive]
pub struct Reply {
    /// The command's id. Zero for a push or a ping.
    #[serde(skip_serializing_if = "is_default")]
    #[prost(uint32, tag = 1)]
    pub id: u32,
    /// Why the command failed.
    #[serde(skip_serializing_if = "is_default")]
    #[prost(message, optional, tag = 2)]
    pub error: Option<Error>,
    /// Something that the client did not ask for.
    #[serde(skip_serializing_if = "is_default")]
    #[prost(message, optional, tag = 4)]
    pub push: Option<Push>,
    /// Answers `connect`.
    #[serde(skip_serializing_if = "is_default")]
    #[prost(message, optional, tag = 5)]
    pub connect: Option<ConnectResult>,
    /// Answers `subscribe`.
    #[serde(skip_serializing_if = "is_default")]
    #[prost(message, optional, tag = 6)]
    pub subscribe: Option<SubscribeResult>,
    /// Answers `unsubscribe`.
    #[serde(skip_serializing_if = "is_default")]
    #[prost(message, optional, tag = 7)]
    pub unsubscribe: Option<UnsubscribeResult>,
    /// Answers `publish`.
    #[serde(skip_serializing_if = "is_default")]
    #[prost(message, optional, tag = 8)]
    pub publish: Option<PublishResult>,
    /// Answers `presence`.
    #[serde(skip_serializing_if = "is_default")]
    #[prost(message, optional, tag = 9)]
    pub presence: Option<PresenceResult>,
    /// Answers `presence_stats`.
    #[serde(skip_serializing_if = "is_default")]
    #[prost(message, optional, tag = 10)]
    pub presence_stats: Option<PresenceStatsResult>,
    /// Answers `history`.
    #[serde(skip_serializing_if = "is_default")]
    #[prost(message, optional, tag = 11)]
    pub history: Option<HistoryResult>,
    /// Answers `rpc`.
    #[serde(skip_serializing_if = "is_default")]
    #[prost(message, optional, tag = 13)]
    pub rpc: Option<RpcResult>,
    /// Answers `refresh`.
    #[serde(skip_serializing_if = "is_default")]
    #[prost(message, optional, tag = 14)]
    pub refresh: Option<RefreshResult>,
    /// Answers `sub_refresh`.
    #[serde(skip_serializing_if = "is_default")]
    #[prost(message, optional, tag = 15)]
    pub sub_refresh: Option<SubRefreshResult>,
}

/// The terms of a new session.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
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
    /// On a transport that only receives: the secret with which the client posts its commands.
    #[serde(skip_serializing_if = "is_default")]
    pub session: String,
    /// The node that such commands are for.
    #[serde(skip_serializing_if = "is_default")]
    pub node: String,
    /// The server's clock, in Unix milliseconds.
    #[serde(skip_serializing_if = "is_default")]
    pub time: i64,
}

/// The terms of a new subscription.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize, prost::Message)]
#[serde(default)]
#[non_exhaustive]
pub struct SubscribeResult {
    /// Whether the client has to refresh.
    #[serde(skip_serializing_if = "is_default")]
    #[prost(bool, tag = 1)]
    pub expires: bool,
    /// Seconds until it has to.
    #[serde(skip_serializing_if = "is_default")]
    #[prost(uint32, tag = 2)]
    pub ttl: u32,
    /// Whether the client may recover after a reconnect.
    #[serde(skip_serializing_if = "is_default")]
    #[prost(bool, tag = 3)]
    pub recoverable: bool,
    /// The channel's current epoch.
    #[serde(skip_serializing_if = "is_default")]
    #[prost(string, tag = 6)]
    pub epoch: String,
    /// What the client missed, if it was recovered.
    #[serde(skip_serializing_if = "is_default")]
    #[prost(message, repeated, tag = 7)]
    pub publications: Vec<Publication>,
    /// Whether nothing is missing since the client's position.
    #[serde(skip_serializing_if = "is_default")]
    #[prost(bool, tag = 8)]
    pub recovered: bool,
    /// The client's own offset if it was recovered, and otherwise the newest.
    #[serde(skip_serializing_if = "is_default")]
    #[prost(uint64, tag = 9)]
    pub offset: u64,
    /// Whether the server watches for gaps.
    #[serde(skip_serializing_if = "is_default")]
    #[prost(bool, tag = 10)]
    pub positioned: bool,
    /// From the token or the backend's subscribe call.
    #[serde(with = "payload", skip_serializing_if = "is_default")]
    #[prost(bytes = "bytes", tag = 11)]
    pub data: Bytes,
    /// Whether the client asked to recover.
    #[serde(skip_serializing_if = "is_default")]
    #[prost(bool, tag = 12)]
    pub was_recovering: bool,
    /// Whether the server has agreed to send deltas.
    #[serde(skip_serializing_if = "is_default")]
    #[prost(bool, tag = 13)]
    pub delta: bool,
    /// The number that publications, joins and leaves have in place of the channel, or zero.
    #[serde(skip_serializing_if = "is_default")]
    #[prost(int64, tag = 14)]
    pub id: i64,
}

/// Confirms that a subscription has ended.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize, prost::Message)]
#[non_exhaustive]
pub struct UnsubscribeResult {}

/// Confirms a publication.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize, prost::Message)]
#[non_exhaustive]
pub struct PublishResult {}

/// A channel's members.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize, prost::Message)]
#[serde(default)]
#[non_exhaustive]
pub struct PresenceResult {
    /// The members, by client id.
    #[prost(btree_map = "string, message", tag = 1)]
    pub presence: BTreeMap<String, ClientInfo>,
}

/// The size of a channel.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize, prost::Message)]
#[serde(default)]
#[non_exhaustive]
pub struct PresenceStatsResult {
    /// Subscribed connections.
    #[prost(uint32, tag = 1)]
    pub num_clients: u32,
    /// Distinct users among them.
    #[prost(uint32, tag = 2)]
    pub num_users: u32,
}

/// A stretch of a channel's history.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize, prost::Message)]
#[serde(default)]
#[non_exhaustive]
pub struct HistoryResult {
    /// The publications asked for.
    #[prost(message, repeated, tag = 1)]
    pub publications: Vec<Publication>,
    /// The channel's current epoch.
    #[prost(string, tag = 2)]
    pub epoch: String,
    /// The channel's newest offset.
    #[prost(uint64, tag = 3)]
    pub offset: u64,
}

/// The backend's answer to a call.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize, prost::Message)]
#[serde(default)]
#[non_exhaustive]
pub struct RpcResult {
    /// The return value.
    #[serde(with = "payload", skip_serializing_if = "is_default")]
    #[prost(bytes = "bytes", tag = 1)]
    pub data: Bytes,
}

/// The new lifetime of a connection.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize, prost::Message)]
#[serde(default)]
#[non_exhaustive]
pub struct RefreshResult {
    /// The id of this connection.
    #[serde(skip_serializing_if = "is_default")]
    #[prost(string, tag = 1)]
    pub client: String,
    /// The server's version.
    #[serde(skip_serializing_if = "is_default")]
    #[prost(string, tag = 2)]
    pub version: String,
    /// Whether the client has to refresh again.
    #[serde(skip_serializing_if = "is_default")]
    #[prost(bool, tag = 3)]
    pub expires: bool,
    /// Seconds until it has to.
    #[serde(skip_serializing_if = "is_default")]
    #[prost(uint32, tag = 4)]
    pub ttl: u32,
}

/// The new lifetime of a subscription.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize, prost::Message)]
#[serde(default)]
#[non_exhaustive]
pub struct SubRefreshResult {
    /// Whether the client has to refresh again.
    #[serde(skip_serializing_if = "is_default")]
    #[prost(bool, tag = 1)]
    pub expires: bool,
    /// Seconds until it has to.
    #[serde(skip_serializing_if = "is_default")]
    #[prost(uint32, tag = 2)]
    pub ttl: u32,
}
