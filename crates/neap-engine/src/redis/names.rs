//! The names of topics, and the parts of keys. The script puts each key together.

use std::borrow::Cow;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use percent_encoding::{AsciiSet, CONTROLS, percent_decode, utf8_percent_encode};
use uuid::Uuid;

use super::slots::{Slot, slot_of};
use super::subscriptions::Topic;

/// Part of every name, so that nodes with different layouts never read each other's data.
const FORMAT: u32 = 1;

const ESCAPED: &AsciiSet = &CONTROLS.add(b'%').add(b'{').add(b'}');

/// The hash tag of what belongs to no channel, user or node.
pub(super) const SHARED_TAG: &[u8] = b"all";

/// A channel's or user's name as a hash tag. No other name gives the same.
pub(super) fn tag(name: &str) -> String {
    utf8_percent_encode(name, ESCAPED).to_string()
}

/// A Cluster ignores an empty hash tag, so there a lone `%` stands for it.
pub(super) fn cluster_tag(tag: &[u8]) -> &[u8] {
    if tag.is_empty() { b"%" } else { tag }
}

#[derive(Debug)]
pub(super) struct Names {
    pub(super) key_prefix: String,
    pub(super) topic_prefix: String,
    pub(super) uid: Uuid,
    /// It is set before the first operation, if ever.
    is_cluster: AtomicBool,
}

/// The topic that all nodes hear.
pub(super) const EVERY_NODE: &str = "nodes";

/// The topic that one node hears.
pub(super) fn node(uid: impl std::fmt::Display) -> String {
    format!("node:{uid}")
}

impl Names {
    pub(super) fn new(prefix: &str, database: i64, uid: Uuid) -> Self {
        let key_prefix = format!("{prefix}:{FORMAT}:");
        // Unlike keys, topics are shared by all of a server's databases.
        let topic_prefix = format!("{key_prefix}db{database}:");
        Self { key_prefix, topic_prefix, uid, is_cluster: false.into() }
    }

    pub(super) fn use_cluster(&self) {
        self.is_cluster.store(true, Relaxed);
    }

    pub(super) fn is_cluster(&self) -> bool {
        self.is_cluster.load(Relaxed)
    }

    pub(super) fn slot_of_tag(&self, tag: &[u8]) -> Slot {
        if self.is_cluster() { slot_of(cluster_tag(tag)) } else { 0 }
    }

    pub(super) fn slot_of_topic(&self, topic: &Topic) -> Slot {
        match topic {
            _ if !self.is_cluster() => 0,
            Topic::Channel(channel) => self.slot_of_tag(tag(channel).as_bytes()),
            Topic::Node => self.slot_of_tag(SHARED_TAG),
        }
    }

    /// On a Cluster, a topic has the hash tag of the keys whose script publishes to it.
    pub(super) fn topics(&self, topic: &Topic) -> Vec<String> {
        let prefix = &self.topic_prefix;
        match (topic, self.is_cluster()) {
            (Topic::Channel(name), false) => vec![format!("{prefix}channel:{}", tag(name))],
            (Topic::Channel(name), true) if name.is_empty() => {
                vec![format!("{prefix}channel:{{%}}")]
            }
            (Topic::Channel(name), true) => vec![format!("{prefix}channel:{{{}}}", tag(name))],
            (Topic::Node, is_cluster) => {
                let tag = if is_cluster { "{all}" } else { "" };
                [EVERY_NODE, &node(self.uid)].map(|name| format!("{prefix}{name}{tag}")).into()
            }
        }
    }

    /// The reverse of [`topics`](Self::topics). `None` for a topic that is no channel's.
    pub(super) fn channel_of<'a>(&self, topic: &'a [u8]) -> Option<Cow<'a, str>> {
        let tag =
            match topic.strip_prefix(self.topic_prefix.as_bytes())?.strip_prefix(b"channel:")? {
                b"{%}" => &[],
                [b'{', tag @ .., b'}'] | tag => tag,
            };
        percent_decode(tag).decode_utf8().ok()
    }

    /// The topic on which the two processes of an upgrade talk, through one shard.
    pub(super) fn hand_over_topic(&self, shard: &str) -> String {
        format!("{}hand-over:{}:{shard}", self.topic_prefix, self.uid)
    }

    pub(super) fn is_hand_over_topic(&self, topic: &[u8]) -> bool {
        topic.get(self.topic_prefix.len()..).is_some_and(|name| name.starts_with(b"hand-over:"))
    }
}
