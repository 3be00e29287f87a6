//! The gateway's memory while its queue is down. The queue takes connections and never answers,
//! which is the worst case: a refused connection fails each write at once.

use std::convert::Infallible;
use std::net::TcpListener;

use anyhow::{Context, Result, ensure};
use futures::future::{Either, select, try_join_all};
use futures::{SinkExt, StreamExt};
use serde_json::json;
use tokio::time::sleep;
use tungstenite::Message;

use super::compare::Bench;
use super::queues::log_in;
use crate::gateway::{Binary, Gateway};
use crate::sys;

const CLIENTS: usize = 1000;
const PAYLOAD_BYTES: usize = 60_000;

pub(super) fn run(bench: &Bench, binary: &Binary) -> Result<()> {
    let silent = TcpListener::bind("127.0.0.1:0")?;
    let settings = format!(
        "queues.mq = {{ kind = 'redis', url = '{}' }}
        channels.default.publish_queue = 'mq:chat'
        backend.events_queue = 'mq:events'
        clients.ping_interval = '1h'",
        silent.local_addr()?
    );
    let gateway = bench.launch(|| binary.start(&settings))?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let mebibytes = runtime.block_on(async {
        let load = try_join_all((0..bench.size(CLIENTS)).map(|_| keep_publishing(&gateway)));
        match select(Box::pin(load), Box::pin(watch(bench, &gateway))).await {
            Either::Left((load, _)) => load.map(|_| Vec::new()),
            Either::Right((samples, _)) => samples,
        }
    })?;
    println!("\nResident MiB before an outage, and the most in each sixth of it: {mebibytes:?}");
    Ok(())
}

async fn watch(bench: &Bench, gateway: &Gateway) -> Result<Vec<u64>> {
    let resident = || sys::resident_bytes(gateway.process.id()).map(|bytes| bytes >> 20);
    let mut peaks = vec![resident()?];
    for _ in 0..6 {
        let mut peak = 0;
        for _ in 0..20 {
            sleep(bench.millis(500)).await;
            peak = peak.max(resident()?);
        }
        peaks.push(peak);
    }
    Ok(peaks)
}

/// Publishes again as soon as it has been refused.
async fn keep_publishing(gateway: &Gateway) -> Result<Infallible> {
    let mut socket = log_in(gateway.listener).await?;
    let command =
        json!({ "id": 2, "publish": { "channel": "c", "data": "x".repeat(PAYLOAD_BYTES) } });
    let command = Message::text(command.to_string());
    loop {
        socket.send(command.clone()).await?;
        let reply = socket.next().await.context("the gateway closed a connection")??;
        ensure!(
            reply.to_text()?.contains(r#""temporary":true"#),
            "a publish was answered with {reply}"
        );
    }
}
