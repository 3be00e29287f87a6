//! Messages that a server sends without a request.

use std::collections::BTreeMap;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::Disconnect;
use crate::json::{is_default, payload};

/// A message for a client that answers no command. One field besides `id` and `channel` is set.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize, prost::Message)]
#[serde(default)]
#[non_exhaustive]
pub struct Push {
    /// Stands for the channel, if the subscription's result had an `id`.
    #[serde(skip_serializing_if = "is_default")]
    #[prost(int64, tag = 1)]
    pub id: i64,
    /// The channel concerned, if any.
    #[serde(skip_serializing_if = "is_default")]
    #[prost(string, tag = 2)]
    pub channel: String,
    /// Something was published.
    #[serde(skip_serializing_if = "is_default")]
    #[prost(message, optional, tag = 4)]
    pub r#pub: Option<Publication>,
    /// A member arrived.
    #[serde(skip_serializing_if = "is_default")]
    #[prost(message, optional, tag = 5)]
    pub join: Option<Join>,
    /// A member left.
    #[serde(skip_serializing_if = "is_default")]
    #[prost(message, optional, tag = 6)]
    pub leave: Option<Leave>,
    /// The server ended a subscription.
    #[serde(skip_serializing_if = "is_default")]
    #[prost(message, optional, tag = 7)]
    pub unsubscribe: Option<Unsubscribe>,
    /// A message for this connection alone.
    #[serde(skip_serializing_if = "is_default")]
    #[prost(message, optional, tag = 8)]
    pub message: Option<Message>,
    /// The server began a subscription.
    #[serde(skip_serializing_if = "is_default")]
    #[prost(message, optional, tag = 9)]
    pub subscribe: Option<Subscribe>,
    /// The server is closing the connection.
    #[serde(skip_serializing_if = "is_default")]
    #[prost(message, optional, tag = 11)]
    pub disconnect: Option<Disconnect>,
    /// The server extended the connection.
    #[serde(skip_serializing_if = "is_default")]
    #[prost(message, optional, tag = 12)]
    pub refresh: Option<Refresh>,
}

/// One message in a channel.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize, prost::Message)]
#[serde(default)]
#[non_exhaustive]
pub struct Publication {
    /// The payload.
    #[serde(with = "payload", skip_serializing_if = "is_default")]
    #[prost(bytes = "bytes", tag = 4)]
    pub data: Bytes,
    /// The sender, if it was a client.
    #[serde(skip_serializing_if = "is_default")]
    #[prost(message, optional, tag = 5)]
    pub info: Option<ClientInfo>,
    /// Its place in the channel's history, or zero if it is not stored.
    #[serde(skip_serializing_if = "is_default")]
    #[prost(uint64, tag = 6)]
    pub offset: u64,
    /// Labels set by the publisher.
    #[serde(skip_serializing_if = "is_default")]
    #[prost(btree_map = "string, string", tag = 7)]
    pub tags: BTreeMap<String, String>,
    /// Whether the payload is a delta from the subscription's previous publication.
    #[serde(skip_serializing_if = "is_default")]
    #[prost(bool, tag = 8)]
    pub delta: bool,
}

/// A client as others see it.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize, prost::Message)]
#[serde(default)]
#[non_exhaustive]
pub struct ClientInfo {
    /// The user's id, empty if anonymous.
    #[prost(string, tag = 1)]
    pub user: String,
    /// The connection's id.
    #[prost(string, tag = 2)]
    pub client: String,
    /// What the application attached to the connection.
    #[serde(with = "payload", skip_serializing_if = "is_default")]
    #[prost(bytes = "bytes", tag = 3)]
    pub conn_info: Bytes,
    /// What the application attached to the subscription.
    #[serde(with = "payload", skip_serializing_if = "is_default")]
    #[prost(bytes = "bytes", tag = 4)]
    pub chan_info: Bytes,
}

/// A member arrived in a channel.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize, prost::Message)]
#[serde(default)]
#[non_exhaustive]
pub struct Join {
    /// The member.
    #[serde(skip_serializing_if = "is_default")]
    #[prost(message, optional, tag = 1)]
    pub info: Option<ClientInfo>,
}

/// A member left a channel.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize, prost::Message)]
#[serde(default)]
#[non_exhaustive]
pub struct Leave {
    /// The member.
    #[serde(skip_serializing_if = "is_default")]
    #[prost(message, optional, tag = 1)]
    pub info: Option<ClientInfo>,
}

/// The server ended a subscription.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize, prost::Message)]
#[serde(default)]
#[non_exhaustive]
pub struct Unsubscribe {
    /// From 2500 up, the client subscribes again.
    #[serde(skip_serializing_if = "is_default")]
    #[prost(uint32, tag = 2)]
    pub code: u32,
    /// The code in words.
    #[serde(skip_serializing_if = "is_default")]
    #[prost(string, tag = 3)]
    pub reason: String,
}

/// A message outside any channel.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize, prost::Message)]
#[serde(default)]
#[non_exhaustive]
pub struct Message {
    /// The payload.
    #[serde(with = "payload", skip_serializing_if = "is_default")]
    #[prost(bytes = "bytes", tag = 1)]
    pub data: Bytes,
}

/// The server subscribed the client to a channel.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize, prost::Message)]
#[serde(default)]
#[non_exhaustive]
pub struct Subscribe {
    /// Whether the client may recover after a reconnect.
    #[serde(skip_serializing_if = "is_default")]
    #[prost(bool, tag = 1)]
    pub recoverable: bool,
    /// The channel's current epoch.
    #[serde(skip_serializing_if = "is_default")]
    #[prost(string, tag = 4)]
    pub epoch: String,
    /// The channel's newest offset.
    #[serde(skip_serializing_if = "is_default")]
    #[prost(uint64, tag = 5)]
    pub offset: u64,
    /// Whether the server watches for gaps.
    #[serde(skip_serializing_if = "is_default")]
    #[prost(bool, tag = 6)]
    pub positioned: bool,
    /// From whoever made the subscription.
    #[serde(with = "payload", skip_serializing_if = "is_default")]
    #[prost(bytes = "bytes", tag = 7)]
    pub data: Bytes,
}

/// The new lifetime of a connection.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize, prost::Message)]
#[serde(default)]
#[non_exhaustive]
pub struct Refresh {
    /// Whether the connection still expires.
    #[serde(skip_serializing_if = "is_default")]
    #[prost(bool, tag = 1)]
    pub expires: bool,
    /// Seconds until it does.
    #[serde(skip_serializing_if = "is_default")]
    #[prost(uint32, tag = 2)]
    pub ttl: u32,
}
