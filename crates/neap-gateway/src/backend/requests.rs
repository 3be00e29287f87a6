//! What a backend is asked. An empty text or payload counts as absent.

use std::net::IpAddr;

use bytes::Bytes;

/// The connection on whose behalf a call is made.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Caller {
    /// The connection's id.
    pub client: String,
    /// Empty if anonymous, and in a connect call.
    pub user: String,
    /// Empty if the credentials named none.
    pub device: String,
    /// From the socket, the PROXY header or a trusted `X-Forwarded-For`.
    pub ip: Option<IpAddr>,
    /// What carries the connection.
    pub transport: Transport,
    /// How the client encodes its messages.
    pub protocol: Protocol,
    /// The headers of the client's handshake that `backend.forward_headers` lists, and those of its
    /// connect command that `backend.emulated_headers` lists. The names are in lower case.
    pub headers: Vec<(String, String)>,
    /// From the connection's [`Credentials`](super::Credentials).
    pub meta: Bytes,
}

impl Caller {
    /// The first forwarded header of this name, in any letter case.
    pub fn header(&self, name: &str) -> Option<&str> {
        let (_, value) = self.headers.iter().find(|(given, _)| given.eq_ignore_ascii_case(name))?;
        Some(value)
    }
}

/// What carries a connection.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Transport {
    /// WebSocket.
    #[default]
    WebSocket,
    /// The bare Protobuf stream.
    Tcp,
    /// A streamed HTTP response, with commands in requests of their own.
    HttpStream,
    /// Server-sent events, with commands in requests of their own.
    Sse,
    /// A WebSocket whose client only receives.
    UniWebSocket,
    /// A streamed HTTP response whose client only receives.
    UniHttpStream,
    /// Server-sent events whose client only receives.
    UniSse,
}

impl Transport {
    /// Its name in calls to the backend and in the API.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::WebSocket => "websocket",
            Self::Tcp => "tcp",
            Self::HttpStream => "http_stream",
            Self::Sse => "sse",
            Self::UniWebSocket => "uni_websocket",
            Self::UniHttpStream => "uni_http_stream",
            Self::UniSse => "uni_sse",
        }
    }
}

/// How a client encodes its messages.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Protocol {
    /// Its payloads are JSON, and so must be those sent to it.
    #[default]
    Json,
    /// Its payloads are any bytes.
    Protobuf,
}

/// A client without a token wants to sign in.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ConnectRequest {
    /// The connection.
    pub caller: Caller,
    /// What the client calls itself.
    pub name: String,
    /// The client's version.
    pub version: String,
    /// The client's payload.
    pub data: Bytes,
    /// The server-side subscriptions that it would like to recover.
    pub channels: Vec<String>,
}

/// A connection has reached its `expire_at`.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct RefreshRequest {
    /// The connection.
    pub caller: Caller,
}

/// A client wants to subscribe.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct SubscribeRequest {
    /// The connection.
    pub caller: Caller,
    /// The channel's name.
    pub channel: String,
    /// The gateway leaves it empty. It checks a subscription token itself, and then makes no call.
    pub token: String,
    /// The client's payload.
    pub data: Bytes,
}

/// A subscription has reached its `expire_at`.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct SubRefreshRequest {
    /// The connection.
    pub caller: Caller,
    /// The channel's name.
    pub channel: String,
}

/// A client wants to publish.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct PublishRequest {
    /// The connection.
    pub caller: Caller,
    /// The channel's name.
    pub channel: String,
    /// The client's payload.
    pub data: Bytes,
}

/// A client calls a method of the application.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct RpcRequest {
    /// The connection.
    pub caller: Caller,
    /// The method's name.
    pub method: String,
    /// The client's payload.
    pub data: Bytes,
}
