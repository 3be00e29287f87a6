//! The transports that clients are offered, and their paths.

use serde_json::Value;

use super::config::Config;
use super::output::Output;

const CLIENTS: &str = "[clients]";

const DEFAULT_LIMIT: u64 = 65536;

/// Each has a section of this name. All but the first are off by default.
const TRANSPORTS: [&str; 6] =
    ["websocket", "http_stream", "sse", "uni_websocket", "uni_http_stream", "uni_sse"];

/// These change how a one-way client is told that its connect request has failed.
const CODE_MAPPINGS: [&str; 3] = [
    "client.connect_code_to_unidirectional_disconnect",
    "uni_http_stream.connect_code_to_http_response",
    "uni_sse.connect_code_to_http_response",
];

pub(super) fn carry(config: &mut Config, output: &mut Output) {
    let offered = Vec::from_iter(TRANSPORTS.into_iter().filter(|&name| match name {
        "websocket" => !config.is_on("websocket.disabled"),
        _ => config.is_enabled(name),
    }));
    let has_one_way = offered.iter().any(|name| name.starts_with("uni_"));
    for section in CODE_MAPPINGS {
        if config.is_enabled(section) && has_one_way {
            config.refuse(section, "neap always sends its own disconnect codes");
        }
        config.skip(section);
    }
    output.set_some(CLIENTS, "path_prefix", take_path_prefix(config, &offered));
    output.set(CLIENTS, "transports", offered.clone());

    // Compression can tell something about a message, so no WebSocket gets it that did not have it.
    let sockets = offered.iter().filter(|name| name.ends_with("websocket"));
    let compressed = Vec::from_iter(sockets.map(|it| config.is_on(&format!("{it}.compression"))));
    config.take::<Value>("websocket.compression");
    output.set(CLIENTS, "compression", compressed.contains(&true) && !compressed.contains(&false));
    output.set_some(CLIENTS, "max_message", take_max_message(config, &offered));
    // A client that can split joined pushes also takes single ones.
    config.take::<Value>("uni_websocket.join_push_messages");
}

/// neap has one limit for all transports. It may be below that of a stream, but not above.
fn take_max_message(config: &mut Config, offered: &[&str]) -> Option<String> {
    let max_message = config.take::<u64>("websocket.message_size_limit").filter(|&it| it > 0);
    for name in offered.iter().filter(|&&name| name != "websocket") {
        let key =
            if *name == "uni_websocket" { "message_size_limit" } else { "max_request_body_size" };
        let key = format!("{name}.{key}");
        let own = config.take::<u64>(&key).filter(|&it| it > 0).unwrap_or(DEFAULT_LIMIT);
        let common = max_message.unwrap_or(DEFAULT_LIMIT);
        if own != common && (own < common || own != DEFAULT_LIMIT) {
            config.refuse(&key, "must be the same as websocket.message_size_limit");
        }
    }
    max_message.map(|bytes| format!("{bytes}B"))
}

/// What all paths of the offered transports have in front of their defaults, if anything.
fn take_path_prefix(config: &mut Config, offered: &[&str]) -> Option<String> {
    let mut common = None;
    for name in TRANSPORTS.into_iter().chain(["emulation"]) {
        let (key, is_post) = (format!("{name}.handler_prefix"), name == "emulation");
        let default = if is_post { "/emulation".into() } else { format!("/connection/{name}") };
        let path = config.text(&key).unwrap_or(default.clone());
        let posts = |it| is_post && matches!(it, "http_stream" | "sse");
        let is_used = offered.iter().any(|&it| it == name || posts(it));
        let prefix = path.trim_end_matches('/').strip_suffix(&default);
        if is_used && prefix.is_none_or(|prefix| common.get_or_insert(prefix.to_owned()) != prefix)
        {
            let reason =
                format!("must be {default}, after the same prefix as the other transports");
            config.refuse(&key, &reason);
        }
    }
    common.filter(|prefix| !prefix.is_empty())
}
