//! Finds a user's connections by asking them, which costs no memory between queries.

use tokio::sync::mpsc;

use crate::Target;

/// The most connections that one node reports. A load test may give all its clients one user.
pub(crate) const MAX_CONNECTIONS: usize = 100;

/// A request to the target's connections. It is over when the last of them has dropped it.
#[derive(Debug)]
pub struct ConnectionsQuery {
    pub target: Target,
    pub(crate) answers: mpsc::Sender<ConnectionInfo>,
}

impl ConnectionsQuery {
    /// Calls `describe` only while answers are still wanted.
    pub fn answer(&self, describe: impl FnOnce() -> Option<ConnectionInfo>) {
        if let Ok(room) = self.answers.try_reserve()
            && let Some(found) = describe()
        {
            room.send(found);
        }
    }
}

/// What a connection says of itself. Nodes send it to each other, so the tags must stay.
#[derive(Clone, PartialEq, Eq, prost::Message)]
pub struct ConnectionInfo {
    #[prost(string, tag = "1")]
    pub client: String,
    #[prost(string, tag = "2")]
    pub device: String,
    #[prost(string, tag = "3")]
    pub node: String,
    #[prost(string, tag = "4")]
    pub transport: String,
    #[prost(string, tag = "5")]
    pub protocol: String,
    /// In seconds since 1970.
    #[prost(uint64, tag = "6")]
    pub connected_at: u64,
    #[prost(string, repeated, tag = "7")]
    pub channels: Vec<String>,
    /// Those of `channels` that are watched for gaps.
    #[prost(message, repeated, tag = "8")]
    pub positions: Vec<SubscriptionPosition>,
    /// An older node leaves it out.
    #[prost(uint64, optional, tag = "9")]
    pub queued_bytes: Option<u64>,
}

/// The last publication that a connection was sent in a channel.
#[derive(Clone, PartialEq, Eq, prost::Message)]
pub struct SubscriptionPosition {
    #[prost(string, tag = "1")]
    pub channel: String,
    #[prost(string, tag = "2")]
    pub epoch: String,
    #[prost(uint64, tag = "3")]
    pub offset: u64,
}
