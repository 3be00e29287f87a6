//! What a backend is told without being asked for an answer.

use std::net::IpAddr;
use std::time::SystemTime;

use bytes::Bytes;
use neap_engine::NodeId;

/// Something that happened to a connection, or to the stream of events itself.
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
    /// The connection's id. Like the fields below, it is empty in a gap and a `NodeDown`.
    pub client: String,
    /// Empty if anonymous.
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
            EventKind::Connect | EventKind::Gap { .. } | EventKind::NodeDown => 0,
        };
        let texts = [&self.id, &self.node, &self.node_uid, &self.client, &self.user, &self.device];
        size_of::<Self>() + texts.map(String::len).iter().sum::<usize>() + details
    }
}
