//! What an operator can set. Each struct is one table of the TOML file.

mod channels;
mod engine;
mod live;
mod load;
mod queues;
mod reload;
mod status;
mod statuses;
#[cfg(test)]
mod tests;
mod topics;
mod validate;
mod values;
mod warnings;

use std::collections::BTreeMap;
use std::fmt;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use ipnet::IpNet;
use neap_engine::Login;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

pub(crate) use channels::{
    ChannelEvent, Channels, DataFormat, DeltaType, JoinLeaveBy, Namespace, PersonalChannel,
    RecoveryMode,
};
pub(crate) use engine::{Engine, EngineKind};
pub(crate) use live::{LiveSettings, SettingsCache};
pub(crate) use load::Source;
pub(crate) use queues::{Consumer, Queue, Topic};
pub(crate) use status::Status;
pub(crate) use statuses::OnStatus;
pub(crate) use values::{Endpoint, Secret, Size};

use crate::model::{Call, OptIns};

/// The validated settings of one node. `Display` gives them as TOML, with secrets masked.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub(crate) struct Settings {
    #[serde(skip)]
    pub(crate) dev: bool,
    /// The calls that the embedding program's own backend takes.
    #[serde(skip)]
    pub(crate) embedded: Vec<Call>,
    pub(crate) threads: usize,
    pub(crate) data_dir: PathBuf,
    pub(crate) log_format: LogFormat,
    pub(crate) log_level: LogLevel,
    /// This node's name. Loading puts the host's name in place of an empty one.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub(crate) node: String,
    pub(crate) listeners: Vec<Listener>,
    pub(crate) api: Api,
    pub(crate) auth: Auth,
    pub(crate) clients: Clients,
    pub(crate) channels: Channels,
    pub(crate) status: Status,
    pub(crate) engine: Engine,
    pub(crate) backend: Backend,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) queues: BTreeMap<String, Queue>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) consumers: Vec<Consumer>,
    pub(crate) drain: Drain,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            dev: false,
            embedded: Vec::new(),
            threads: 0,
            data_dir: "neap-data".into(),
            log_format: LogFormat::Text,
            log_level: LogLevel::Info,
            node: String::new(),
            listeners: vec![Listener::default()],
            api: Api::default(),
            auth: Auth::default(),
            clients: Clients::default(),
            channels: Channels::default(),
            status: Status::default(),
            engine: Engine::default(),
            backend: Backend::default(),
            queues: BTreeMap::new(),
            consumers: Vec::new(),
            drain: Drain::default(),
        }
    }
}

impl Settings {
    /// Whether a URL, a stream, a queue or the embedding program takes this call.
    pub(crate) fn has_call(&self, call: Call) -> bool {
        self.embedded.contains(&call)
            || self.urls(call).next().is_some()
            || (call == Call::Events
                && (self.backend.events_stream.is_some() || self.backend.events_queue.is_some()))
    }

    pub(crate) fn opt_ins(&self) -> OptIns {
        OptIns { watch: self.status.enabled, caps: self.auth.caps }
    }

    /// Every URL to which this kind of call may go, with its key.
    pub(crate) fn urls(&self, call: Call) -> impl Iterator<Item = (String, &Endpoint)> {
        let general = self.backend.url(call).map(|url| (format!("backend.{call}"), url));
        let by_namespace = self.channels.tables().filter_map(move |(table, namespace)| {
            Some((format!("{table}.{call}_proxy_url"), namespace.url(call)?))
        });
        let by_prefix = self.backend.rpc_prefixes.iter().filter(move |_| call == Call::Rpc);
        let by_prefix =
            by_prefix.map(|(prefix, url)| (format!("backend.rpc_prefixes.{prefix}"), url));
        general.into_iter().chain(by_namespace).chain(by_prefix)
    }
}

impl fmt::Display for Settings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&toml::to_string(self).map_err(|_| fmt::Error)?)
    }
}

/// One line that says where the settings are wrong, and how.
#[derive(Debug, thiserror::Error)]
#[error("{}: {}", .place.replace('\n', "\\n"), .problem.trim().replace('\n', " "))]
pub(crate) struct SettingsError {
    /// A key, a variable or a line of the file.
    place: String,
    problem: String,
}

impl SettingsError {
    pub(crate) fn new(place: impl fmt::Display, problem: impl fmt::Display) -> Self {
        Self { place: place.to_string(), problem: problem.to_string() }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum LogFormat {
    Text,
    Json,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum LogLevel {
    Error,
    Warn,
    Info,
    Debug,
    Trace,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub(crate) struct Listener {
    pub(crate) address: SocketAddr,
    pub(crate) transport: Transport,
    pub(crate) proxy_protocol: bool,
    #[serde(deserialize_with = "values::networks")]
    pub(crate) trusted_proxies: Vec<IpNet>,
    pub(crate) tls: Option<Tls>,
    /// Whether it also serves `/api`.
    pub(crate) api: bool,
}

impl Default for Listener {
    fn default() -> Self {
        Self {
            address: (Ipv4Addr::UNSPECIFIED, 8000).into(),
            transport: Transport::WebSocket,
            proxy_protocol: false,
            trusted_proxies: Vec::new(),
            tls: None,
            api: false,
        }
    }
}

/// Two PEM files, and how connections are made with them.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub(crate) struct Tls {
    pub(crate) cert: PathBuf,
    pub(crate) key: PathBuf,
    /// Whether its TLS 1.3 connections move in an upgrade.
    #[serde(default)]
    pub(crate) movable: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Transport {
    WebSocket,
    Tcp,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub(crate) struct Api {
    pub(crate) address: SocketAddr,
    #[serde(skip_serializing_if = "Secret::is_empty")]
    pub(crate) key: Secret,
    /// Errors come as HTTP statuses, whether or not the caller asks for that.
    pub(crate) transport_errors: bool,
    /// A request with an unknown field is refused, and not only logged.
    pub(crate) strict: bool,
    pub(crate) tls: Option<Tls>,
}

impl Api {
    pub(crate) fn scheme(&self) -> &'static str {
        if self.tls.is_some() { "https" } else { "http" }
    }
}

impl Default for Api {
    fn default() -> Self {
        let address = (Ipv4Addr::LOCALHOST, 9000).into();
        Self { address, key: Secret::default(), transport_errors: false, strict: false, tls: None }
    }
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub(crate) struct Auth {
    #[serde(skip_serializing_if = "Secret::is_empty")]
    pub(crate) hmac_secret: Secret,
    #[serde(skip_serializing_if = "Secret::is_empty")]
    pub(crate) hmac_previous_secret: Secret,
    pub(crate) public_key: Option<PathBuf>,
    pub(crate) jwks_url: Option<Endpoint>,
    pub(crate) audience: Option<String>,
    pub(crate) issuer: Option<String>,
    /// The claim that names the user, in place of `sub`.
    pub(crate) user_id_claim: Option<String>,
    pub(crate) allow_anonymous: bool,
    pub(crate) disallow_anonymous_connection_tokens: bool,
    /// Whether the `caps` of a token or of the connect call grant anything.
    pub(crate) caps: bool,
    /// The keys and claims of subscription tokens, if they have their own.
    pub(crate) subscription: Option<Box<Auth>>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub(crate) struct Clients {
    /// What the listeners that speak HTTP offer.
    pub(crate) transports: Vec<HttpTransport>,
    /// Whether a WebSocket may agree on permessage-deflate.
    pub(crate) compression: bool,
    /// What comes before `/connection` and `/emulation` in a path.
    pub(crate) path_prefix: String,
    pub(crate) allowed_origins: Vec<String>,
    #[serde(with = "values::duration")]
    pub(crate) ping_interval: Duration,
    #[serde(with = "values::duration")]
    pub(crate) pong_timeout: Duration,
    #[serde(with = "values::duration")]
    pub(crate) login_timeout: Duration,
    /// Zero is no limit.
    #[serde(with = "values::duration")]
    pub(crate) max_age: Duration,
    pub(crate) max_message: Size,
    pub(crate) max_queue: Size,
    pub(crate) max_total_queue: Size,
    pub(crate) max_channels: usize,
    /// How many of a connection's commands may be under way at once.
    pub(crate) concurrency: usize,
    /// Commands per second for each connection. Zero is no limit.
    pub(crate) max_command_rate: u32,
    /// Zero means as many as the limit on file descriptors allows.
    pub(crate) max_connections: usize,
    /// It counts across the cluster. Zero is no limit.
    pub(crate) max_connections_per_user: usize,
    /// It counts on this node. Zero is no limit.
    pub(crate) max_connections_per_ip: usize,
    /// New connections per second. Zero is no limit.
    pub(crate) max_connect_rate: u32,
    #[serde(deserialize_with = "PersonalChannel::read")]
    pub(crate) personal_channel: PersonalChannel,
    /// Whether a user's new connection closes the earlier one, whatever their devices.
    pub(crate) single_connection: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum HttpTransport {
    Websocket,
    HttpStream,
    Sse,
    UniWebsocket,
    UniHttpStream,
    UniSse,
}

impl Clients {
    /// The largest publication. It is small enough that no single one makes a healthy reader look
    /// slow.
    pub(crate) fn max_publication(&self) -> usize {
        self.max_queue.0 / 4
    }

    /// The device under which the engine knows a connection of `device`. The engine keeps one
    /// connection for each device, so with `single_connection` all of them share a name.
    pub(crate) fn login_device<'a>(&self, device: &'a str) -> &'a str {
        if self.single_connection { "(any device)" } else { device }
    }

    pub(crate) fn login(
        &self,
        user: &str,
        device: &str,
        client: Uuid,
        accepted: SystemTime,
    ) -> Login {
        let own_device = (self.single_connection && !device.is_empty()).then(|| device.into());
        Login {
            user: user.into(),
            device: self.login_device(device).into(),
            own_device,
            client,
            accepted,
        }
    }
}

impl Default for Clients {
    fn default() -> Self {
        Self {
            transports: vec![
                HttpTransport::Websocket,
                HttpTransport::HttpStream,
                HttpTransport::Sse,
            ],
            compression: false,
            path_prefix: String::new(),
            allowed_origins: Vec::new(),
            ping_interval: Duration::from_secs(25),
            pong_timeout: Duration::from_secs(8),
            login_timeout: Duration::from_secs(10),
            max_age: Duration::ZERO,
            max_message: Size(64 << 10),
            max_queue: Size(1 << 20),
            max_total_queue: Size(1 << 30),
            max_channels: 128,
            concurrency: 1,
            max_command_rate: 100,
            max_connections: 0,
            max_connections_per_user: 0,
            max_connections_per_ip: 0,
            max_connect_rate: 0,
            personal_channel: PersonalChannel::Enabled(true),
            single_connection: false,
        }
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub(crate) struct Backend {
    pub(crate) connect: Option<Endpoint>,
    pub(crate) refresh: Option<Endpoint>,
    pub(crate) subscribe: Option<Endpoint>,
    pub(crate) sub_refresh: Option<Endpoint>,
    pub(crate) publish: Option<Endpoint>,
    pub(crate) rpc: Option<Endpoint>,
    pub(crate) events: Option<Endpoint>,
    /// A key in the engine's Redis.
    pub(crate) events_stream: Option<String>,
    pub(crate) events_queue: Option<Topic>,
    #[serde(with = "values::duration")]
    pub(crate) timeout: Duration,
    pub(crate) max_in_flight: usize,
    #[serde(with = "values::header_names")]
    pub(crate) forward_headers: Vec<http::HeaderName>,
    emulated_headers: Option<HeaderNames>,
    pub(crate) binary: bool,
    pub(crate) include_meta: bool,
    /// A reply with an unknown field counts as a failed call, and is not only logged.
    pub(crate) strict: bool,
    #[serde(skip_serializing_if = "Secret::is_empty")]
    pub(crate) secret: Secret,
    /// Validation ensures that each name and value fits in a header.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) static_headers: BTreeMap<String, Secret>,
    /// The URL for each RPC method that begins with a key and a colon.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) rpc_prefixes: BTreeMap<String, Endpoint>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) on_status: Vec<OnStatus>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(transparent)]
struct HeaderNames(#[serde(with = "values::header_names")] Vec<http::HeaderName>);

impl Backend {
    /// The headers that pass from a client's `connect` command to the backend.
    pub(crate) fn emulated_headers(&self) -> &[http::HeaderName] {
        self.emulated_headers.as_ref().map_or(&self.forward_headers, |names| &names.0)
    }

    pub(crate) fn url(&self, call: Call) -> Option<&Endpoint> {
        match call {
            Call::Connect => &self.connect,
            Call::Refresh => &self.refresh,
            Call::Subscribe => &self.subscribe,
            Call::SubRefresh => &self.sub_refresh,
            Call::Publish => &self.publish,
            Call::Rpc => &self.rpc,
            Call::Events => &self.events,
        }
        .as_ref()
    }
}

impl Default for Backend {
    fn default() -> Self {
        Self {
            connect: None,
            refresh: None,
            subscribe: None,
            sub_refresh: None,
            publish: None,
            rpc: None,
            events: None,
            events_stream: None,
            events_queue: None,
            timeout: Duration::from_secs(1),
            max_in_flight: 256,
            forward_headers: Vec::new(),
            emulated_headers: None,
            binary: false,
            include_meta: false,
            strict: false,
            secret: Secret::default(),
            static_headers: BTreeMap::new(),
            rpc_prefixes: BTreeMap::new(),
            on_status: Vec::new(),
        }
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub(crate) struct Drain {
    #[serde(with = "values::duration")]
    pub(crate) announce: Duration,
    pub(crate) rate: u32,
    /// Notices per second for all nodes together. Zero is no limit.
    pub(crate) cluster_rate: u32,
    #[serde(with = "values::duration")]
    pub(crate) interval: Duration,
    #[serde(with = "values::duration")]
    pub(crate) grace: Duration,
    #[serde(with = "values::duration")]
    pub(crate) settle: Duration,
    #[serde(with = "values::duration")]
    pub(crate) stop: Duration,
    #[serde(with = "values::duration")]
    pub(crate) deadline: Duration,
}

impl Default for Drain {
    fn default() -> Self {
        Self {
            announce: Duration::from_secs(5),
            rate: 750,
            cluster_rate: 0,
            interval: Duration::from_millis(50),
            grace: Duration::from_secs(2),
            settle: Duration::from_secs(3),
            stop: Duration::from_secs(2),
            deadline: Duration::from_secs(25),
        }
    }
}

impl From<&Drain> for neap::DrainSettings {
    fn from(drain: &Drain) -> Self {
        Self::default()
            .announce(drain.announce)
            .rate(drain.rate)
            .interval(drain.interval)
            .grace(drain.grace)
            .settle(drain.settle)
            .stop(drain.stop)
            .deadline(drain.deadline)
    }
}
