//! The addresses, the API and the limits on clients.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use toml::{Table, Value};
use uuid::Uuid;

use super::config::Config;
use super::output::Output;
use super::transports;

const LISTENER: &str = "[[listeners]]";
const API: &str = "[api]";
const CLIENTS: &str = "[clients]";

pub(super) fn carry(config: &mut Config, output: &mut Output) {
    output.comment("", "Imported from a configuration of Centrifugo. It may hold secrets.");
    output.comment("", "docs/migrating.md lists what differs whatever the settings.");
    let level = config.text("log.level").map(|level| level.to_lowercase());
    let level =
        level.as_deref().map(|it| if matches!(it, "none" | "fatal") { "error" } else { it });
    output.set_some("", "log_level", level);
    output.set_some("", "node", config.text("node.name"));
    carry_addresses(config, output);
    transports::carry(config, output);
    carry_clients(config, output);
    output.comment(
        "[drain]",
        "Centrifugo closes all clients at once. Remove `announce` and `rate` for a paced drain.",
    );
    output.set("[drain]", "announce", "0s");
    output.set("[drain]", "rate", 0);
    output.set("[drain]", "deadline", config.text("shutdown.timeout").unwrap_or("30s".into()));
}

fn carry_addresses(config: &mut Config, output: &mut Output) {
    let ip = take_ip(config, "http_server.address").unwrap_or(Ipv4Addr::UNSPECIFIED.into());
    let address = SocketAddr::new(ip, config.take("http_server.port").unwrap_or(8000));
    let internal_ip = take_ip(config, "http_server.internal_address").unwrap_or(ip);
    let internal = SocketAddr::new(
        internal_ip,
        config.take("http_server.internal_port").unwrap_or(address.port()),
    );
    let (tls, internal_tls) =
        (take_tls(config, "http_server.tls"), take_tls(config, "http_server.internal_tls"));
    let shared_tls = tls.clone().filter(|_| !config.is_on("http_server.tls_external"));
    // Without a key, Centrifugo refuses every call.
    let (is_disabled, is_external) =
        (config.is_on("http_api.disabled"), config.is_on("http_api.external"));
    let key = config.text("http_api.key").filter(|_| !is_disabled);

    output.set(LISTENER, "address", address.to_string());
    output.set_some(LISTENER, "tls", tls);
    output.set(LISTENER, "api", key.is_some() && (is_external || internal == address));
    output.comment(
        API,
        "This address also has /health, /metrics and the dashboard. A listener has /readyz.",
    );
    if internal == address {
        output.set(
            API,
            "address",
            if address.port() == 9000 { "127.0.0.1:9001" } else { "127.0.0.1:9000" },
        );
    } else {
        if !config.is_on("prometheus.enabled") && !internal_ip.is_loopback() {
            config.refuse(
                "http_server.internal_port",
                "neap serves /metrics there without a key; to accept that, set prometheus.enabled",
            );
        }
        output.set(API, "address", internal.to_string());
        output.set_some(API, "tls", internal_tls.or(shared_tls));
    }
    ["health", "prometheus", "admin"].into_iter().for_each(|section| config.skip(section));
    if key.is_none() {
        output
            .comment(API, "The API was off or had no key. neap needs one, so this one is random.");
    }
    output.set(API, "key", key.unwrap_or_else(|| Uuid::new_v4().simple().to_string()));
    output.set(
        API,
        "transport_errors",
        config.text("http_api.error_mode").is_some_and(|it| it == "transport"),
    );
    if config.is_on("http_api.insecure") {
        config.refuse("http_api.insecure", "neap's API always needs a key; set http_api.key");
    }
}

fn take_ip(config: &mut Config, key: &str) -> Option<IpAddr> {
    let text = config.text(key)?;
    let parsed = text.trim_matches(['[', ']']).replace("localhost", "127.0.0.1").parse();
    parsed.inspect_err(|_| config.refuse(key, "must be an IP address")).ok()
}

fn take_tls(config: &mut Config, section: &str) -> Option<Table> {
    config.is_enabled(section).then_some(())?;
    let files = ["cert", "key"].map(|name| {
        (
            name.into(),
            take_pem_path(config, &format!("{section}.{name}_pem")).unwrap_or_default().into(),
        )
    });
    Some(Table::from_iter::<[(String, Value); 2]>(files))
}

/// Centrifugo also takes the PEM text itself, plain or in base64.
pub(super) fn take_pem_path(config: &mut Config, key: &str) -> Option<String> {
    let text = config.text(key)?;
    if text.contains("-----BEGIN") || text.starts_with("LS0tLS1") {
        config.refuse(key, "must be the path of a file, and not its contents");
        return None;
    }
    Some(text)
}

fn carry_clients(config: &mut Config, output: &mut Output) {
    let origins = config.words("client.allowed_origins");
    let has_class = |origin: &String| origin.contains('[') && !origin.contains("://[");
    if origins.iter().any(|origin| origin.contains(['{', '\\']) || has_class(origin)) {
        config.refuse(
            "client.allowed_origins",
            "neap's patterns have only * and ?; list the origins one by one",
        );
    }
    output.set(CLIENTS, "allowed_origins", origins);
    for (key, source) in [
        ("ping_interval", "ping_interval"),
        ("pong_timeout", "pong_timeout"),
        ("login_timeout", "stale_close_delay"),
    ] {
        output.set_some(CLIENTS, key, config.text(&format!("client.{source}")));
    }
    for (key, source) in [
        ("max_channels", "channel_limit"),
        ("max_connections", "connection_limit"),
        ("max_connections_per_user", "user_connection_limit"),
        ("max_connect_rate", "connection_rate_limit"),
    ] {
        output.set_some(
            CLIENTS,
            key,
            config.take::<u32>(&format!("client.{source}")).filter(|&it| it > 0),
        );
    }
    let max_queue = config.take::<u64>("client.queue_max_size").filter(|&it| it > 0);
    output.set_some(CLIENTS, "max_queue", max_queue.map(|bytes| format!("{bytes}B")));
    output.comment(
        CLIENTS,
        "Centrifugo has no such limit. Remove this line for 100 commands a second.",
    );
    output.set(CLIENTS, "max_command_rate", 0);
    let personal = "client.subscribe_to_user_personal_channel";
    let is_enabled = config.is_enabled(personal);
    let namespace = config.text(&format!("{personal}.personal_channel_namespace"));
    output.set(CLIENTS, "personal_channel", namespace.map_or(Value::from(is_enabled), Value::from));
    let is_single = config.is_on(&format!("{personal}.single_connection"));
    output.set_some(CLIENTS, "single_connection", is_single.then_some(true));
}
