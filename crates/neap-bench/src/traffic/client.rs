//! A subscriber that reconnects and recovers as the SDKs do.
//!
//! Like them, it hands on whatever arrives, without looking for gaps or repeats. It shares no code
//! with the gateway, so that a mistake cannot cancel itself out.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};
use futures::{SinkExt, StreamExt};
use parking_lot::Mutex;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use tokio::net::{TcpSocket, TcpStream};
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tokio_tungstenite::{WebSocketStream, client_async_with_config};
use tokio_util::either::Either;
use tungstenite::Message;
use tungstenite::protocol::WebSocketConfig;

use super::publisher::{Payload, Position};
use super::stats::Stats;
use crate::sys;

const MIN_DELAY: Duration = Duration::from_millis(500);
pub(crate) const MAX_DELAY: Duration = Duration::from_secs(20);
/// How long an SDK waits for a handshake, or for the answer to a command.
const TIMEOUT: Duration = Duration::from_secs(5);
/// The read buffer is small, because there are thousands of clients.
const READ_BYTES: usize = 1024;

/// The names of all idle channels start with this.
pub(crate) const IDLE_PREFIX: &str = "idle:";
/// The command ids 1 and 2 are those of the login and of the main subscription.
const FIRST_IDLE_ID: u32 = 3;
/// How many idle channels one message subscribes to.
const IDLE_BATCH: usize = 128;

type Socket = WebSocketStream<Either<TcpStream, Box<TlsStream<TcpStream>>>>;

pub(crate) struct Client {
    /// The index of this client's record in `stats`.
    pub(crate) index: usize,
    pub(crate) server: SocketAddr,
    pub(crate) tls: Option<TlsConnector>,
    pub(crate) channel: String,
    /// Further channels that it subscribes to. Their publications are only counted.
    pub(crate) idle_channels: Vec<Arc<str>>,
    pub(crate) user: String,
    pub(crate) token: String,
    pub(crate) wants_join_leave: bool,
    pub(crate) stats: Arc<Mutex<Stats>>,
    /// The time stamps in payloads are counted from this moment.
    pub(crate) origin: Instant,
}

/// What a client remembers from one connection to the next.
#[derive(Default)]
struct ResumeState {
    /// The epoch of the last subscription, or `None` before the first.
    epoch: Option<String>,
    offset: u64,
    failures: u32,
}

/// An SDK's pause after so many failures in a row. `chance` is from 0 to 1.
pub(crate) fn backoff(failures: u32, chance: f64) -> Duration {
    let spread = MAX_DELAY.min(MIN_DELAY.saturating_mul(2_u32.saturating_pow(failures)));
    MAX_DELAY.min(MIN_DELAY + spread.mul_f64(chance))
}

/// Opens the WebSocket of the load's client number `index`.
pub(crate) async fn dial(
    server: SocketAddr,
    index: usize,
    tls: Option<&TlsConnector>,
) -> Result<Socket> {
    let socket = sys::load_socket(server, index)?;
    socket.set_nonblocking(true)?;
    let stream = TcpSocket::from_std_stream(socket.into()).connect(server).await?;
    let stream = match tls {
        Some(tls) => Either::Right(Box::new(tls.connect(server.ip().into(), stream).await?)),
        None => Either::Left(stream),
    };
    let url = format!("ws://{server}/connection/websocket");
    let config = WebSocketConfig::default().read_buffer_size(READ_BYTES);
    Ok(client_async_with_config(url, stream, Some(config)).await?.0)
}

impl Client {
    pub(crate) async fn run_after(self, delay: Duration) {
        self.run_dropping(delay, None).await;
    }

    /// With a `lifetime`, it resets each connection after half to all of that time.
    pub(crate) async fn run_dropping(self, delay: Duration, lifetime: Option<Duration>) {
        sleep(delay).await;
        let mut state = ResumeState::default();
        loop {
            let connection = self.connection(&mut state);
            let Err(cause) = match lifetime.map(|most| most.mul_f64(0.5 + fastrand::f64() / 2.0)) {
                Some(time) => timeout(time, connection).await.context("dropped").flatten(),
                None => connection.await,
            };
            {
                let mut stats = self.stats.lock();
                *stats.close_causes.entry(cause.to_string()).or_default() += 1;
                let record = &mut stats.records[self.index];
                (record.is_subscribed, record.idle_subscriptions) = (false, 0);
                if record.has_given_up {
                    return;
                }
            }
            sleep(backoff(state.failures, fastrand::f64())).await;
            state.failures += 1;
            if state.epoch.is_some() {
                self.stats.lock().reconnects.push(Instant::now());
            }
        }
    }

    async fn connection(&self, state: &mut ResumeState) -> Result<Infallible> {
        let dialled = timeout(TIMEOUT, dial(self.server, self.index, self.tls.as_ref())).await;
        let mut socket = dialled.context("no handshake in time")?.context("no handshake")?;
        let connect = json!({ "id": 1, "connect": { "token": self.token } });
        socket.send(Message::text(format!("{connect}\n{}", self.subscribe(state)))).await?;

        let (mut is_subscribed, mut refusals) = (false, 0);
        loop {
            let message = if is_subscribed {
                socket.next().await
            } else {
                timeout(TIMEOUT, socket.next()).await.context("no answer in time")?
            };
            let text = match message.and_then(Result::ok).context("cut off")? {
                Message::Text(text) => text,
                Message::Close(frame) => {
                    // This sends the answering close frame, if the server is still there.
                    _ = socket.flush().await;
                    let code = frame.map_or(1005, |frame| frame.code.into());
                    let is_final = matches!(code, 1009 | 3500..4000 | 4500..5000);
                    return Err(self.close_error(format!("close {code}"), is_final));
                }
                other => return Err(self.close_error(format!("unexpected {other:?}"), true)),
            };
            for line in text.lines() {
                let reply = serde_json::from_str(line)
                    .map_err(|_| self.close_error(format!("unexpected {line}"), true))?;
                match reply {
                    Reply { id: FIRST_IDLE_ID.., error: Some(Code { code, .. }), .. } => {
                        return Err(
                            self.close_error(format!("error {code} for an idle channel"), true)
                        );
                    }
                    Reply { id: FIRST_IDLE_ID.., .. } => {
                        let done = {
                            let record = &mut self.stats.lock().records[self.index];
                            record.idle_subscriptions += 1;
                            record.idle_subscriptions
                        };
                        if done.is_multiple_of(IDLE_BATCH) {
                            self.subscribe_to_idle(&mut socket, done).await?;
                        }
                    }
                    Reply { push: Some(push), .. } if push.channel.starts_with(IDLE_PREFIX) => {
                        if let Some(Code { code, .. }) = push.unsubscribe {
                            let cause = format!("unsubscribe {code} from an idle channel");
                            return Err(self.close_error(cause, true));
                        }
                        self.stats.lock().records[self.index].idle_deliveries += 1;
                    }
                    Reply {
                        push: Some(Push { unsubscribe: Some(Code { code, .. }), .. }), ..
                    } => {
                        if code < 2500 {
                            return Err(self.close_error(format!("unsubscribe {code}"), true));
                        }
                        is_subscribed = false;
                        self.stats.lock().records[self.index].is_subscribed = false;
                        socket.send(Message::text(self.subscribe(state).to_string())).await?;
                    }
                    Reply { push: Some(push), .. } => self.pushed(push, state),
                    Reply { subscribe: Some(result), .. } => {
                        (is_subscribed, refusals) = (true, 0);
                        self.subscribed(result, state);
                    }
                    Reply { id, error: Some(Code { code, temporary }), .. } => {
                        if id == 1 || !temporary {
                            return Err(self.close_error(format!("error {code}"), !temporary));
                        }
                        sleep(backoff(refusals, fastrand::f64())).await;
                        refusals += 1;
                        socket.send(Message::text(self.subscribe(state).to_string())).await?;
                    }
                    Reply { id: 0, .. } => socket.send(Message::text("{}")).await?,
                    Reply { id: 1, .. } => {
                        state.failures = 0;
                        self.subscribe_to_idle(&mut socket, 0).await?;
                    }
                    Reply { .. } => bail!("unexpected {line}"),
                }
            }
        }
    }

    fn subscribe(&self, state: &ResumeState) -> Value {
        json!({ "id": 2, "subscribe": {
            "channel": self.channel,
            "join_leave": self.wants_join_leave,
            "recover": state.epoch.is_some(),
            "epoch": state.epoch.as_deref().unwrap_or_default(),
            "offset": state.offset,
        }})
    }

    /// Subscribes to the next batch of idle channels, after the first `done`.
    async fn subscribe_to_idle(&self, socket: &mut Socket, done: usize) -> Result<()> {
        let batch = self.idle_channels.iter().zip(FIRST_IDLE_ID..).skip(done).take(IDLE_BATCH);
        let commands: Vec<_> = batch
            .map(|(name, id)| json!({ "id": id, "subscribe": { "channel": **name } }).to_string())
            .collect();
        if !commands.is_empty() {
            socket.send(Message::text(commands.join("\n"))).await?;
        }
        Ok(())
    }

    fn close_error(&self, cause: String, is_final: bool) -> anyhow::Error {
        self.stats.lock().records[self.index].has_given_up = is_final;
        anyhow!(cause)
    }

    fn subscribed(&self, result: Subscribed, state: &mut ResumeState) {
        let mut stats = self.stats.lock();
        if state.epoch.is_some() && !result.recovered {
            let position = Position { epoch: result.epoch.clone(), offset: result.offset };
            stats.records[self.index].reset_to(position);
        }
        (state.epoch, state.offset) = (Some(result.epoch), result.offset);
        stats.records[self.index].subscribed(result.recovered);
        for Publication { data, offset } in result.publications {
            state.offset = offset;
            stats.records[self.index].received(data.number);
            stats.recovered_latency += data.age(self.origin);
        }
    }

    fn pushed(&self, push: Push, state: &mut ResumeState) {
        let mut stats = self.stats.lock();
        stats.joins += u64::from(push.join.is_some_and(|join| join.info.user != self.user));
        stats.leaves += u64::from(push.leave.is_some());
        if let Some(Publication { data, offset }) = push.r#pub {
            state.offset = offset;
            stats.records[self.index].received(data.number);
            let age = data.age(self.origin);
            stats.live_latency += age;
            stats.slowest = stats.slowest.max(age);
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Reply {
    id: u32,
    error: Option<Code>,
    push: Option<Push>,
    subscribe: Option<Subscribed>,
}

#[derive(Deserialize)]
struct Code {
    code: u32,
    #[serde(default)]
    temporary: bool,
}

#[derive(Deserialize)]
struct Push {
    #[serde(default)]
    channel: String,
    r#pub: Option<Publication>,
    join: Option<Join>,
    leave: Option<IgnoredAny>,
    unsubscribe: Option<Code>,
}

#[derive(Deserialize)]
struct Join {
    info: Member,
}

#[derive(Deserialize)]
struct Member {
    user: String,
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_backoff_spreads_wider_with_each_failure_up_to_its_limit() {
        let millis = |failures, chance| backoff(failures, chance).as_millis();
        assert_eq!([millis(0, 0.0), millis(0, 1.0), millis(3, 1.0)], [500, 1000, 4500]);
        assert_eq!([millis(99, 0.0), millis(99, 0.5), millis(99, 1.0)], [500, 10_500, 20_000]);
    }
}
