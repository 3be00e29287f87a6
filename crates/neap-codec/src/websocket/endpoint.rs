use std::fmt;
use std::time::Duration;

use http::{HeaderName, HeaderValue, Uri};

use super::deflate;
use super::handshake::VERSION;

/// The headers that would contradict the handshake, besides those that start with `Sec-WebSocket-`.
const RESERVED_HEADERS: [&str; 5] =
    ["connection", "content-length", "host", "transfer-encoding", "upgrade"];

/// What a client asks for in [`WebSocket::connect`](super::WebSocket::connect). One serves any
/// number of connections.
///
/// The stage only speaks the protocol. Open the connection to [`address`](Self::address), and put a
/// TLS stage in front if the endpoint [`is_secure`](Self::is_secure).
///
/// ```
/// use neap_codec::websocket::{Endpoint, WebSocket};
///
/// let endpoint = Endpoint::parse("ws://example.com/chat?room=1")?
///     .header("Authorization", "Bearer abc")?
///     .protocol("chat.v2")?;
/// assert_eq!(endpoint.address(), "example.com:80");
/// let stage = WebSocket::connect(&endpoint);
/// # Ok::<(), neap_codec::websocket::EndpointError>(())
/// ```
#[derive(Clone)]
pub struct Endpoint {
    host: String,
    port: u16,
    is_secure: bool,
    /// The path and the query.
    target: String,
    header_lines: String,
    pub(super) protocols: Vec<String>,
    pub(super) offers_deflate: bool,
    pub(super) handshake_timeout: Duration,
}

impl Endpoint {
    /// Reads a `ws://` or `wss://` URL.
    pub fn parse(url: &str) -> Result<Self, EndpointError> {
        if url.contains('#') {
            return Err(EndpointError::Fragment);
        }
        let url = Uri::try_from(url.trim_ascii())
            .map_err(|error| EndpointError::Malformed(error.to_string()))?;
        let is_secure = match url.scheme_str().map(str::to_ascii_lowercase).as_deref() {
            Some("ws") => false,
            Some("wss") => true,
            _ => return Err(EndpointError::BadScheme),
        };
        let authority = url.authority().filter(|authority| !authority.host().is_empty());
        let authority = authority.ok_or(EndpointError::BadHost)?;
        if authority.as_str().contains('@') {
            return Err(EndpointError::Credentials);
        }
        let port = match &authority.as_str()[authority.host().len()..] {
            "" | ":" => default_port(is_secure),
            _ => authority.port_u16().ok_or(EndpointError::BadHost)?,
        };
        Ok(Self {
            host: authority.host().to_owned(),
            port,
            is_secure,
            target: match url.query() {
                Some(query) => format!("{}?{query}", url.path()),
                None => url.path().to_owned(),
            },
            header_lines: String::new(),
            protocols: Vec::new(),
            offers_deflate: false,
            handshake_timeout: Duration::from_secs(10),
        })
    }

    /// The same as the `ws://` URL of `host`, which may have a port, and `path`, which may have a
    /// query.
    pub fn new(host: &str, path: &str) -> Result<Self, EndpointError> {
        if host.contains(['/', '?']) {
            return Err(EndpointError::BadHost);
        }
        Self::parse(&format!("ws://{host}/{}", path.strip_prefix('/').unwrap_or(path)))
    }

    /// Adds a header to the request, such as `Authorization` or `Origin`.
    pub fn header(mut self, name: &str, value: &str) -> Result<Self, EndpointError> {
        let fault = match HeaderName::try_from(name).as_ref().map(HeaderName::as_str) {
            Err(_) => EndpointError::BadHeaderName,
            Ok(name) if RESERVED_HEADERS.contains(&name) || name.starts_with("sec-websocket-") => {
                EndpointError::ReservedHeader
            }
            Ok(_) if HeaderValue::try_from(value).is_err() => EndpointError::BadHeaderValue,
            Ok(_) => {
                self.header_lines.extend([name, ": ", value, "\r\n"]);
                return Ok(self);
            }
        };
        Err(fault(name.to_owned()))
    }

    /// Offers a subprotocol, with less preference than those before it. The server may choose none:
    /// [`WebSocket::protocol`](super::WebSocket::protocol) tells.
    pub fn protocol(mut self, name: &str) -> Result<Self, EndpointError> {
        // A subprotocol's name is an HTTP token, as a header's name is.
        HeaderName::try_from(name).map_err(|_| EndpointError::BadProtocol(name.to_owned()))?;
        if !self.protocols.iter().any(|offered| offered == name) {
            self.protocols.push(name.to_owned());
        }
        Ok(self)
    }

    /// Offers permessage-deflate. The server may decline:
    /// [`WebSocket::has_deflate`](super::WebSocket::has_deflate) tells.
    #[must_use]
    pub fn offer_deflate(self) -> Self {
        Self { offers_deflate: true, ..self }
    }

    /// How long the server has to answer, from the sending of the request. The default is 10 s.
    #[must_use]
    pub fn handshake_timeout(self, handshake_timeout: Duration) -> Self {
        Self { handshake_timeout, ..self }
    }

    /// The host's name or IP address, without brackets, as TLS wants it.
    pub fn host(&self) -> &str {
        self.host.trim_matches(['[', ']'])
    }

    /// The host and port to connect to, such as `example.com:443` or `[::1]:80`.
    pub fn address(&self) -> String {
        format!("{}:{}", self.host, self.port)
    }

    /// Whether the scheme is `wss`.
    pub fn is_secure(&self) -> bool {
        self.is_secure
    }

    /// The opening request (RFC 6455, section 4.1).
    pub(super) fn request(&self, key: &str) -> String {
        let Self { target, header_lines, .. } = self;
        let has_default_port = self.port == default_port(self.is_secure);
        let host = if has_default_port { &self.host } else { &self.address() };
        let mut offers = match &self.protocols[..] {
            [] => String::new(),
            names => format!("Sec-WebSocket-Protocol: {}\r\n", names.join(", ")),
        };
        if self.offers_deflate {
            offers.extend(["Sec-WebSocket-Extensions: ", deflate::TERMS, "\r\n"]);
        }
        format!(
            "GET {target} HTTP/1.1\r\nHost: {host}\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n\
             Sec-WebSocket-Key: {key}\r\nSec-WebSocket-Version: {VERSION}\r\n{offers}{header_lines}\r\n"
        )
    }
}

/// Leaves out the path, the query, the headers and the subprotocols, which often carry credentials.
impl fmt::Debug for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Endpoint")
            .field("address", &self.address())
            .field("is_secure", &self.is_secure)
            .finish_non_exhaustive()
    }
}

fn default_port(is_secure: bool) -> u16 {
    if is_secure { 443 } else { 80 }
}

/// Why an [`Endpoint`] could not be made. No message repeats the URL or a header's value.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum EndpointError {
    /// It is not a URL. The text names the fault.
    #[error("malformed WebSocket URL: {0}")]
    Malformed(String),
    /// The scheme is neither `ws` nor `wss`.
    #[error("a WebSocket URL must start with ws:// or wss://")]
    BadScheme,
    /// The host is missing, or what follows it is not a port.
    #[error("a WebSocket URL needs a host, and its port must be a number up to 65535")]
    BadHost,
    /// The URL has a user name or a password.
    #[error("a WebSocket URL cannot have a user or password: set the Authorization header")]
    Credentials,
    /// The URL has a `#`.
    #[error("a WebSocket URL cannot have a fragment: write # as %23")]
    Fragment,
    /// This header name is not an HTTP token.
    #[error("{0:?} is not a valid header name")]
    BadHeaderName(String),
    /// The value of the header with this name has a control character, such as CR or LF.
    #[error("the value of header {0} contains a control character")]
    BadHeaderValue(String),
    /// The header with this name would contradict the handshake.
    #[error("header {0} cannot be set: it belongs to the WebSocket handshake")]
    ReservedHeader(String),
    /// This subprotocol name is not an HTTP token.
    #[error("{0:?} is not a valid subprotocol name")]
    BadProtocol(String),
}
