//! Centrifugo, with the gateway's features and tuned as its manual advises.

use std::net::SocketAddr;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, bail};
use serde_json::{Value, json};

use crate::process::{Process, WAIT_LIMIT, wait_for};
use crate::redis_server::RedisServer;

/// The path that a load balancer checks.
pub(crate) const HEALTH: &str = "/health";

/// A configuration with one port for the clients and the API. Its channels are like the gateway's
/// defaults, and any client may use them.
pub(crate) fn config(
    address: SocketAddr,
    api_key: &str,
    secret: &str,
    redis: Option<&RedisServer>,
) -> Value {
    let engine = match redis {
        Some(redis) => json!({ "type": "redis", "redis": { "address": redis.url() } }),
        None => json!({ "type": "memory" }),
    };
    json!({
        "http_server": { "address": address.ip(), "port": address.port() },
        "http_api": { "key": api_key },
        "health": { "enabled": true },
        "log": { "level": "warn" },
        // Otherwise it would call its makers' server.
        "usage_stats": { "disabled": true },
        "engine": engine,
        "websocket": { "use_write_buffer_pool": true, "read_buffer_size": 512 },
        "client": { "token": { "hmac_secret_key": secret } },
        "channel": { "without_namespace": {
            "history_size": 1000,
            "history_ttl": "5m",
            "force_recovery": true,
            "allow_subscribe_for_client": true,
            "allow_publish_for_client": true,
            "allow_presence_for_client": true,
            "allow_user_limited_channels": true,
        }},
    })
}

/// Starts it with the `config.json` in `home`, and waits until it is healthy at `address`.
pub(crate) fn start(home: &Path, address: SocketAddr) -> Result<Process> {
    let program =
        std::env::var_os("CENTRIFUGO").context("CENTRIFUGO is not set; use `cargo xtask`")?;
    let mut command = Command::new(std::path::absolute(program)?);
    command.args(["--config", "config.json"]).current_dir(home).env_clear();
    let process = Process::spawn(command)?;
    let http = reqwest::blocking::Client::builder().no_proxy().build()?;
    let check = || http.get(format!("http://{address}{HEALTH}")).send()?.error_for_status();
    if !wait_for(WAIT_LIMIT, || Ok(check().is_ok()))? {
        bail!("Centrifugo did not start; it printed:\n{}", process.into_log());
    }
    Ok(process)
}
