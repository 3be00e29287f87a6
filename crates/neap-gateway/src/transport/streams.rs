//! The requests that open an HTTP stream or a stream of server-sent events.

use neap::codec::http::{HttpServer, Request, Response, ResponsePart};
use neap::{Context, Handler};
use neap_protocol::{Command, ConnectRequest, Disconnect, Encoding};
use uuid::Uuid;

use super::event_id::EventId;
use super::event_stream::EventStream;
use super::handshake::PendingClient;
use super::peer::Peer;
use super::response_body::ResponseBody;
use super::routes::{Answer, no_room, parameter, refuse, unavailable};
use super::stage::{self, Framing, Pings};
use super::{event_stream, origin};
use crate::channel::Channel;
use crate::hub::Event;
use crate::model::Format;
use crate::session::parse_connect_request;
use crate::settings::{HttpTransport, Settings};

/// A request whose head has been accepted.
pub(super) struct StreamRequest {
    peer: Peer,
    /// The page's origin, which has been allowed.
    pub(super) origin: Option<String>,
    is_chunked: bool,
    last_event_id: Option<EventId>,
    /// The first commands, or a one-way client's connect request, as far as they have arrived.
    pub(super) first_message: Vec<u8>,
}

impl StreamRequest {
    pub(super) fn new(
        client: &PendingClient,
        cx: &Context<impl Handler>,
        request: &Request,
        transport: HttpTransport,
    ) -> Result<Self, Answer> {
        let format = match transport {
            HttpTransport::Sse => Format::Sse,
            HttpTransport::UniSse => Format::UniSse,
            HttpTransport::UniHttpStream => Format::UniStream,
            _ if is_protobuf(request) => Format::ProtobufStream,
            _ => Format::JsonStream,
        };
        let first_message = match request.method() {
            "GET" => message_in_url(request, format)?,
            _ => Vec::new(),
        };
        // A page cannot set the header, which it needs when it connects again with a new token.
        let given = [
            request.header("last-event-id").map(String::from),
            parameter(request, "last_event_id"),
        ];
        let last_event_id =
            given.into_iter().flatten().find(|it| format == Format::UniSse && !it.is_empty());
        let not_ours = || refuse(400, "the Last-Event-ID is not one that the gateway has sent\n");
        let last_event_id =
            last_event_id.map(|text| EventId::parse(&text).ok_or_else(not_ours)).transpose()?;
        let secret = (!format.is_one_way()).then(Uuid::new_v4);
        Ok(Self {
            peer: client.http_peer(cx, request, format, secret),
            origin: request.header("origin").map(String::from),
            is_chunked: request.minor_version() > 0,
            last_event_id,
            first_message,
        })
    }

    /// Call it when the request's body is complete.
    pub(super) fn open(
        mut self,
        client: &PendingClient,
        cx: &mut Context<impl Handler<Stage = HttpServer, Event = Event>>,
    ) -> Result<(), Answer> {
        let shared = &client.worker.shared;
        if self.peer.format.is_one_way() {
            self.complete_connect_request(&shared.settings)?;
        } else if self.first_message.is_empty() {
            let cause = "the `connect` command goes into the body, or for a GET into cf_connect\n";
            return Err(refuse(400, cause));
        } else if shared.engine.require(neap_engine::Feature::Forward).is_err() {
            return Err(unavailable("a node of this cluster is too old for this transport\n"));
        }
        let guard = client.admit(cx).ok_or_else(|| self.refusal_for_lack_of_room())?;
        let head = origin::with_cors(self.head(), self.origin.as_deref());
        let head = head.header("Connection", "close");
        cx.write(ResponsePart::head(head)).map_err(|_| Response::new(400))?;

        let body = ResponseBody { is_chunked: self.is_chunked };
        let framing = match self.peer.format {
            Format::UniSse => Framing::Events(EventStream::new(body, self.last_event_id).into()),
            _ => Framing::Stream(body),
        };
        client.enter(cx, guard, Pings::Messages, framing, self.peer);
        post_first_message(cx, self.first_message);
        Ok(())
    }

    /// Checks a one-way client's request, and adds the positions of its last event.
    fn complete_connect_request(&mut self, settings: &Settings) -> Result<(), Answer> {
        let mut request = connect_request(&self.first_message)?;
        // A browser cannot drop its last id, so a namespace that is gone must not lock it out.
        let exists = |channel: &str| Channel::resolve(channel, settings).is_ok();
        let recoveries = self.last_event_id.iter().flat_map(EventId::recoveries);
        request.subs.extend(recoveries.filter(|(channel, _)| exists(channel)));
        self.first_message = serde_json::to_vec(&request).expect("its payloads came from JSON");
        Ok(())
    }

    /// An `EventSource` never tries again after an HTTP error, so it is refused with an event.
    fn refusal_for_lack_of_room(&self) -> Answer {
        if self.peer.format != Format::UniSse {
            return no_room();
        }
        let notice = stage::push(&Disconnect::too_many_requests());
        self.head().body(event_stream::lone_event(notice, self.last_event_id.clone())).into()
    }

    fn head(&self) -> Response<'static> {
        const EVENTS: &str = "text/event-stream; charset=utf-8";
        // Some proxies and browsers pass a head on only with the first bytes of its body.
        let (content_type, start) = match self.peer.format {
            Format::Sse => (EVENTS, "\r\n"),
            // An empty line would end an event without an id, which may clear the last one.
            Format::UniSse => (EVENTS, ":\n"),
            Format::ProtobufStream => ("application/octet-stream", ""),
            _ => ("application/x-ndjson", ""),
        };
        Response::new(200)
            .header("Content-Type", content_type)
            .header("Cache-Control", "no-store, no-transform")
            // nginx would otherwise collect the replies.
            .header("X-Accel-Buffering", "no")
            .body(start)
    }
}

pub(super) fn is_protobuf(request: &Request) -> bool {
    let content_type = request.header("content-type").unwrap_or_default();
    content_type.eq_ignore_ascii_case("application/octet-stream")
}

pub(super) fn connect_request(text: &[u8]) -> Result<ConnectRequest, Answer> {
    parse_connect_request(text)
        .map_err(|cause| refuse(400, format!("the connect request is malformed: {cause}\n")))
}

/// Gives the session what came with the request that opened it.
pub(super) fn post_first_message(cx: &mut Context<impl Handler<Event = Event>>, message: Vec<u8>) {
    // If it fails, the client is closed at the login's timeout, and tries again.
    _ = cx.handle().send(Event::PostedCommands(Box::new(message.into())));
}

/// What a `GET` has in place of a body.
///
/// Any page can have a browser send a `GET` with the user's cookies and no `Origin`, as for an
/// image. So a URL may only connect and subscribe, and not for a page that is known to be foreign.
fn message_in_url(request: &Request, format: Format) -> Result<Vec<u8>, Answer> {
    let is_foreign = matches!(request.header("sec-fetch-site"), Some("cross-site" | "same-site"));
    if is_foreign && request.header("origin").is_none() {
        return Err(refuse(403, "another site's page must send its Origin\n"));
    }
    let message = parameter(request, "cf_connect").unwrap_or_default().into_bytes();
    let mut rest = if format.is_one_way() { &[] } else { &message[..] };
    while let Ok(command) = Encoding::Json.decode::<Command>(&mut rest) {
        let Command { id, connect, subscribe, .. } = command.clone();
        if command != Command::default().id(id).connect(connect).subscribe(subscribe) {
            let cause = "cf_connect may only connect and subscribe; post other commands\n";
            return Err(refuse(400, cause));
        }
    }
    Ok(message)
}
