use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use sha1::{Digest, Sha1};

use super::deflate::{Deflate, Parameters};
use crate::http::{Request, Response};

pub(super) const VERSION: &str = "13";
pub(super) const KEY_BYTES: usize = 16;

/// Appended to the client's key before hashing (RFC 6455, section 1.3).
const KEY_SUFFIX: &str = "258EAFA5-E914-47DA-95CA-C5AB0DC85B11";

/// A valid request for a WebSocket.
///
/// It does not look at `Origin`. A server that trusts cookies must check that header itself.
///
/// ```
/// use neap_channel::{Context, Handler, Result};
/// use neap_codec::http::{Http, Request, Response};
/// use neap_codec::websocket::{Handshake, Message, WebSocket};
///
/// struct Upgrade;
///
/// impl Handler for Upgrade {
///     type Stage = Http;
///     type Event = ();
///
///     fn read(&mut self, cx: &mut Context<Self>, request: Request) -> Result {
///         if request.path() != "/chat" {
///             return cx.write(Response::new(404));
///         }
///         let mut handshake = match Handshake::new(&request) {
///             Ok(handshake) => handshake,
///             Err(error) => return cx.write(error.response()),
///         };
///         let protocol = handshake.choose_protocol(&["chat.v2", "chat.v1"]);
///         cx.write(handshake.response())?;
///         cx.upgrade((WebSocket::server(), Chat { protocol }));
///         Ok(())
///     }
/// }
/// # struct Chat { protocol: Option<&'static str> }
/// # impl Handler for Chat {
/// #     type Stage = WebSocket;
/// #     type Event = ();
/// #     fn read(&mut self, _: &mut Context<Self>, _: Message) -> Result { Ok(()) }
/// # }
/// ```
#[derive(Debug, Clone)]
pub struct Handshake<'a> {
    request: &'a Request<'a>,
    key: &'a str,
    protocol: Option<&'a str>,
    /// The offer of permessage-deflate that has been accepted.
    deflate: Option<Parameters>,
}

impl<'a> Handshake<'a> {
    /// Checks `request` by RFC 6455, section 4.2.1.
    pub fn new(request: &'a Request<'a>) -> Result<Self, HandshakeError> {
        if request.method() != "GET" {
            return Err(HandshakeError::NotGet);
        }
        if !request.has_token("upgrade", "websocket") {
            return Err(HandshakeError::NoUpgradeHeader);
        }
        if !request.has_token("connection", "upgrade") {
            return Err(HandshakeError::NoConnectionHeader);
        }
        if request.minor_version() == 0 {
            return Err(HandshakeError::OldHttp);
        }
        only(request, "host").ok_or(HandshakeError::BadHost)?;
        if only(request, "sec-websocket-version") != Some(VERSION) {
            return Err(HandshakeError::UnsupportedVersion);
        }
        let key = only(request, "sec-websocket-key")
            .filter(|key| BASE64.decode(key).is_ok_and(|bytes| bytes.len() == KEY_BYTES))
            .ok_or(HandshakeError::BadKey)?;
        Ok(Self { request, key, protocol: None, deflate: None })
    }

    /// Agrees on the first subprotocol that the client offers and `supported` has, if there is one.
    pub fn choose_protocol<'p>(&mut self, supported: &[&'p str]) -> Option<&'p str> {
        let mut offers = self.request.tokens("sec-websocket-protocol");
        self.protocol = offers.find(|offer| supported.contains(offer));
        supported.iter().copied().find(|&name| Some(name) == self.protocol)
    }

    /// Agrees on permessage-deflate, if the client offers it. Pass the result on to
    /// [`WebSocket::deflate`](super::WebSocket::deflate).
    #[must_use]
    pub fn accept_deflate(&mut self) -> Option<Deflate> {
        let offers = self.request.tokens("sec-websocket-extensions").filter_map(Parameters::parse);
        // An offer under which the server may compress too is better than an earlier one.
        self.deflate = offers.min_by_key(|offer| !offer.as_offer().may_compress);
        self.deflate.map(Parameters::as_offer)
    }

    /// The 101 that accepts the request. More headers can be added to it.
    pub fn response(&self) -> Response<'static> {
        let mut response =
            upgrade_response(101).header("Sec-WebSocket-Accept", &accept_key(self.key));
        if let Some(offer) = self.deflate {
            response = response.header("Sec-WebSocket-Extensions", &offer.answer());
        }
        match self.protocol {
            Some(protocol) => response.header("Sec-WebSocket-Protocol", protocol),
            None => response,
        }
    }
}

/// Why a request cannot open a WebSocket.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum HandshakeError {
    /// 405: the method is not `GET`.
    #[error("a WebSocket handshake must be a GET request")]
    NotGet,
    /// 400: `Upgrade` does not name `websocket`. A proxy may have dropped it.
    #[error("not a WebSocket handshake: the header \"Upgrade: websocket\" is missing")]
    NoUpgradeHeader,
    /// 400: `Connection` does not name `Upgrade`. A proxy may have replaced it.
    #[error("not a WebSocket handshake: the header \"Connection: Upgrade\" is missing")]
    NoConnectionHeader,
    /// 400: the request is HTTP/1.0.
    #[error("a WebSocket handshake needs HTTP/1.1")]
    OldHttp,
    /// 400: `Host` is missing or repeated.
    #[error("a WebSocket handshake needs exactly one Host header")]
    BadHost,
    /// 426: `Sec-WebSocket-Version` is not 13.
    #[error("Sec-WebSocket-Version must be {VERSION}")]
    UnsupportedVersion,
    /// 400: `Sec-WebSocket-Key` is missing, repeated or malformed.
    #[error("Sec-WebSocket-Key must be {KEY_BYTES} bytes in base64")]
    BadKey,
}

impl HandshakeError {
    /// The HTTP error to answer with. Its body names the cause.
    pub fn response(&self) -> Response<'static> {
        let response = match self {
            Self::NotGet => Response::new(405).header("Allow", "GET"),
            Self::UnsupportedVersion => {
                upgrade_response(426).header("Sec-WebSocket-Version", VERSION)
            }
            _ => Response::new(400),
        };
        response.text(format!("{self}\n"))
    }
}

/// The `Sec-WebSocket-Accept` that answers `key`.
pub(super) fn accept_key(key: &str) -> String {
    BASE64.encode(Sha1::new().chain_update(key).chain_update(KEY_SUFFIX).finalize())
}

fn upgrade_response(status: u16) -> Response<'static> {
    Response::new(status).header("Upgrade", "websocket").header("Connection", "Upgrade")
}

/// The value of a header that must come exactly once.
fn only<'a>(request: &'a Request<'a>, name: &str) -> Option<&'a str> {
    let mut values = request.values(name);
    values.next().filter(|_| values.next().is_none())
}
