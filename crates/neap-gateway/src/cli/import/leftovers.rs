//! Decides which of the keys that nothing has taken are a problem.

use serde_json::Value;

use super::config::Config;

/// Features that neap lacks. They are no problem while they are off.
const OPTIONAL: [&str; 14] = [
    "broker",
    "presence_manager",
    "controller",
    "grpc_api",
    "webtransport",
    "uni_grpc",
    "swagger",
    "debug",
    "init",
    "opentelemetry",
    "graphite",
    "rpc.ping",
    "http_server.tls_autocert",
    "http_server.http3",
];

/// What clients and backends cannot notice, or what serves only features that are refused elsewhere.
const UNNOTICED_SECTIONS: [&str; 3] = ["usage_stats", "map_broker", "shared_poll"];
const UNNOTICED: [&str; 4] = [
    "client.presence_update_interval",
    "client.channel_position_check_delay",
    "node.info_metrics_aggregate_interval",
    "client.concurrency",
];
const UNNOTICED_OF_WEBSOCKETS: [&str; 6] = [
    "compression_level",
    "compression_min_size",
    "read_buffer_size",
    "use_write_buffer_pool",
    "write_buffer_size",
    "write_timeout",
];

/// The values that neap has fixed, in each spelling that Centrifugo writes.
const FIXED: [(&str, &[&str]); 13] = [
    ("channel.history_meta_ttl", &["720h", "720h0m0s"]),
    ("channel.max_length", &["255"]),
    ("channel.namespace_boundary", &[":"]),
    ("channel.private_prefix", &["$"]),
    ("channel.user_boundary", &["#"]),
    ("channel.user_separator", &[","]),
    ("client.expired_close_delay", &["25s"]),
    ("client.expired_sub_close_delay", &["25s"]),
    ("client.history_max_publication_limit", &["300"]),
    ("client.recovery_max_publication_limit", &["300"]),
    ("emulation.max_request_body_size", &["65536"]),
    ("http_api.handler_prefix", &["/api"]),
    ("rpc.namespace_boundary", &[":"]),
];

pub(super) fn refuse_missing_features(config: &mut Config) {
    for section in OPTIONAL {
        if config.is_enabled(section) {
            config.skip(section);
            config.refuse(section, "neap does not have this feature");
        }
    }
}

pub(super) fn problems(mut config: Config) -> Vec<String> {
    UNNOTICED_SECTIONS.into_iter().for_each(|section| config.skip(section));
    UNNOTICED.into_iter().for_each(|key| drop(config.take::<Value>(key)));
    for key in UNNOTICED_OF_WEBSOCKETS {
        config.take::<Value>(&format!("websocket.{key}"));
        config.take::<Value>(&format!("uni_websocket.{key}"));
    }
    for (key, spellings) in FIXED {
        if config.text(key).is_some_and(|text| !spellings.contains(&&*text)) {
            config.refuse(key, &format!("neap always has {:?}", spellings[0]));
        }
    }
    let keys = std::mem::take(&mut config.values).into_iter().filter(|(_, value)| !is_off(value));
    let variables =
        std::mem::take(&mut config.variables).into_keys().filter(|name| !is_foreign(name));
    for key in keys.map(|(key, _)| key).chain(variables) {
        config.refuse(&key, "neap has no such setting");
    }
    config.problems
}

fn is_off(value: &Value) -> bool {
    value == false
        || value == 0
        || value == ""
        || value == "0s"
        || value.as_array().is_some_and(Vec::is_empty)
}

/// Kubernetes sets the first two kinds for a service named `centrifugo`. The third only fills in others.
fn is_foreign(variable: &str) -> bool {
    ["CENTRIFUGO_PORT", "CENTRIFUGO_SERVICE_", "CENTRIFUGO_VAR_"]
        .iter()
        .any(|it| variable.starts_with(it))
}
