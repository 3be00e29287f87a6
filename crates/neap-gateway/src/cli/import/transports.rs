//! The transports that clients are offered, and their paths.

use serde_json::Value;

use super::config::Config;
use super::output::Output;

const CLIENTS: &str = "[clients]";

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
    output.set(CLIENTS, "transports", offered);

    let compressions = ["websocket", "uni_websocket"].map(|it| format!("{it}.compression"));
    output.set(CLIENTS, "compression", compressions.map(|key| config.is_on(&key)).contains(&true));
    let max_message = config.take::<u64>("websocket.message_size_limit").filter(|&it| it > 0);
    output.set_some(CLIENTS, "max_message", max_message.map(|bytes| format!("{bytes}B")));
    let one_way_key = "uni_websocket.message_size_limit";
    if config.take::<u64>(one_way_key).is_some_and(|it| it != max_message.unwrap_or(65536)) {
        config.refuse(one_way_key, "must be the same as websocket.message_size_limit");
    }
    // A client that can split joined pushes also takes single ones.
    config.take::<Value>("uni_websocket.join_push_messages");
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
