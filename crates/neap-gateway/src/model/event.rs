//! What a backend is told without being asked for an answer.

use std::net::IpAddr;
use std::time::SystemTime;

use bytes::Bytes;
use neap_engine::NodeId;

/// Something that happened to a connection, a user or a channel, or to the stream of events itself.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Event {
    /// Unique, and the same if the event is delivered again.
    pub id: String,
    /// What happened.
    pub kind: EventKind,
    /// When it happened.
    pub time: SystemTime,
    /// The name of the node.
    pub node: String,
    /// The node's id, which is new with every start and stays through an upgrade in place. It is
    /// the `uid` in the API's `info`.
    pub node_uid: String,
    /// The connection's id. Like `device` and `ip`, it is empty unless the event is about one connection.
    pub client: String,
    /// Empty if anonymous, or if the event is about no user.
    pub user: String,
    /// Empty if the credentials named none.
    pub device: String,
    /// The client's address.
    pub ip: Option<IpAddr>,
}

/// What an [`Event`] is about.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum EventKind {
    /// A client signed in.
    Connect,
    /// A client that had signed in has gone.
    #[non_exhaustive]
    Disconnect {
        /// The protocol's disconnect code; 3000 if the client left by itself.
        code: u32,
        /// The code in words.
        reason: String,
    },
    /// A client sent a one-way message.
    #[non_exhaustive]
    Message {
        /// The payload.
        data: Bytes,
    },
    /// The queue overflowed, and events are missing at this place.
    #[non_exhaustive]
    Gap {
        /// How many.
        count: u64,
    },
    /// The node with the event's `node_uid` has died, and no disconnects will come for its clients.
    /// Another node sends this event.
    NodeDown,
    /// The user has come online. It comes once for the cluster.
    UserOnline,
    /// The user has had no connection for `status.offline_after`. It comes once for the cluster.
    #[non_exhaustive]
    UserOffline {
        /// When the last connection ended, in seconds since 1970.
        last_seen: u64,
    },
    /// A connection has subscribed to a channel.
    #[non_exhaustive]
    Subscribe {
        /// The channel's name.
        channel: String,
    },
    /// A connection's subscription has ended.
    #[non_exhaustive]
    Unsubscribe {
        /// The channel's name.
        channel: String,
    },
    /// A channel has got its first subscriber. It comes once for the cluster.
    #[non_exhaustive]
    Occupied {
        /// The channel's name.
        channel: String,
    },
    /// A channel has had no subscriber for `vacated_after`. It comes once for the cluster.
    #[non_exhaustive]
    Vacated {
        /// The channel's name.
        channel: String,
    },
    /// One of the user's connections has confirmed a publication that asked for that.
    #[non_exhaustive]
    Delivered {
        /// The channel's name.
        channel: String,
        /// The publication's offset.
        offset: u64,
        /// The epoch of that offset.
        epoch: String,
    },
    /// No connection has confirmed such a publication within `status.confirm_within`.
    #[non_exhaustive]
    Undelivered {
        /// The channel's name.
        channel: String,
        /// The publication's offset.
        offset: u64,
        /// The epoch of that offset.
        epoch: String,
    },
}

impl EventKind {
    /// The channel that it is about, if any.
    pub(crate) fn channel(&self) -> Option<&str> {
        match self {
            Self::Subscribe { channel }
            | Self::Unsubscribe { channel }
            | Self::Occupied { channel }
            | Self::Vacated { channel }
            | Self::Delivered { channel, .. }
            | Self::Undelivered { channel, .. } => Some(channel),
            _ => None,
        }
    }
}

/// The connection that an event is about.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Subject<'a> {
    pub(crate) client: &'a str,
    pub(crate) user: &'a str,
    pub(crate) device: &'a str,
    pub(crate) ip: Option<IpAddr>,
}

impl Event {
    pub(crate) fn new(node: &NodeId, subject: Subject<'_>, kind: EventKind) -> Self {
        let kind = match kind {
            // A slice would keep its whole read buffer alive.
            EventKind::Message { data } => EventKind::Message { data: data.to_vec().into() },
            other => other,
        };
        Self {
            id: uuid::Uuid::new_v4().to_string(),
            kind,
            time: SystemTime::now(),
            node: node.name.clone(),
            node_uid: node.uid.to_string(),
            client: subject.client.into(),
            user: subject.user.into(),
            device: subject.device.into(),
            ip: subject.ip,
        }
    }

    /// The bytes that it holds, which is also about its length as JSON.
    pub(crate) fn bytes(&self) -> usize {
        let details = match &self.kind {
            EventKind::Disconnect { reason, .. } => reason.len(),
            EventKind::Message { data } => data.len(),
            other => other.channel().map_or(0, str::len),
        };
        let texts = [&self.id, &self.node, &self.node_uid, &self.client, &self.user, &self.device];
        size_of::<Self>() + texts.map(String::len).iter().sum::<usize>() + details
    }
}
