//! The one HTTP request with which a connection to a listener begins.

use std::rc::Rc;
use std::sync::Arc;

use neap::codec::http::{Http, Request, Response};
use neap::codec::websocket::Handshake;
use neap::{Context, Handler, Result};
use wildmatch::WildMatch;

use super::Event;
use super::connection::Connection;
use super::hub::Hub;
use crate::node::Node;
use crate::refusal::Refusal;

const JSON: &str = "centrifuge-json";
const PROTOBUF: &str = "centrifuge-protobuf";

/// The path, content type and text of each file of the `--dev` chat page.
const CHAT_PAGE: [(&str, &str, &str); 3] = [
    ("/", "text/html; charset=utf-8", include_str!("../../assets/chat.html")),
    ("/chat.css", "text/css; charset=utf-8", include_str!("../../assets/chat.css")),
    ("/chat.js", "text/javascript; charset=utf-8", include_str!("../../assets/chat.js")),
];

#[derive(Debug)]
pub(crate) struct FrontDoor {
    hub: Rc<Hub>,
}

impl FrontDoor {
    /// The pipeline of a new connection. Call it on that connection's loop.
    pub(crate) fn pipeline(node: &Arc<Node>) -> (Http, Self) {
        let http = Http::server().request_timeout(node.settings.clients.login_timeout);
        (http, Self { hub: Hub::local(node) })
    }

    fn open_websocket(&self, cx: &mut Context<Self>, request: &Request) -> Result {
        let mut handshake = match Handshake::new(request) {
            Ok(handshake) => handshake,
            Err(error) => return cx.write(error.response()),
        };
        if !origin_is_allowed(request, &self.hub.node.settings.clients.allowed_origins) {
            Refusal::new("a page's origin is not allowed", "clients.allowed_origins").log(cx.now());
            return cx.write(Response::new(403).text("this origin is not allowed\n"));
        }
        let mut parameters = request.query().unwrap_or_default().split('&');
        if handshake.choose_protocol(&[JSON, PROTOBUF]) == Some(PROTOBUF)
            || parameters.any(|pair| matches!(pair, "format=protobuf" | "cf_protocol=protobuf"))
        {
            return cx.write(Response::new(501).text("this version speaks JSON, not Protobuf\n"));
        }
        cx.write(handshake.response())?;
        Connection::upgrade(cx, Rc::clone(&self.hub));
        Ok(())
    }

    fn page(&self, path: &str) -> Response<'static> {
        let node = &self.hub.node;
        if path == "/readyz" {
            let (status, text) = node.readiness();
            return Response::new(status.as_u16()).text(text);
        }
        match CHAT_PAGE.iter().find(|(name, ..)| node.settings.dev && *name == path) {
            Some(&(_, content_type, text)) => Response::new(200)
                .header("Content-Type", content_type)
                .header("Content-Security-Policy", "default-src 'self'; img-src data:")
                .header("Cache-Control", "no-cache")
                .body(text),
            None => Response::new(404).text("clients connect to /connection/websocket\n"),
        }
    }
}

impl Handler for FrontDoor {
    type Stage = Http;
    type Event = Event;

    fn read(&mut self, cx: &mut Context<Self>, request: Request<'_>) -> Result {
        match (request.method(), request.path()) {
            (_, "/connection/websocket") => self.open_websocket(cx, &request),
            // HAProxy's checks use OPTIONS unless told otherwise.
            ("GET" | "HEAD" | "OPTIONS", path) => cx.write(self.page(path)),
            _ => cx.write(Response::new(405).header("Allow", "GET, HEAD, OPTIONS")),
        }
    }
}

fn origin_is_allowed(request: &Request, patterns: &[String]) -> bool {
    let Some(origin) = request.header("origin") else { return true };
    let hosts = origin.split_once("://").zip(request.header("host"));
    hosts.is_some_and(|((_, theirs), ours)| theirs.eq_ignore_ascii_case(ours))
        || patterns.iter().any(|pattern| WildMatch::new_case_insensitive(pattern).matches(origin))
}
