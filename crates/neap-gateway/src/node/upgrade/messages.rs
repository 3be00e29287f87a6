//! What a node passes on besides its connections, as Protobuf.
//!
//! Every later release must read these, whatever [`VERSIONS`](super::VERSIONS) it has. So fields may
//! be added, and nothing may change. The snapshots inside carry their own version.

use std::time::{Duration, SystemTime};

use bytes::Bytes;
use neap_engine::Visibility;
use neap_protocol::ClientInfo;

use crate::model::{self, EventKind};

/// Sent while the node still serves, with the descriptors `lock` and `api`. The memory engine adds
/// `snapshot`, a pipe from which one can be read.
#[derive(Clone, PartialEq, prost::Message)]
pub(super) struct FirstMessage {
    /// The node's id. An older build leaves it empty unless its engine is Redis.
    #[prost(string, tag = "1")]
    pub(super) uid: String,
    #[prost(string, tag = "2")]
    pub(super) name: String,
    /// What one Redis engine tells the next.
    #[prost(bytes = "bytes", tag = "3")]
    pub(super) redis: Bytes,
    /// The secret with which the connections' contacts were hashed.
    #[prost(bytes = "vec", tag = "4")]
    pub(super) contact_key: Vec<u8>,
}

/// Sent in the pause.
#[derive(Clone, PartialEq, prost::Message)]
pub(super) struct LastMessage {
    /// A snapshot of what the memory engine has gained since the first.
    #[prost(bytes = "bytes", tag = "1")]
    pub(super) changes: Bytes,
    /// The channels that were used since then, and how many publications each has now.
    #[prost(btree_map = "string, uint64", tag = "2")]
    pub(super) lengths: std::collections::BTreeMap<String, u64>,
    #[prost(message, repeated, tag = "3")]
    pub(super) members: Vec<Member>,
    #[prost(message, repeated, tag = "4")]
    pub(super) events: Vec<Event>,
    /// What one Redis engine tells the next.
    #[prost(bytes = "bytes", tag = "5")]
    pub(super) redis: Bytes,
}

#[derive(Clone, PartialEq, prost::Message)]
pub(super) struct Member {
    #[prost(string, tag = "1")]
    channel: String,
    #[prost(message, required, tag = "2")]
    info: ClientInfo,
    #[prost(bool, tag = "3")]
    is_listed: bool,
    #[prost(bool, tag = "4")]
    is_announced: bool,
    #[prost(bool, tag = "5")]
    is_by_user: bool,
    #[prost(bytes = "bytes", tag = "6")]
    state: Bytes,
}

impl From<neap_engine::Member> for Member {
    fn from(neap_engine::Member { channel, info, visibility, state }: neap_engine::Member) -> Self {
        let Visibility { presence: is_listed, announce: is_announced, by_user: is_by_user } =
            visibility;
        Self { channel: channel.to_string(), info, is_listed, is_announced, is_by_user, state }
    }
}

impl From<Member> for neap_engine::Member {
    fn from(Member { channel, info, is_listed, is_announced, is_by_user, state }: Member) -> Self {
        let visibility =
            Visibility { presence: is_listed, announce: is_announced, by_user: is_by_user };
        Self { channel: channel.into(), info, visibility, state }
    }
}

#[derive(Clone, PartialEq, prost::Message)]
pub(super) struct Event {
    #[prost(string, tag = "1")]
    id: String,
    /// In nanoseconds since 1970.
    #[prost(uint64, tag = "2")]
    time: u64,
    #[prost(string, tag = "3")]
    node: String,
    #[prost(string, tag = "4")]
    client: String,
    #[prost(string, tag = "5")]
    user: String,
    #[prost(string, tag = "6")]
    device: String,
    #[prost(string, tag = "7")]
    ip: String,
    #[prost(oneof = "Kind", tags = "8, 9, 10, 11, 12, 15, 16")]
    kind: Option<Kind>,
    #[prost(string, tag = "13")]
    reason: String,
    #[prost(string, tag = "14")]
    node_uid: String,
}

#[derive(Clone, PartialEq, prost::Oneof)]
enum Kind {
    #[prost(message, tag = "8")]
    Connect(()),
    #[prost(uint32, tag = "9")]
    Disconnect(u32),
    #[prost(bytes = "vec", tag = "10")]
    Message(Vec<u8>),
    #[prost(uint64, tag = "11")]
    Gap(u64),
    #[prost(message, tag = "12")]
    NodeDown(()),
    #[prost(string, tag = "15")]
    Subscribe(String),
    #[prost(string, tag = "16")]
    Unsubscribe(String),
}

impl From<model::Event> for Event {
    fn from(
        model::Event { id, kind, time, node, node_uid, client, user, device, ip }: model::Event,
    ) -> Self {
        let (kind, reason) = match kind {
            EventKind::Connect => (Kind::Connect(()), String::new()),
            EventKind::Disconnect { code, reason } => (Kind::Disconnect(code), reason),
            EventKind::Message { data } => (Kind::Message(data.into()), String::new()),
            EventKind::Gap { count } => (Kind::Gap(count), String::new()),
            EventKind::NodeDown => (Kind::NodeDown(()), String::new()),
            EventKind::Subscribe { channel } => (Kind::Subscribe(channel), String::new()),
            EventKind::Unsubscribe { channel } => (Kind::Unsubscribe(channel), String::new()),
            EventKind::UserOnline
            | EventKind::UserOffline { .. }
            | EventKind::Occupied { .. }
            | EventKind::Vacated { .. }
            | EventKind::Delivered { .. }
            | EventKind::Undelivered { .. } => {
                unreachable!("they wait in the engine, and not in the queue")
            }
        };
        let time =
            time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_nanos() as u64;
        let ip = ip.map(|ip| ip.to_string()).unwrap_or_default();
        Self { id, time, node, client, user, device, ip, kind: Some(kind), reason, node_uid }
    }
}

impl From<Event> for model::Event {
    fn from(
        Event { id, time, node, client, user, device, ip, kind, reason, node_uid }: Event,
    ) -> Self {
        let kind = match kind {
            Some(Kind::Connect(())) => EventKind::Connect,
            Some(Kind::Disconnect(code)) => EventKind::Disconnect { code, reason },
            Some(Kind::Message(data)) => EventKind::Message { data: data.into() },
            Some(Kind::Gap(count)) => EventKind::Gap { count },
            Some(Kind::NodeDown(())) => EventKind::NodeDown,
            Some(Kind::Subscribe(channel)) => EventKind::Subscribe { channel },
            Some(Kind::Unsubscribe(channel)) => EventKind::Unsubscribe { channel },
            // A newer build's kind, which this one cannot deliver.
            None => EventKind::Gap { count: 1 },
        };
        let time = SystemTime::UNIX_EPOCH + Duration::from_nanos(time);
        Self { id, kind, time, node, node_uid, client, user, device, ip: ip.parse().ok() }
    }
}

/// For the fuzz targets: takes the members and events out of a last parcel, and packs them again.
#[cfg(feature = "__fuzz")]
pub fn repack_last_parcel(bytes: &[u8]) -> Option<Vec<u8>> {
    use prost::Message;

    let last = LastMessage::decode(bytes).ok()?;
    let members = last.members.into_iter().map(|it| neap_engine::Member::from(it).into()).collect();
    let events = last.events.into_iter().map(|it| model::Event::from(it).into()).collect();
    Some(LastMessage { members, events, ..last }.encode_to_vec())
}

#[cfg(test)]
mod tests {
    use prost::Message;

    use super::*;

    #[test]
    fn the_samples_of_version_1_are_understood() {
        let first = FirstMessage::decode(&include_bytes!("samples/first-1.bin")[..]).unwrap();
        assert_eq!((first.uid.len(), &*first.name), (36, "node"));

        let sample = include_bytes!("samples/last-1.bin");
        let mut last = LastMessage::decode(&sample[..]).unwrap();
        assert_eq!((&last.changes[..], last.lengths["news"]), (&b"snap"[..], 3));
        let member = neap_engine::Member::from(last.members.remove(0));
        assert_eq!(
            (&*member.channel, &*member.info.user, member.visibility.announce),
            ("room", "ann", true)
        );
        let event = model::Event::from(last.events.remove(0));
        assert_eq!(event.kind, EventKind::Disconnect { code: 3001, reason: "shutdown".into() });
        assert_eq!((&*event.device, event.ip), ("phone", Some([192, 0, 2, 1].into())));

        (last.members, last.events) = (vec![member.into()], vec![event.into()]);
        assert_eq!(last.encode_to_vec(), sample);
    }
}
