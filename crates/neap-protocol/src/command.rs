//! What a client sends.

use std::collections::BTreeMap;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::json::{is_default, or_default, payload};

/// One request from a client. At most one of the request fields is set.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize, prost::Message)]
#[serde(default)]
#[non_exhaustive]
pub struct Command {
    /// Echoed by the reply. Zero for `send` and for a pong, which get no reply.
    #[serde(deserialize_with = "or_default", skip_serializing_if = "is_default")]
    #[prost(uint32, tag = 1)]
    pub id: u32,
    /// Logs in. It must be the first command.
    #[serde(skip_serializing_if = "is_default")]
    #[prost(message, optional, tag = 4)]
    pub connect: Option<ConnectRequest>,
    /// Joins a channel.
    #[serde(skip_serializing_if = "is_default")]
    #[prost(message, optional, tag = 5)]
    pub subscribe: Option<SubscribeRequest>,
    /// Leaves a channel.
    #[serde(skip_serializing_if = "is_default")]
    #[prost(message, optional, tag = 6)]
    pub unsubscribe: Option<UnsubscribeRequest>,
    /// Publishes to a channel.
    #[serde(skip_serializing_if = "is_default")]
    #[prost(message, optional, tag = 7)]
    pub publish: Option<PublishRequest>,
    /// Lists a channel's members.
    #[serde(skip_serializing_if = "is_default")]
    #[prost(message, optional, tag = 8)]
    pub presence: Option<PresenceRequest>,
    /// Counts a channel's members.
    #[serde(skip_serializing_if = "is_default")]
    #[prost(message, optional, tag = 9)]
    pub presence_stats: Option<PresenceStatsRequest>,
    /// Reads stored publications.
    #[serde(skip_serializing_if = "is_default")]
    #[prost(message, optional, tag = 10)]
    pub history: Option<HistoryRequest>,
    /// Passes a message to the backend, one way.
    #[serde(skip_serializing_if = "is_default")]
    #[prost(message, optional, tag = 12)]
    pub send: Option<SendRequest>,
    /// Calls the backend.
    #[serde(skip_serializing_if = "is_default")]
    #[prost(message, optional, tag = 13)]
    pub rpc: Option<RpcRequest>,
    /// Extends the connection.
    #[serde(skip_serializing_if = "is_default")]
    #[prost(message, optional, tag = 14)]
    pub refresh: Option<RefreshRequest>,
    /// Extends a subscription.
    #[serde(skip_serializing_if = "is_default")]
    #[prost(message, optional, tag = 15)]
    pub sub_refresh: Option<SubRefreshRequest>,
}

/// Opens a session.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize, prost::Message)]
#[serde(default)]
#[non_exhaustive]
pub struct ConnectRequest {
    /// The connection token, or empty.
    #[serde(deserialize_with = "or_default", skip_serializing_if = "is_default")]
    #[prost(string, tag = 1)]
    pub token: String,
    /// For the backend's connect call.
    #[serde(with = "payload", skip_serializing_if = "is_default")]
    #[prost(bytes = "bytes", tag = 2)]
    pub data: Bytes,
    /// Where the client stands in its server-side subscriptions, by channel.
    #[serde(deserialize_with = "or_default", skip_serializing_if = "is_default")]
    #[prost(btree_map = "string, message", tag = 3)]
    pub subs: BTreeMap<String, SubscribeRequest>,
    /// The client program's name.
    #[serde(deserialize_with = "or_default", skip_serializing_if = "is_default")]
    #[prost(string, tag = 4)]
    pub name: String,
    /// The client program's version.
    #[serde(deserialize_with = "or_default", skip_serializing_if = "is_default")]
    #[prost(string, tag = 5)]
    pub version: String,
    /// Replacements for the HTTP headers that a browser cannot set.
    #[serde(deserialize_with = "or_default", skip_serializing_if = "is_default")]
    #[prost(btree_map = "string, string", tag = 6)]
    pub headers: BTreeMap<String, String>,
}

/// Joins a channel, possibly from an earlier position.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize, prost::Message)]
#[serde(default)]
#[non_exhaustive]
pub struct SubscribeRequest {
    /// The channel's name.
    #[serde(deserialize_with = "or_default", skip_serializing_if = "is_default")]
    #[prost(string, tag = 1)]
    pub channel: String,
    /// The subscription token, or empty.
    #[serde(deserialize_with = "or_default", skip_serializing_if = "is_default")]
    #[prost(string, tag = 2)]
    pub token: String,
    /// Asks for what was published after `offset`.
    #[serde(deserialize_with = "or_default", skip_serializing_if = "is_default")]
    #[prost(bool, tag = 3)]
    pub recover: bool,
    /// The epoch that `offset` belongs to.
    #[serde(deserialize_with = "or_default", skip_serializing_if = "is_default")]
    #[prost(string, tag = 6)]
    pub epoch: String,
    /// The last offset that the client saw.
    #[serde(deserialize_with = "or_default", skip_serializing_if = "is_default")]
    #[prost(uint64, tag = 7)]
    pub offset: u64,
    /// For the backend's subscribe call.
    #[serde(with = "payload", skip_serializing_if = "is_default")]
    #[prost(bytes = "bytes", tag = 8)]
    pub data: Bytes,
    /// Asks the server to watch for gaps.
    #[serde(deserialize_with = "or_default", skip_serializing_if = "is_default")]
    #[prost(bool, tag = 9)]
    pub positioned: bool,
    /// Asks for a subscription that can be recovered later.
    #[serde(deserialize_with = "or_default", skip_serializing_if = "is_default")]
    #[prost(bool, tag = 10)]
    pub recoverable: bool,
    /// Asks to hear of members coming and going.
    #[serde(deserialize_with = "or_default", skip_serializing_if = "is_default")]
    #[prost(bool, tag = 11)]
    pub join_leave: bool,
    /// The kind of delta that the client can apply: `fossil`, or empty.
    #[serde(deserialize_with = "or_default", skip_serializing_if = "is_default")]
    #[prost(string, tag = 12)]
    pub delta: String,
    /// Asks only for the publications whose tags match.
    #[serde(skip_serializing_if = "is_default")]
    #[prost(message, optional, tag = 13)]
    pub tf: Option<FilterNode>,
    /// A bit set of client capabilities.
    #[serde(deserialize_with = "or_default", skip_serializing_if = "is_default")]
    #[prost(int64, tag = 14)]
    pub flag: i64,
    /// Zero for an ordinary subscription. It is decoded only so that a server can refuse others.
    #[serde(deserialize_with = "or_default", skip_serializing_if = "is_default")]
    #[prost(int32, tag = 15)]
    pub r#type: i32,
}

/// A tag filter: a comparison of one tag, or an operator with the filters that it combines.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize, prost::Message)]
#[serde(default)]
#[non_exhaustive]
pub struct FilterNode {
    /// `and`, `or` or `not`. It is empty for a comparison.
    #[serde(deserialize_with = "or_default", skip_serializing_if = "is_default")]
    #[prost(string, tag = 1)]
    pub op: String,
    /// The tag to compare.
    #[serde(deserialize_with = "or_default", skip_serializing_if = "is_default")]
    #[prost(string, tag = 2)]
    pub key: String,
    /// The comparison, such as `eq`.
    #[serde(deserialize_with = "or_default", skip_serializing_if = "is_default")]
    #[prost(string, tag = 3)]
    pub cmp: String,
    /// The value to compare with.
    #[serde(deserialize_with = "or_default", skip_serializing_if = "is_default")]
    #[prost(string, tag = 4)]
    pub val: String,
    /// The values for `in` and `nin`.
    #[serde(deserialize_with = "or_default", skip_serializing_if = "is_default")]
    #[prost(string, repeated, tag = 5)]
    pub vals: Vec<String>,
    /// The operator's operands.
    #[serde(deserialize_with = "or_default", skip_serializing_if = "is_default")]
    #[prost(message, repeated, tag = 6)]
    pub nodes: Vec<FilterNode>,
}

/// Leaves a channel.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize, prost::Message)]
#[serde(default)]
#[non_exhaustive]
pub struct UnsubscribeRequest {
    /// The channel's name.
    #[serde(deserialize_with = "or_default", skip_serializing_if = "is_default")]
    #[prost(string, tag = 1)]
    pub channel: String,
}

/// Publishes to a channel.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize, prost::Message)]
#[serde(default)]
#[non_exhaustive]
pub struct PublishRequest {
    /// The channel's name.
    #[serde(deserialize_with = "or_default", skip_serializing_if = "is_default")]
    #[prost(string, tag = 1)]
    pub channel: String,
    /// The payload.
    #[serde(with = "payload", skip_serializing_if = "is_default")]
    #[prost(bytes = "bytes", tag = 2)]
    pub data: Bytes,
    /// Zero for an ordinary publication. It is decoded only so that a server can refuse others.
    #[serde(skip_serializing_if = "is_default")]
    #[prost(int32, tag = 3)]
    pub r#type: i32,
}

/// Asks who is in a channel.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize, prost::Message)]
#[serde(default)]
#[non_exhaustive]
pub struct PresenceRequest {
    /// The channel's name.
    #[serde(deserialize_with = "or_default", skip_serializing_if = "is_default")]
    #[prost(string, tag = 1)]
    pub channel: String,
}

/// Asks how many are in a channel.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize, prost::Message)]
#[serde(default)]
#[non_exhaustive]
pub struct PresenceStatsRequest {
    /// The channel's name.
    #[serde(deserialize_with = "or_default", skip_serializing_if = "is_default")]
    #[prost(string, tag = 1)]
    pub channel: String,
}

/// Reads a channel's stored publications.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize, prost::Message)]
#[serde(default)]
#[non_exhaustive]
pub struct HistoryRequest {
    /// The channel's name.
    #[serde(deserialize_with = "or_default", skip_serializing_if = "is_default")]
    #[prost(string, tag = 1)]
    pub channel: String,
    /// The most to return. Zero asks for the position alone, a negative number for the maximum.
    #[serde(deserialize_with = "or_default", skip_serializing_if = "is_default")]
    #[prost(int32, tag = 7)]
    pub limit: i32,
    /// Where to start, exclusive.
    #[serde(skip_serializing_if = "is_default")]
    #[prost(message, optional, tag = 8)]
    pub since: Option<StreamPosition>,
    /// Newest first.
    #[serde(deserialize_with = "or_default", skip_serializing_if = "is_default")]
    #[prost(bool, tag = 9)]
    pub reverse: bool,
}

/// A place in a channel's history.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize, prost::Message)]
#[serde(default)]
#[non_exhaustive]
pub struct StreamPosition {
    /// The number of a publication within its epoch.
    #[serde(deserialize_with = "or_default", skip_serializing_if = "is_default")]
    #[prost(uint64, tag = 1)]
    pub offset: u64,
    /// Names one unbroken run of offsets.
    #[serde(deserialize_with = "or_default", skip_serializing_if = "is_default")]
    #[prost(string, tag = 2)]
    pub epoch: String,
}

/// A message to the backend that gets no reply.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize, prost::Message)]
#[serde(default)]
#[non_exhaustive]
pub struct SendRequest {
    /// The payload.
    #[serde(with = "payload", skip_serializing_if = "is_default")]
    #[prost(bytes = "bytes", tag = 1)]
    pub data: Bytes,
}

/// A call to the backend.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize, prost::Message)]
#[serde(default)]
#[non_exhaustive]
pub struct RpcRequest {
    /// The argument.
    #[serde(with = "payload", skip_serializing_if = "is_default")]
    #[prost(bytes = "bytes", tag = 1)]
    pub data: Bytes,
    /// The application's name for the call.
    #[serde(deserialize_with = "or_default", skip_serializing_if = "is_default")]
    #[prost(string, tag = 2)]
    pub method: String,
}

/// Presents a newer connection token.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize, prost::Message)]
#[serde(default)]
#[non_exhaustive]
pub struct RefreshRequest {
    /// The new token.
    #[serde(deserialize_with = "or_default", skip_serializing_if = "is_default")]
    #[prost(string, tag = 1)]
    pub token: String,
}

/// Presents a newer subscription token.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize, prost::Message)]
#[serde(default)]
#[non_exhaustive]
pub struct SubRefreshRequest {
    /// The channel's name.
    #[serde(deserialize_with = "or_default", skip_serializing_if = "is_default")]
    #[prost(string, tag = 1)]
    pub channel: String,
    /// The new token.
    #[serde(deserialize_with = "or_default", skip_serializing_if = "is_default")]
    #[prost(string, tag = 2)]
    pub token: String,
    /// Zero for an ordinary subscription. It is decoded only so that a server can refuse others.
    #[serde(skip_serializing_if = "is_default")]
    #[prost(int32, tag = 3)]
    pub r#type: i32,
}
