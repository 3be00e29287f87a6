//! Consuming from each queue and writing to it, beside the bare client library.
//!
//! The gateway, the broker and the load share both cores, since a broker alone can fill one.

use std::cell::Cell;
use std::net::SocketAddr;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;
use futures::{SinkExt, StreamExt};
use neap_queues::testing::{self, Server};
use neap_queues::{Kind, Record};
use serde_json::{Value, json};
use tokio::net::TcpStream;
use tokio_tungstenite::{WebSocketStream, client_async_with_config};
use tungstenite::Message;
use tungstenite::protocol::WebSocketConfig;

use super::compare::Bench;
use super::report::Column;
use crate::gateway::{Binary, Gateway};
use crate::queues::{publication, queue_settings};

const GATEWAY: &str = "neap-gateway";
const BARE: &str = "bare client";
const BATCH: &str = "API batch";

const RATE: Column = Column { title: "Thousands a second", decimals: 1 };
const CHANNELS: usize = 1000;
const WRITERS: usize = 1000;
const LIMIT: Duration = Duration::from_secs(300);

const SETTINGS: &str = "clients = { ping_interval = '1h', max_command_rate = 0 }";

struct Row<'a> {
    bench: &'a Bench,
    binary: &'a Binary,
    server: Box<dyn Server>,
    /// How many messages one measurement consumes, and how many it writes.
    reads: usize,
    writes: usize,
    topics: Cell<usize>,
}

pub(super) fn run(bench: &Bench, binary: &Binary, kinds: &[Kind]) -> Result<()> {
    for &kind in kinds {
        let server = bench.launch_on_both_cores(|| Ok(testing::start(kind)))?;
        let counts = if kind == Kind::Rocketmq { [5_000, 5_000] } else { [200_000, 40_000] };
        let [reads, writes] = counts.map(|count| bench.size(count));
        let row = Row { bench, binary, server, reads, writes, topics: Cell::new(0) };
        let name = kind.name();
        row.compare(
            format!("Consuming from {name} (goal: 0.7 of the slower peer)"),
            &[GATEWAY, BARE, BATCH],
            Row::consume,
        )?;
        row.compare(
            format!("Acknowledged writes to {name} (goal: 0.7)"),
            &[GATEWAY, BARE],
            Row::write,
        )?;
    }
    Ok(())
}

fn data() -> Value {
    json!({ "text": "x".repeat(117) })
}

impl Row<'_> {
    /// `measure` is given the subject and a new topic's name, and returns messages a second.
    fn compare(
        &self,
        title: String,
        subjects: &[&str],
        measure: fn(&Self, &str, &str) -> Result<f64>,
    ) -> Result<()> {
        let once = |subject: &&str, ()| {
            let topic = format!("topic{}", self.topics.replace(self.topics.get() + 1));
            Ok([self.bench.launch_on_both_cores(|| measure(self, subject, &topic))? / 1e3])
        };
        // A broker in Java is slow until its code has been compiled.
        if !self.bench.is_quick {
            once(&BARE, ())?;
        }
        let samples = self.bench.interleave(subjects, |_| Ok(()), once)?;
        self.bench.print(title, subjects, [RATE], &samples);
        Ok(())
    }

    fn consume(&self, subject: &str, topic: &str) -> Result<f64> {
        let (data, count) = (data(), self.reads);
        let commands = (0..count).map(|index| publication(format!("c{}", index % CHANNELS), &data));
        let commands = Vec::from_iter(commands);
        if subject == BATCH {
            return self.call_batches(&commands);
        }
        self.server.create_commands(topic, topic);
        self.server.send(topic, &commands);
        if subject == BARE {
            return Ok(rate(count, self.server.time_reading(topic, topic, count)));
        }
        let consumer = format!("consumers = [{{ from = 'mq:{topic}', group = '{topic}' }}]");
        let gateway = self.start(&consumer)?;
        // The clock starts with the first message, as the bare client's does, and not with the join.
        let (first, start) = (await_publications(&gateway, 1)?, Instant::now());
        await_publications(&gateway, count)?;
        ensure!(first < count / 2 || self.bench.is_quick, "the gateway was too quick to measure");
        Ok(rate(count - first, start.elapsed()))
    }

    fn call_batches(&self, commands: &[(String, neap_queues::Command)]) -> Result<f64> {
        let gateway = self.binary.start(SETTINGS)?;
        let bodies = commands.chunks(1000).map(|chunk| {
            let calls = chunk.iter().map(|(_, it)| {
                format!(r#"{{"publish":{}}}"#, String::from_utf8_lossy(&it.payload))
            });
            format!(r#"{{"commands":[{}]}}"#, Vec::from_iter(calls).join(","))
        });
        let (bodies, start) = (Vec::from_iter(bodies), Instant::now());
        for body in bodies {
            gateway.api.post("/api/batch").body(body).send()?.error_for_status()?.bytes()?;
        }
        let time = start.elapsed();
        ensure!(publications(&gateway)? == commands.len(), "the API did not publish all messages");
        Ok(rate(commands.len(), time))
    }

    fn write(&self, subject: &str, topic: &str) -> Result<f64> {
        self.server.create_records(topic);
        let writers = self.bench.size(WRITERS);
        if subject == BARE {
            let id = "0".repeat(36);
            let records = (0..self.writes).map(|index| {
                let key = format!("c{}", index % writers);
                let payload = json!({
                    "id": id, "time": 1_800_000_000_000_u64, "channel": key, "client": id, "user": "", "device": "", "data": data(),
                });
                Record { key, payload: payload.to_string().into() }
            });
            return Ok(rate(
                self.writes,
                self.server.time_writing(topic, &Vec::from_iter(records), writers),
            ));
        }
        let gateway = self.start(&format!("channels.default.publish_queue = 'mq:{topic}'"))?;
        let is_up = || {
            Ok(gateway
                .api
                .metrics()?
                .lines()
                .any(|it| it.starts_with("neap_producer_up") && it.ends_with(" 1")))
        };
        ensure!(crate::process::wait_for(LIMIT, is_up)?, "the gateway cannot write to the queue");
        tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
            let mut sockets = Vec::new();
            for _ in 0..writers {
                sockets.push(log_in(gateway.listener).await?);
            }
            let (start, each) = (Instant::now(), self.writes / writers);
            try_join_all(
                sockets.iter_mut().enumerate().map(|(index, it)| publish(it, index, each)),
            )
            .await?;
            Ok(rate(self.writes, start.elapsed()))
        })
    }

    fn start(&self, settings: &str) -> Result<Gateway> {
        self.binary.start(&format!("{SETTINGS}\n{}\n{settings}", queue_settings(&*self.server)))
    }
}

fn rate(messages: usize, time: Duration) -> f64 {
    messages as f64 / time.as_secs_f64()
}

/// Returns how many the gateway has published, once that is at least `count`.
fn await_publications(gateway: &Gateway, count: usize) -> Result<usize> {
    let start = Instant::now();
    loop {
        let published = publications(gateway)?;
        if published >= count {
            return Ok(published);
        }
        ensure!(start.elapsed() < LIMIT, "the gateway did not consume all messages");
        thread::sleep(Duration::from_millis(10));
    }
}

fn publications(gateway: &Gateway) -> Result<usize> {
    let metrics = gateway.api.metrics()?;
    let count = metrics.lines().find_map(|line| line.strip_prefix("neap_publications_total "));
    Ok(count.context("the metric is missing")?.parse()?)
}

pub(super) async fn log_in(address: SocketAddr) -> Result<WebSocketStream<TcpStream>> {
    let (url, stream) =
        (format!("ws://{address}/connection/websocket"), TcpStream::connect(address).await?);
    stream.set_nodelay(true)?;
    let config = WebSocketConfig::default().read_buffer_size(1024);
    let (mut socket, _) = client_async_with_config(url, stream, Some(config)).await?;
    socket.send(Message::text(r#"{"id":1,"connect":{}}"#)).await?;
    socket.next().await.context("no answer to `connect`")??;
    Ok(socket)
}

/// Publishes `count` messages, each when the one before has been acknowledged.
async fn publish(
    socket: &mut WebSocketStream<TcpStream>,
    index: usize,
    count: usize,
) -> Result<()> {
    let command = json!({ "id": 2, "publish": { "channel": format!("c{index}"), "data": data() } });
    let command = Message::text(command.to_string());
    for _ in 0..count {
        socket.send(command.clone()).await?;
        let reply = socket.next().await.context("the gateway closed a connection")??;
        ensure!(
            reply.to_text()? == r#"{"id":2,"publish":{}}"#,
            "a publish was answered with {reply}"
        );
    }
    Ok(())
}
