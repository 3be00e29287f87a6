//! Clients made with the official JavaScript SDK, in a Node.js process that reports their events.

use std::net::SocketAddr;
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result, bail};
use serde::Deserialize;
use serde_json::json;

use super::node::token;
use crate::process::Process;
use crate::traffic::{Channels, ClientRecord};

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../xtask/js/drill/clients.js");

pub(super) struct SdkClients {
    process: Process,
}

#[derive(Deserialize)]
#[serde(tag = "event", rename_all = "lowercase")]
enum Event {
    Subscribed { client: usize, recovered: bool },
    Subscribing { client: usize },
    Unsubscribed { client: usize },
    Publication { client: usize, number: usize },
}

impl SdkClients {
    /// Starts one for each of `records`, in JSON and Protobuf by turns.
    pub(super) fn start(
        server: SocketAddr,
        channels: &Channels,
        records: &[ClientRecord],
    ) -> Result<Self> {
        let plans = records.iter().enumerate().map(|(index, record)| {
            Ok(json!({
                "token": token(&format!("sdk-{index}"))?,
                "channel": channels.name(record.channel),
                "protobuf": index % 2 == 1,
            }))
        });
        let mut command = Command::new("node");
        command.arg(SCRIPT).arg(format!("ws://{server}/connection/websocket"));
        command.arg(serde_json::to_string(&plans.collect::<Result<Vec<_>>>()?)?);
        Ok(Self { process: Process::spawn(command)? })
    }

    /// Adds the events since the last call to `records`.
    pub(super) fn update(&mut self, records: &mut [ClientRecord]) -> Result<()> {
        if let Some(status) = self.process.wait_until(Instant::now())? {
            bail!(
                "the SDK's clients ended with {status}:\n{}",
                self.process.new_lines().join("\n")
            );
        }
        for line in self.process.new_lines() {
            // Any other line comes from Node itself, such as a warning.
            if !line.starts_with('{') {
                eprintln!("{line}");
                continue;
            }
            match serde_json::from_str(&line).with_context(|| format!("unexpected {line}"))? {
                Event::Subscribed { client, recovered } => records[client].subscribed(recovered),
                Event::Subscribing { client } => records[client].is_subscribed = false,
                Event::Unsubscribed { client } => {
                    (records[client].is_subscribed, records[client].has_given_up) = (false, true);
                }
                Event::Publication { client, number } => records[client].received(number),
            }
        }
        Ok(())
    }
}
