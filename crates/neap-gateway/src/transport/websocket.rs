//! The request that opens a WebSocket.

use neap::codec::http::{HttpServer, Request};
use neap::codec::websocket::Handshake;
use neap::{Context, Handler};

use super::handshake::PendingClient;
use super::routes::{Answer, no_room, parameter, refuse};
use super::stage::{Framing, Pings};
use super::{origin, proxies, streams};
use crate::hub::Event;
use crate::model::Format;

const JSON: &str = "centrifuge-json";
const PROTOBUF: &str = "centrifuge-protobuf";

/// A request for `Format::Json` may ask for Protobuf instead.
pub(super) fn open(
    client: &PendingClient,
    cx: &mut Context<impl Handler<Stage = HttpServer, Event = Event>>,
    request: &Request,
    mut format: Format,
) -> Result<(), Answer> {
    let is_one_way = format.is_one_way();
    let clients = &client.worker.shared.settings.clients;
    let mut handshake = Handshake::new(request).map_err(|error| {
        proxies::log_lost_upgrade(request, cx.now());
        error.response()
    })?;
    origin::check(request, &clients.allowed_origins, cx.now())?;
    let in_url = parameter(request, "cf_connect").filter(|text| is_one_way && !text.is_empty());
    in_url.as_ref().map(|text| streams::connect_request(text.as_bytes())).transpose()?;
    let guard = client.admit(cx).ok_or_else(no_room)?;

    let asks = |name, value| parameter(request, name).is_some_and(|given| given == value);
    if !is_one_way
        && (handshake.choose_protocol(&[JSON, PROTOBUF]) == Some(PROTOBUF)
            || asks("format", "protobuf")
            || asks("cf_protocol", "protobuf"))
    {
        format = Format::Protobuf;
    }
    let pings = match is_one_way || asks("cf_ws_frame_ping_pong", "true") {
        true => Pings::Frames { is_outstanding: false },
        false => Pings::Messages,
    };
    let deflate = clients.compression.then(|| handshake.accept_deflate()).flatten();

    let has_body = |_| refuse(400, "a WebSocket handshake cannot have a body\n");
    cx.write(handshake.response()).map_err(has_body)?;
    let framing = Framing::websocket(client.max_message(), deflate);
    let peer = client.http_peer(cx, request, format, None);
    client.enter(cx, guard, pings, framing, peer);
    if let Some(text) = in_url {
        streams::post_first_message(cx, text.into_bytes());
    }
    Ok(())
}
