//! The tables `[queues.NAME]` and `[[consumers]]`.

use std::fmt;
use std::time::Duration;

use neap_queues::{Kind, Subscription, Tls};
use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use url::Url;

use super::values::{self, MASK, Secret, masked};

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub(crate) struct Queue {
    pub(crate) kind: Kind,
    pub(super) url: QueueUrl,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub(super) username: String,
    #[serde(default, skip_serializing_if = "Secret::is_empty")]
    pub(super) password: Secret,
    pub(super) sasl_mechanism: Option<SaslMechanism>,
    tls: Option<Tls>,
    #[serde(default = "default_timeout", with = "values::duration")]
    pub(crate) timeout: Duration,
}

fn default_timeout() -> Duration {
    Duration::from_secs(3)
}

impl From<&Queue> for neap_queues::Settings {
    fn from(queue: &Queue) -> Self {
        Self {
            kind: queue.kind,
            url: queue.url.0.clone(),
            username: queue.username.clone(),
            password: queue.password.expose(),
            sasl_mechanism: match queue.sasl_mechanism {
                None => "",
                Some(SaslMechanism::Plain) => "plain",
                Some(SaslMechanism::ScramSha256) => "scram-sha-256",
                Some(SaslMechanism::ScramSha512) => "scram-sha-512",
            }
            .into(),
            tls: queue.tls.clone(),
            timeout: queue.timeout,
        }
    }
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(super) enum SaslMechanism {
    #[serde(rename = "plain", alias = "PLAIN")]
    Plain,
    #[serde(rename = "scram-sha-256", alias = "SCRAM-SHA-256")]
    ScramSha256,
    #[serde(rename = "scram-sha-512", alias = "SCRAM-SHA-512")]
    ScramSha512,
}

/// Each system has its own spelling. It prints without what may be a password.
#[derive(Clone, Deserialize)]
pub(super) struct QueueUrl(pub(super) String);

impl fmt::Debug for QueueUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let is_plain = |it: char| it.is_ascii_alphanumeric() || ".:,-_[] ".contains(it);
        match Url::parse(&self.0) {
            _ if self.0.chars().all(is_plain) => f.write_str(&self.0),
            Ok(url) if url.has_host() => f.write_str(&masked(&url)),
            _ => f.write_str(MASK),
        }
    }
}

impl Serialize for QueueUrl {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&format_args!("{self:?}"))
    }
}

/// A queue's name and a topic, table or stream in it, written as `mq:chat-in`.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Topic {
    pub(crate) queue: String,
    pub(crate) name: String,
}

impl fmt::Display for Topic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.queue, self.name)
    }
}

impl Serialize for Topic {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Topic {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match String::deserialize(deserializer)?.split_once(':') {
            Some((queue, name)) if is_word(queue) && is_word(name) && !name.starts_with("//") => {
                Ok(Self { queue: queue.into(), name: name.into() })
            }
            _ => Err(D::Error::custom(
                "expected a queue's name, a colon and a topic, without spaces, such as \"mq:chat-in\"",
            )),
        }
    }
}

pub(super) fn is_word(text: &str) -> bool {
    !text.is_empty() && !text.contains(|it: char| it.is_whitespace() || it.is_control())
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub(crate) struct Consumer {
    pub(crate) from: Topic,
    #[serde(default = "default_group")]
    pub(crate) group: String,
    /// The channel on which PostgreSQL announces new rows, if that is not the table's name.
    pub(super) listen: Option<String>,
}

fn default_group() -> String {
    "neap".into()
}

impl From<&Consumer> for Subscription {
    fn from(Consumer { from, group, listen }: &Consumer) -> Self {
        let listen = listen.clone().unwrap_or_else(|| from.name.clone());
        Self { listen, ..Self::new(&from.name, group) }
    }
}
