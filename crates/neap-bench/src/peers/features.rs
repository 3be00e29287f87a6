//! The same features, in the settings of the gateway and of Centrifugo.

use std::net::SocketAddr;

use serde_json::{Value, json};

use super::centrifugo;
use crate::gateway::DEV_SECRET;
use crate::generators::SHORTEST_COMPRESSED;
use crate::redis_server::RedisServer;

/// What a row needs of the gateway, and then of Centrifugo too.
#[derive(Clone, Copy, Default)]
pub(crate) struct Features<'a> {
    pub(crate) compression: bool,
    /// Whether clients are pinged every few seconds. Otherwise no ping falls into a measurement.
    pub(crate) pings: bool,
    pub(crate) redis: Option<&'a RedisServer>,
    /// The gateway's setting of that name, or empty.
    pub(crate) tls: &'a str,
}

impl Features<'_> {
    /// The time between pings, and the time for a pong.
    fn ping_times(self) -> [&'static str; 2] {
        if self.pings { ["6s", "5s"] } else { ["1h", "8s"] }
    }

    /// `--dev` turns presence on, and these settings turn it off again.
    pub(super) fn gateway_settings(self) -> String {
        let [interval, timeout] = self.ping_times();
        // The released gateway refuses this key.
        let compression = if self.compression { "compression = true" } else { "" };
        let engine = self.redis.map(RedisServer::engine_settings).unwrap_or_default();
        format!(
            "threads = 1
            channels.default = {{ presence = false, join_leave = false }}
            [clients]
            ping_interval = '{interval}'
            pong_timeout = '{timeout}'
            {compression}
            {engine}"
        )
    }

    pub(super) fn centrifugo_config(self, address: SocketAddr) -> Value {
        let mut config = centrifugo::config(address, DEV_SECRET, DEV_SECRET, self.redis);
        let client = &mut config["client"];
        let [interval, timeout] = self.ping_times();
        client["ping_interval"] = interval.into();
        client["pong_timeout"] = timeout.into();
        client["subscribe_to_user_personal_channel"] = json!({ "enabled": true });
        config["websocket"]["compression"] = self.compression.into();
        config["websocket"]["compression_min_size"] = SHORTEST_COMPRESSED.into();
        config
    }
}
