//! The requests that open an HTTP stream or a stream of server-sent events.

use neap::codec::http::{Request, Response};
use neap_protocol::{Command, Encoding};
use url::form_urlencoded;

use super::origin;
use super::peer::Peer;
use crate::model::Format;

/// A request whose head has been accepted.
pub(super) struct StreamRequest {
    pub(super) peer: Peer,
    /// The page's origin, which has been allowed.
    pub(super) origin: Option<String>,
    pub(super) is_chunked: bool,
    /// The first commands, as far as they have arrived.
    pub(super) commands: Vec<u8>,
}

impl StreamRequest {
    pub(super) fn response(&self) -> Response<'static> {
        let (content_type, start) = match self.peer.format {
            // Some proxies and browsers pass a head on only with the first bytes of its body.
            Format::Sse => ("text/event-stream; charset=utf-8", "\r\n"),
            Format::ProtobufStream => ("application/octet-stream", ""),
            _ => ("application/x-ndjson", ""),
        };
        let response = Response::new(200)
            .header("Content-Type", content_type)
            .header("Cache-Control", "no-store, no-transform")
            // nginx would otherwise collect the replies.
            .header("X-Accel-Buffering", "no")
            .header("Connection", "close");
        origin::with_cors(response, self.origin.as_deref()).body(start)
    }
}

pub(super) fn is_protobuf(request: &Request) -> bool {
    let content_type = request.header("content-type").unwrap_or_default();
    content_type.eq_ignore_ascii_case("application/octet-stream")
}

/// The commands in the URL of a `GET`, or else the status and the cause of its refusal.
///
/// Any page can have a browser send a `GET` with the user's cookies and no `Origin`, as for an
/// image. So a URL may only connect and subscribe, and not for a page that is known to be foreign.
pub(super) fn commands_in_url(request: &Request) -> Result<Vec<u8>, (u16, &'static str)> {
    let is_foreign = matches!(request.header("sec-fetch-site"), Some("cross-site" | "same-site"));
    if is_foreign && request.header("origin").is_none() {
        return Err((403, "another site's page must send its Origin\n"));
    }
    let mut pairs = form_urlencoded::parse(request.query().unwrap_or_default().as_bytes());
    let commands = pairs.find(|(name, _)| name == "cf_connect").map(|(_, text)| text);
    let commands = commands.unwrap_or_default().into_owned().into_bytes();
    let mut rest = &commands[..];
    while let Ok(command) = Encoding::Json.decode::<Command>(&mut rest) {
        let Command { id, connect, subscribe, .. } = command.clone();
        if command != Command::default().id(id).connect(connect).subscribe(subscribe) {
            return Err((400, "cf_connect may only connect and subscribe; post other commands\n"));
        }
    }
    Ok(commands)
}
