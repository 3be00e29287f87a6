//! What the drill and the benchmark of queues share.

use anyhow::{Result, ensure};
use neap_queues::testing::Server;
use neap_queues::{Command, Kind, Settings};
use serde_json::{Value, json};

/// Which queues to use.
#[derive(clap::Args)]
pub(crate) struct Systems {
    /// Of rocketmq, kafka, postgres and redis, with commas between [default: all]
    #[arg(long = "queue", value_name = "SYSTEM", value_delimiter = ',', value_parser = parse_kind)]
    kinds: Vec<Kind>,
}

fn parse_kind(name: &str) -> Result<Kind, serde_json::Error> {
    serde_json::from_value(name.into())
}

impl Systems {
    pub(crate) fn kinds(&self) -> Result<&[Kind]> {
        let kinds = if self.kinds.is_empty() { &Kind::ALL[..] } else { &self.kinds };
        ensure!(kinds.iter().all(|kind| kind.is_built()), "build this with `--features queues`");
        Ok(kinds)
    }
}

/// A line of the gateway's settings, which makes `server` the queue `mq`.
pub(crate) fn queue_settings(server: &dyn Server) -> String {
    let Settings { kind, url, .. } = server.settings();
    format!("queues.mq = {{ kind = '{}', url = {url:?} }}", kind.name())
}

/// A publication with its key.
pub(crate) fn publication(channel: String, data: &Value) -> (String, Command) {
    let payload = json!({ "channel": channel, "data": data }).to_string().into();
    (channel, Command { method: "publish".into(), payload })
}
