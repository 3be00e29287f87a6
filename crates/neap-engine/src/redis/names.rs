//! The names of keys and topics. The script puts the rest of each key together.

use std::borrow::Cow;

use percent_encoding::{AsciiSet, CONTROLS, percent_decode, utf8_percent_encode};
use uuid::Uuid;

/// Part of every name, so that nodes with different layouts never read each other's data.
const FORMAT: u32 = 1;

const ESCAPED: &AsciiSet = &CONTROLS.add(b'%').add(b'{').add(b'}');

/// A channel's or user's name as a hash tag. No other name gives the same.
pub(super) fn tag(name: &str) -> String {
    utf8_percent_encode(name, ESCAPED).to_string()
}

#[derive(Debug)]
pub(super) struct Names {
    pub(super) key_prefix: String,
    pub(super) topic_prefix: String,
    pub(super) uid: Uuid,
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
        Self { topic_prefix: format!("{key_prefix}db{database}:"), key_prefix, uid }
    }

    pub(super) fn channel_topic(&self, channel: &str) -> String {
        format!("{}channel:{}", self.topic_prefix, tag(channel))
    }

    pub(super) fn own_topics(&self) -> Vec<String> {
        [EVERY_NODE, &node(self.uid)].map(|topic| format!("{}{topic}", self.topic_prefix)).into()
    }

    /// The reverse of [`channel_topic`](Self::channel_topic).
    pub(super) fn channel_of<'a>(&self, topic: &'a [u8]) -> Option<Cow<'a, str>> {
        let tag = topic.strip_prefix(self.topic_prefix.as_bytes())?.strip_prefix(b"channel:")?;
        percent_decode(tag).decode_utf8().ok()
    }
}
