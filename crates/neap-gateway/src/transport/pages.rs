//! What a client listener serves besides the transports.

use neap::codec::http::Response;

use super::worker::Shared;
use crate::model::readiness;

const SCRIPT: &str = "text/javascript; charset=utf-8";

/// The path, content type and text of each file of the `--dev` chat page.
const CHAT_PAGE: [(&str, &str, &str); 5] = [
    ("", "text/html; charset=utf-8", include_str!("../../assets/chat.html")),
    ("chat.css", "text/css; charset=utf-8", include_str!("../../assets/chat.css")),
    ("chat.js", SCRIPT, include_str!("../../assets/chat.js")),
    ("chat_client.js", SCRIPT, include_str!("../../assets/chat_client.js")),
    ("chat_view.js", SCRIPT, include_str!("../../assets/chat_view.js")),
];

pub(super) fn page(shared: &Shared, method: &str, path: &str) -> Response<'static> {
    // HAProxy's checks use OPTIONS unless told otherwise.
    if !matches!(method, "GET" | "HEAD" | "OPTIONS") {
        return Response::new(405).header("Allow", "GET, HEAD, OPTIONS");
    }
    if path == "readyz" {
        let (status, text) = readiness(&shared.server);
        return Response::new(status.as_u16()).text(text);
    }
    match CHAT_PAGE.iter().find(|(name, ..)| shared.settings.dev && *name == path) {
        Some(&(_, content_type, text)) => Response::new(200)
            .header("Content-Type", content_type)
            .header("Content-Security-Policy", "default-src 'self'; img-src data:")
            .header("Cache-Control", "no-cache")
            .body(text),
        None => {
            let prefix = shared.settings.clients.path_prefix.trim_end_matches('/');
            Response::new(404).text(format!("clients connect to {prefix}/connection/websocket\n"))
        }
    }
}
