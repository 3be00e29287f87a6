//! A client with one kept-alive connection. Like a connection pool, it connects again when it finds
//! that connection closed, and never repeats a request that it has sent.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use http_body_util::{BodyExt, Full};
use hyper::body::{Bytes, Incoming};
use hyper::client::conn::{http1, http2};
use hyper::{Request, Response};
use hyper_util::rt::{TokioExecutor, TokioIo};
use parking_lot::Mutex;
use tokio::net::TcpSocket;
use tokio::time::{MissedTickBehavior, interval, sleep, timeout};

use crate::process::WAIT_LIMIT;
use crate::sys;

pub(super) const INTERVAL: Duration = Duration::from_secs(1);

/// gRPC's frames for an empty `HealthCheckRequest`, and for the answer `SERVING`.
const CHECK: &[u8] = &[0, 0, 0, 0, 0];
const SERVING: &[u8] = &[0, 0, 0, 0, 2, 8, 1];

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Protocol {
    Http1,
    Grpc,
}

#[derive(Default)]
pub(super) struct Tally {
    pub(super) answered: usize,
    /// How many requests failed, for each cause.
    pub(super) failures: BTreeMap<String, usize>,
    pub(super) reconnects: Vec<Instant>,
}

enum Sender {
    Http1(http1::SendRequest<Full<Bytes>>),
    Grpc(http2::SendRequest<Full<Bytes>>),
}

struct Client {
    protocol: Protocol,
    address: SocketAddr,
    index: usize,
    sender: Option<Sender>,
    tally: Arc<Mutex<Tally>>,
}

pub(super) async fn run(
    protocol: Protocol,
    address: SocketAddr,
    index: usize,
    tally: Arc<Mutex<Tally>>,
) {
    let mut client = Client { protocol, address, index, sender: None, tally: tally.clone() };
    // The order of the connections, which is the drain's, must say nothing about when they send.
    let mut rng = fastrand::Rng::with_seed(index as u64);
    sleep(INTERVAL.mul_f64(rng.f64())).await;
    let mut outcome = client.call().await;
    sleep(INTERVAL.mul_f64(rng.f64())).await;
    let mut ticks = interval(INTERVAL);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
    loop {
        match outcome {
            Ok(()) => tally.lock().answered += 1,
            Err(error) => *tally.lock().failures.entry(format!("{error:#}")).or_default() += 1,
        }
        ticks.tick().await;
        outcome = timeout(WAIT_LIMIT, client.call()).await.context("no answer").flatten();
    }
}

impl Client {
    async fn call(&mut self) -> Result<()> {
        let response = match self.send().await? {
            Some(response) => response,
            None => {
                self.connect().await?;
                self.send().await?.context("a new connection was closed at once")?
            }
        };
        ensure!(response.status() == 200, "the status is {}", response.status());
        let body = response.into_body().collect().await?;
        let is_ok =
            body.trailers().is_some_and(|it| it.get("grpc-status").is_some_and(|it| it == "0"));
        let is_right = match self.protocol {
            Protocol::Http1 => body.to_bytes() == "done\n",
            Protocol::Grpc => is_ok && body.to_bytes() == SERVING,
        };
        ensure!(is_right, "the answer is not the one expected");
        Ok(())
    }

    /// `None` if the connection was closed before any of the request was sent.
    async fn send(&mut self) -> Result<Option<Response<Incoming>>> {
        let sent = match &mut self.sender {
            None => return Ok(None),
            Some(Sender::Http1(sender)) => {
                let request = Request::get("/work").header("host", "localhost");
                if sender.ready().await.is_err() {
                    return Ok(None);
                }
                sender.try_send_request(request.body(Full::default())?).await
            }
            Some(Sender::Grpc(sender)) => {
                let request = Request::post("http://localhost/grpc.health.v1.Health/Check");
                let request = request.header("content-type", "application/grpc");
                sender.try_send_request(request.body(CHECK.into())?).await
            }
        };
        match sent {
            Ok(response) => Ok(Some(response)),
            Err(error) if error.message().is_some() => Ok(None),
            Err(error) => Err(error.into_error().into()),
        }
    }

    async fn connect(&mut self) -> Result<()> {
        let socket = sys::load_socket(self.address, self.index)?;
        socket.set_nonblocking(true)?;
        let io =
            TokioIo::new(TcpSocket::from_std_stream(socket.into()).connect(self.address).await?);
        let sender = if self.protocol == Protocol::Http1 {
            let (sender, connection) = http1::handshake(io).await?;
            tokio::spawn(connection);
            Sender::Http1(sender)
        } else {
            let (sender, connection) = http2::handshake(TokioExecutor::new(), io).await?;
            tokio::spawn(connection);
            Sender::Grpc(sender)
        };
        if self.sender.replace(sender).is_some() {
            self.tally.lock().reconnects.push(Instant::now());
        }
        Ok(())
    }
}
