//! The options of channels, by namespace.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Deserializer, Serialize};

use super::queues::Topic;
use super::values::{self, Endpoint, Size};
use crate::model::Call;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub(crate) struct Channels {
    pub(crate) default: Namespace,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) namespaces: BTreeMap<String, Namespace>,
}

impl Channels {
    /// The options of a channel whose name has been accepted.
    pub(crate) fn of(&self, channel: &str) -> &Namespace {
        let parts = channel.strip_prefix('$').unwrap_or(channel).split_once(':');
        parts.and_then(|(name, _)| self.namespaces.get(name)).unwrap_or(&self.default)
    }

    /// Every namespace, with the name of its table.
    pub(super) fn tables(&self) -> impl Iterator<Item = (String, &Namespace)> {
        let named = self.namespaces.iter();
        let named = named.map(|(name, options)| (format!("channels.namespaces.{name}"), options));
        [("channels.default".into(), &self.default)].into_iter().chain(named)
    }
}

/// A call that a namespace turns on: its key in `[backend]`, the call, and the switch.
type Proxy = (&'static str, Call, fn(&Namespace) -> bool);

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub(crate) struct Namespace {
    pub(crate) history_size: usize,
    #[serde(with = "values::duration")]
    pub(crate) history_ttl: Duration,
    pub(crate) force_recovery: bool,
    pub(crate) allow_recovery: bool,
    pub(crate) force_positioning: bool,
    pub(crate) allow_positioning: bool,
    pub(crate) force_recovery_mode: RecoveryMode,
    pub(crate) auto_cache_recover: bool,
    /// How many of the last publications a first subscribe gets.
    pub(crate) rewind: usize,
    pub(crate) allowed_delta_types: Vec<DeltaType>,
    pub(crate) allow_tags_filter: bool,
    pub(crate) allow_channel_compaction: bool,
    pub(crate) channel_regex: Option<values::Pattern>,
    pub(crate) presence: bool,
    pub(crate) join_leave: bool,
    pub(crate) force_push_join_leave: bool,
    pub(crate) join_leave_by: JoinLeaveBy,
    /// The most members that a client's `presence` gets. Zero is all of them.
    pub(crate) presence_limit: usize,
    /// What the backend is told of the namespace's channels.
    pub(crate) events: Vec<ChannelEvent>,
    /// How long a channel counts as occupied after its last subscriber has gone.
    #[serde(with = "values::duration")]
    pub(crate) vacated_after: Duration,
    /// Whether a client gets its own publications.
    pub(crate) echo: bool,
    /// Publications per second for each user, across the namespace and the cluster. Zero is no limit.
    pub(crate) publish_rate: u32,
    pub(crate) max_publication: Option<Size>,
    pub(crate) allow_user_limited_channels: bool,
    /// The format of a publication's data. `None` allows any bytes.
    pub(crate) publication_data_format: Option<DataFormat>,
    pub(crate) allow_subscribe_for_client: bool,
    pub(crate) allow_subscribe_for_anonymous: bool,
    pub(crate) allow_publish_for_client: bool,
    pub(crate) allow_publish_for_subscriber: bool,
    pub(crate) allow_publish_for_anonymous: bool,
    pub(crate) allow_presence_for_client: bool,
    pub(crate) allow_presence_for_subscriber: bool,
    pub(crate) allow_presence_for_anonymous: bool,
    pub(crate) allow_history_for_client: bool,
    pub(crate) allow_history_for_subscriber: bool,
    pub(crate) allow_history_for_anonymous: bool,
    pub(crate) subscribe_proxy_enabled: bool,
    pub(crate) publish_proxy_enabled: bool,
    pub(crate) sub_refresh_proxy_enabled: bool,
    /// Where a client's publication is stored before it is delivered.
    pub(crate) publish_queue: Option<Topic>,
    subscribe_proxy_url: Option<Endpoint>,
    publish_proxy_url: Option<Endpoint>,
    sub_refresh_proxy_url: Option<Endpoint>,
}

impl Namespace {
    pub(super) const PROXIES: [Proxy; 3] = [
        ("subscribe", Call::Subscribe, |options| options.subscribe_proxy_enabled),
        ("publish", Call::Publish, |options| options.publish_proxy_enabled),
        ("sub_refresh", Call::SubRefresh, |options| options.sub_refresh_proxy_enabled),
    ];

    /// The URL that the namespace has for `call`, in place of the one in `[backend]`.
    pub(crate) fn url(&self, call: Call) -> Option<&Endpoint> {
        match call {
            Call::Subscribe => self.subscribe_proxy_url.as_ref(),
            Call::Publish => self.publish_proxy_url.as_ref(),
            Call::SubRefresh => self.sub_refresh_proxy_url.as_ref(),
            _ => None,
        }
    }

    /// Whether the engine has to know when the namespace's channels have subscribers.
    pub(crate) fn tracks_occupancy(&self) -> bool {
        self.events.iter().any(|it| matches!(it, ChannelEvent::Occupied | ChannelEvent::Vacated))
    }

    /// History, and so recovery, needs both a size and a time.
    pub(crate) fn has_history(&self) -> bool {
        self.history_size > 0 && !self.history_ttl.is_zero()
    }
}

impl Default for Namespace {
    fn default() -> Self {
        Self {
            history_size: 1000,
            history_ttl: Duration::from_secs(5 * 60),
            force_recovery: true,
            allow_recovery: false,
            force_positioning: false,
            allow_positioning: false,
            force_recovery_mode: RecoveryMode::Stream,
            auto_cache_recover: false,
            rewind: 0,
            allowed_delta_types: Vec::new(),
            allow_tags_filter: false,
            allow_channel_compaction: false,
            channel_regex: None,
            presence: false,
            join_leave: false,
            force_push_join_leave: false,
            join_leave_by: JoinLeaveBy::Client,
            presence_limit: 0,
            events: Vec::new(),
            vacated_after: Duration::from_secs(5),
            echo: true,
            publish_rate: 0,
            max_publication: None,
            allow_user_limited_channels: false,
            publication_data_format: None,
            allow_subscribe_for_client: false,
            allow_subscribe_for_anonymous: false,
            allow_publish_for_client: false,
            allow_publish_for_subscriber: false,
            allow_publish_for_anonymous: false,
            allow_presence_for_client: false,
            allow_presence_for_subscriber: false,
            allow_presence_for_anonymous: false,
            allow_history_for_client: false,
            allow_history_for_subscriber: false,
            allow_history_for_anonymous: false,
            subscribe_proxy_enabled: false,
            publish_proxy_enabled: false,
            sub_refresh_proxy_enabled: false,
            publish_queue: None,
            subscribe_proxy_url: None,
            publish_proxy_url: None,
            sub_refresh_proxy_url: None,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum DataFormat {
    Json,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum ChannelEvent {
    Subscribe,
    Unsubscribe,
    Occupied,
    Vacated,
}

/// Whether subscribers are told of each connection, or of a user's first join and last leave.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum JoinLeaveBy {
    Client,
    User,
}

/// What a recovery gives: all that was missed, or only the newest publication.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum RecoveryMode {
    Stream,
    Cache,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum DeltaType {
    Fossil,
}

/// Whether each user is subscribed to a channel of their own, and in which namespace.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(untagged, expecting = "expected true, false or the name of a namespace")]
pub(crate) enum PersonalChannel {
    Enabled(bool),
    Namespace(String),
}

impl PersonalChannel {
    /// A variable is always text, so the text `false` must not name a namespace.
    pub(super) fn read<'de, D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        Ok(match Self::deserialize(from)? {
            Self::Namespace(text) => text.parse().map_or(Self::Namespace(text), Self::Enabled),
            enabled => enabled,
        })
    }

    /// The user whose personal channel `name` is.
    pub(crate) fn owner_of<'a>(&self, name: &'a str) -> Option<&'a str> {
        match self {
            Self::Enabled(false) => None,
            Self::Enabled(true) => name.strip_prefix('#'),
            Self::Namespace(namespace) => name.strip_prefix(namespace)?.strip_prefix(":#"),
        }
    }

    /// The name of the channel to which `user` is subscribed. An anonymous user has none.
    pub(crate) fn of(&self, user: &str) -> Option<String> {
        match self {
            _ if user.is_empty() => None,
            Self::Enabled(enabled) => enabled.then(|| format!("#{user}")),
            Self::Namespace(namespace) => Some(format!("{namespace}:#{user}")),
        }
    }
}
