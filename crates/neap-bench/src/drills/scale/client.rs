//! A client whose token subscribes it to its personal channel and to the room.
//!
//! It reconnects and recovers as the SDKs do, and shares no code with the gateway.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use futures::{SinkExt, StreamExt};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};
use tungstenite::Message;

use super::{PERSONAL, ROOM};
use crate::drills::node::token_with;
use crate::process::WAIT_LIMIT;
use crate::traffic::{ClientRecord, Payload, Position, backoff, dial};

/// What the clients of one process share.
pub(super) struct Shared {
    pub(super) nodes: Vec<SocketAddr>,
    /// How many of these clients each node has.
    pub(super) connections: Vec<usize>,
    /// The node that takes no new clients.
    pub(super) excluded: Option<usize>,
    /// For each client, what came on its personal channel and what came in the room.
    pub(super) records: Vec<[ClientRecord; 2]>,
    /// The age in microseconds of the slowest delivery in the room, since it was last cleared.
    pub(super) slowest_in_room: u64,
    pub(super) close_causes: BTreeMap<String, u64>,
    /// The time stamps in payloads are counted from this moment.
    pub(super) origin: Instant,
}

impl Shared {
    /// Chooses the emptiest node, as a load balancer would.
    fn assign(&mut self) -> usize {
        let open = (0..self.nodes.len()).filter(|&node| Some(node) != self.excluded);
        let node = open.min_by_key(|&node| self.connections[node]).expect("there are two nodes");
        self.connections[node] += 1;
        node
    }
}

pub(super) struct Client {
    /// Its number among all the drill's clients.
    number: usize,
    /// The index of its records.
    index: usize,
    positions: BTreeMap<String, Position>,
    failures: u32,
    shared: Arc<Mutex<Shared>>,
}

impl Client {
    pub(super) fn new(number: usize, index: usize, shared: Arc<Mutex<Shared>>) -> Self {
        Self { number, index, positions: BTreeMap::new(), failures: 0, shared }
    }

    pub(super) async fn run_after(mut self, delay: Duration) {
        sleep(delay).await;
        loop {
            let node = self.shared.lock().assign();
            let Err(cause) = self.connection(node).await;
            {
                let shared = &mut *self.shared.lock();
                shared.connections[node] -= 1;
                *shared.close_causes.entry(cause.to_string()).or_default() += 1;
                shared.records[self.index].iter_mut().for_each(|it| it.is_subscribed = false);
            }
            sleep(backoff(self.failures, fastrand::f64())).await;
            self.failures += 1;
        }
    }

    async fn connection(&mut self, node: usize) -> Result<Infallible> {
        let address = self.shared.lock().nodes[node];
        let dialled = timeout(WAIT_LIMIT, dial(address, self.number, None)).await;
        let mut socket = dialled.context("no handshake in time")?.context("no handshake")?;
        socket.send(Message::text(self.login()?.to_string())).await?;
        loop {
            let message = socket.next().await.and_then(Result::ok).context("cut off")?;
            if let Message::Close(frame) = message {
                // This sends the answering close frame, if the server is still there.
                _ = socket.flush().await;
                bail!("close {}", frame.map_or(1005, |frame| u16::from(frame.code)));
            }
            for line in message.to_text()?.lines() {
                match serde_json::from_str(line).with_context(|| format!("unexpected {line}"))? {
                    Reply { push: Some(push), .. } => self.received(&push.channel, push.r#pub),
                    Reply { connect: Some(result), .. } => self.connected(result),
                    Reply { error: Some(Code { code }), .. } => bail!("error {code}"),
                    _ if line == "{}" => socket.send(Message::text("{}")).await?,
                    _ => bail!("unexpected {line}"),
                }
            }
        }
    }

    fn login(&self) -> Result<Value> {
        let user = format!("{}{}", PERSONAL.trim_start_matches('#'), self.number);
        let token = token_with(&json!({ "sub": user, "channels": [ROOM] }))?;
        let since = |(channel, Position { epoch, offset }): (&String, &Position)| {
            (channel.clone(), json!({ "recover": true, "epoch": epoch, "offset": offset }))
        };
        let subs: serde_json::Map<_, _> = self.positions.iter().map(since).collect();
        Ok(json!({ "id": 1, "connect": { "token": token, "subs": subs } }))
    }

    fn connected(&mut self, Connected { subs }: Connected) {
        self.failures = 0;
        for (channel, Subscribed { epoch, offset, recovered, publications }) in subs {
            self.shared.lock().records[self.index][slot(&channel)].subscribed(recovered);
            self.positions.insert(channel.clone(), Position { epoch, offset });
            publications.into_iter().for_each(|it| self.received(&channel, it));
        }
    }

    fn received(&mut self, channel: &str, Publication { data, offset }: Publication) {
        self.positions.get_mut(channel).into_iter().for_each(|it| it.offset = offset);
        let shared = &mut *self.shared.lock();
        shared.records[self.index][slot(channel)].received(data.number);
        if channel == ROOM {
            shared.slowest_in_room = shared.slowest_in_room.max(data.age(shared.origin));
        }
    }
}

/// Which of a client's two records belongs to `channel`.
fn slot(channel: &str) -> usize {
    usize::from(channel == ROOM)
}

#[derive(Deserialize)]
struct Reply {
    push: Option<Push>,
    connect: Option<Connected>,
    error: Option<Code>,
}

#[derive(Deserialize)]
struct Code {
    code: u32,
}

#[derive(Deserialize)]
struct Push {
    channel: String,
    r#pub: Publication,
}

#[derive(Deserialize)]
struct Connected {
    subs: BTreeMap<String, Subscribed>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Subscribed {
    epoch: String,
    offset: u64,
    recovered: bool,
    publications: Vec<Publication>,
}

#[derive(Deserialize)]
struct Publication {
    data: Payload,
    offset: u64,
}
