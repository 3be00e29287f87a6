//! A backend that publishes numbered messages, and retries each until a node acknowledges it.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures::future::try_join_all;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::task::JoinHandle;
use tokio::time::{interval_at, sleep};

use super::background::Background;
use super::node::API_KEY;
use super::{Args, Fault};
use crate::process::PATIENCE;

const RETRY_PAUSE: Duration = Duration::from_millis(20);
const CALL_TIMEOUT: Duration = Duration::from_secs(5);

pub(super) fn channel_name(channel: usize) -> String {
    format!("room-{channel}")
}

#[derive(Serialize, Deserialize)]
pub(super) struct Payload {
    /// Each channel counts from 1.
    pub(super) number: usize,
    /// Microseconds from the drill's origin to the first attempt.
    sent: u64,
}

impl Payload {
    /// In microseconds.
    pub(super) fn age(&self, origin: Instant) -> u64 {
        (origin.elapsed().as_micros() as u64).saturating_sub(self.sent)
    }
}

pub(super) struct Published {
    /// Each channel's last number. All up to it were acknowledged.
    pub(super) last: Vec<usize>,
    pub(super) retries: u64,
    pub(super) duration: Duration,
}

/// It has a thread of its own, so that busy clients do not hold it up. Dropping it stops it.
pub(super) struct Publisher {
    task: JoinHandle<Result<Published>>,
    is_stopped: Arc<AtomicBool>,
    _thread: Background,
}

impl Publisher {
    pub(super) fn start(args: &Args, apis: Vec<SocketAddr>, origin: Instant) -> Result<Self> {
        let is_stopped = Arc::<AtomicBool>::default();
        let job = Job {
            http: reqwest::Client::builder().no_proxy().timeout(CALL_TIMEOUT).build()?,
            apis,
            channels: args.channels,
            spacing: Duration::from_secs(1) / args.publications,
            skipped: (args.fault == Some(Fault::Gap)).then_some(2),
            origin,
            is_stopped: Arc::clone(&is_stopped),
        };
        let thread = Background::start()?;
        Ok(Self { task: thread.spawn(async move { job.run().await }), is_stopped, _thread: thread })
    }

    pub(super) fn finish(self) -> Result<Published> {
        self.is_stopped.store(true, Ordering::Relaxed);
        futures::executor::block_on(self.task)?
    }
}

struct Job {
    http: reqwest::Client,
    apis: Vec<SocketAddr>,
    channels: u32,
    /// Between two publications to any channels.
    spacing: Duration,
    skipped: Option<usize>,
    origin: Instant,
    is_stopped: Arc<AtomicBool>,
}

impl Job {
    async fn run(&self) -> Result<Published> {
        let start = Instant::now();
        let feeds = (0..self.channels).map(|channel| self.feed(channel, start));
        let (last, retries): (_, Vec<_>) = try_join_all(feeds).await?.into_iter().unzip();
        Ok(Published { last, retries: retries.iter().sum(), duration: start.elapsed() })
    }

    /// One message at a time, so that their order is defined. Returns the last number, and how
    /// many calls were retried.
    async fn feed(&self, channel: u32, start: Instant) -> Result<(usize, u64)> {
        let first = start + self.spacing * channel;
        let mut ticks = interval_at(first.into(), self.spacing * self.channels);
        let (mut number, mut retries) = (0, 0);
        loop {
            ticks.tick().await;
            if self.is_stopped.load(Ordering::Relaxed) {
                return Ok((number, retries));
            }
            number += 1;
            if self.skipped != Some(number) {
                retries += self.publish(channel as usize, number).await?;
            }
        }
    }

    async fn publish(&self, channel: usize, number: usize) -> Result<u64> {
        let request = json!({
            "channel": channel_name(channel),
            "data": Payload { number, sent: self.origin.elapsed().as_micros() as u64 },
            "idempotency_key": number.to_string(),
        });
        let (deadline, mut retries) = (Instant::now() + PATIENCE, 0);
        loop {
            let api = self.apis[(channel + number + retries) % self.apis.len()];
            match self.call(api, &request).await {
                Ok(()) => return Ok(retries as u64),
                Err(error) if Instant::now() > deadline => {
                    return Err(error.context("no node takes publications"));
                }
                Err(_) => sleep(RETRY_PAUSE).await,
            }
            retries += 1;
        }
    }

    async fn call(&self, api: SocketAddr, request: &Value) -> Result<()> {
        let call = self.http.post(format!("http://{api}/api/publish")).header("X-API-Key", API_KEY);
        let reply: Value = call.json(request).send().await?.error_for_status()?.json().await?;
        ensure!(reply.get("result").is_some(), "the API answered {reply}");
        Ok(())
    }
}
