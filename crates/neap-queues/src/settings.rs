//! Where a queue is, and what to consume from it.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Rocketmq,
    Kafka,
    Postgres,
    Redis,
}

impl Kind {
    pub const ALL: [Self; 4] = [Self::Rocketmq, Self::Kafka, Self::Postgres, Self::Redis];

    /// Its name in the settings, which is also that of its cargo feature.
    pub fn name(self) -> &'static str {
        match self {
            Self::Rocketmq => "rocketmq",
            Self::Kafka => "kafka",
            Self::Postgres => "postgres",
            Self::Redis => "redis",
        }
    }

    pub fn is_built(self) -> bool {
        match self {
            Self::Rocketmq => cfg!(feature = "rocketmq"),
            Self::Kafka => cfg!(feature = "kafka"),
            Self::Postgres => cfg!(feature = "postgres"),
            Self::Redis => true,
        }
    }
}

/// How to reach one queue. An empty text counts as absent.
#[derive(Clone)]
pub struct Settings {
    pub kind: Kind,
    /// It may hold a password, so no error or log line quotes it.
    pub url: String,
    pub username: String,
    pub password: String,
    /// Kafka's SASL mechanism. With a user name, it is `plain` unless set.
    pub sasl_mechanism: String,
    /// With `Some`, the connection must be TLS, and the server's certificate is verified.
    pub tls: Option<Tls>,
    /// The longest wait for a connection, or for a write to be accepted.
    pub timeout: Duration,
}

impl Settings {
    pub fn new(kind: Kind, url: impl Into<String>) -> Self {
        let (username, password, sasl_mechanism, tls) = Default::default();
        let timeout = Duration::from_secs(3);
        Self { kind, url: url.into(), username, password, sasl_mechanism, tls, timeout }
    }
}

/// Leaves out the fields that may be secret.
impl fmt::Debug for Settings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Settings").field("kind", &self.kind).finish_non_exhaustive()
    }
}

/// PEM files. Without `ca`, the system's roots count.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct Tls {
    pub ca: Option<PathBuf>,
    pub cert: Option<PathBuf>,
    pub key: Option<PathBuf>,
}

/// What one consumer reads.
#[derive(Debug, Clone)]
pub struct Subscription {
    /// A topic, table or stream.
    pub topic: String,
    /// The consumers of one group share the topic's messages.
    pub group: String,
    /// The channel on which PostgreSQL announces new rows.
    pub listen: String,
}

impl Subscription {
    pub fn new(topic: &str, group: &str) -> Self {
        Self { topic: topic.into(), group: group.into(), listen: topic.into() }
    }
}
