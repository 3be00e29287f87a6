//! The `[engine]` table.

use std::fmt;
use std::path::PathBuf;

use neap_engine::redis::ServerSettings;
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use url::Url;

use super::values::{Size, has_late_at_sign, masked, url};

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub(crate) struct Engine {
    pub(crate) kind: EngineKind,
    pub(crate) max_history: Size,
    /// With Sentinel, all of it counts but the host and port.
    pub(crate) url: RedisUrls,
    pub(crate) prefix: String,
    pub(crate) sentinel: Option<Sentinel>,
    #[serde(skip_serializing_if = "RedisTls::is_empty")]
    pub(crate) tls: RedisTls,
}

impl Default for Engine {
    fn default() -> Self {
        Self {
            kind: EngineKind::Memory,
            max_history: Size(256 << 20),
            url: RedisUrls(vec![RedisUrl(
                Url::parse("redis://127.0.0.1:6379").expect("it is a URL"),
            )]),
            prefix: "neap".into(),
            sentinel: None,
            tls: RedisTls::default(),
        }
    }
}

impl Engine {
    pub(crate) fn server(&self) -> ServerSettings {
        let Sentinel { master, addresses } = self.sentinel.clone().unwrap_or_default();
        let RedisTls { ca, cert, key } = self.tls.clone();
        let sentinels = addresses.into_iter().map(|url| url.0).collect();
        let urls = self.url.0.iter().map(|url| url.0.clone()).collect();
        ServerSettings { urls, sentinels, master, ca, cert, key }
    }

    /// The key that says where Redis is.
    pub(crate) fn place(&self) -> &'static str {
        if self.sentinel.is_some() { "engine.sentinel" } else { "engine.url" }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum EngineKind {
    Memory,
    Redis,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub(crate) struct Sentinel {
    pub(crate) master: String,
    pub(crate) addresses: Vec<RedisUrl>,
}

/// PEM files. Without `ca`, the system's roots count.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub(crate) struct RedisTls {
    pub(crate) ca: Option<PathBuf>,
    pub(crate) cert: Option<PathBuf>,
    pub(crate) key: Option<PathBuf>,
}

impl RedisTls {
    pub(crate) fn is_empty(&self) -> bool {
        self.ca.is_none() && self.cert.is_none() && self.key.is_none()
    }
}

/// One URL, or a list with several nodes of a Cluster. It is never empty.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct RedisUrls(pub(crate) Vec<RedisUrl>);

impl Serialize for RedisUrls {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match &self.0[..] {
            [url] => url.serialize(serializer),
            urls => urls.serialize(serializer),
        }
    }
}

impl<'de> Deserialize<'de> for RedisUrls {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let values = match toml::Value::deserialize(deserializer)? {
            toml::Value::Array(values) if !values.is_empty() => values,
            value => vec![value],
        };
        let urls = values.into_iter().map(RedisUrl::deserialize).collect::<Result<_, _>>();
        urls.map(Self).map_err(|error| D::Error::custom(error.message()))
    }
}

/// A bare `host:port` stands for `redis://host:port`. It prints without its password.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct RedisUrl(Url);

impl RedisUrl {
    pub(crate) fn expose(&self) -> &str {
        self.0.as_str()
    }

    pub(crate) fn is_tls(&self) -> bool {
        matches!(self.0.scheme(), "rediss" | "valkeys")
    }
}

impl fmt::Debug for RedisUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&masked(&self.0))
    }
}

impl Serialize for RedisUrl {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&masked(&self.0))
    }
}

impl<'de> Deserialize<'de> for RedisUrl {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let parse = |text: &str| {
            let scheme = if text.contains("://") { "" } else { "redis://" };
            let url = neap_engine::redis::parse_url(&format!("{scheme}{text}"))?;
            // .NET's connection strings look like `host,password=secret`.
            let has_options = url.host_str().is_some_and(|host| host.contains([',', '=']));
            let is_misread = has_late_at_sign(&url) && !url.scheme().ends_with("unix");
            (!has_options && !is_misread).then_some(url)
        };
        url(deserializer, "host:port, or a redis:// or rediss:// URL", parse).map(Self)
    }
}
