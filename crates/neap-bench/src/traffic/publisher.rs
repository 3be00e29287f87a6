//! A backend that publishes numbered messages, and retries each until a node acknowledges it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures::future::try_join_all;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::task::JoinHandle;
use tokio::time::{MissedTickBehavior, interval, interval_at, sleep};
use tokio_util::sync::CancellationToken;

use super::{Channels, MixedFeed, TaskThread};
use crate::process::WAIT_LIMIT;

const RETRY_PAUSE: Duration = Duration::from_millis(20);
const CALL_TIMEOUT: Duration = Duration::from_secs(5);

/// What to publish, where, and how often.
pub(crate) struct Schedule {
    /// The origins of the nodes' APIs, which take turns.
    pub(crate) apis: Vec<String>,
    pub(crate) api_key: String,
    pub(crate) channels: Channels,
    /// Publications a second, to all channels together.
    pub(crate) per_second: u32,
    /// One more channel, which `per_second` does not count.
    pub(crate) mixed: Option<MixedFeed>,
    /// A number that is left out of every channel.
    pub(crate) skipped: Option<usize>,
    /// The time stamps in payloads are counted from this moment.
    pub(crate) origin: Instant,
}

impl Schedule {
    fn feeds(&self) -> u32 {
        self.channels.count + u32::from(self.mixed.is_some())
    }

    fn mixed_feed(&self, channel: usize) -> Option<MixedFeed> {
        self.mixed.filter(|_| channel == self.channels.count as usize)
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Payload {
    /// The publication's number within its channel, from 1.
    pub(crate) number: usize,
    /// Microseconds from the origin to when it was due, so that a stall counts against every
    /// message that it held up.
    due: u64,
}

impl Payload {
    pub(crate) fn new(number: usize, due: Duration) -> Self {
        Self { number, due: due.as_micros() as u64 }
    }

    /// Microseconds since the publication was due.
    pub(crate) fn age(&self, origin: Instant) -> u64 {
        (origin.elapsed().as_micros() as u64).saturating_sub(self.due)
    }
}

/// A place in a channel's history.
#[derive(Clone, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default)]
pub(crate) struct Position {
    pub(crate) epoch: String,
    pub(crate) offset: u64,
}

/// For each channel, the position at which each number was acknowledged.
pub(crate) type Acks = Vec<BTreeMap<usize, Position>>;

pub(crate) struct Published {
    /// Each channel's last number. All up to it were acknowledged.
    pub(crate) last: Vec<usize>,
    pub(crate) retries: u64,
    pub(crate) duration: Duration,
}

/// Publishes on a thread of its own, so that busy clients do not delay it. Dropping it stops it.
pub(crate) struct Publisher {
    task: JoinHandle<Result<Published>>,
    stop: CancellationToken,
    _thread: TaskThread,
}

impl Publisher {
    pub(crate) fn start(schedule: Schedule) -> Result<Self> {
        Self::start_with(schedule, None)
    }

    /// Also returns a record of the acknowledgements, which grows while the publisher runs.
    pub(crate) fn start_recording(schedule: Schedule) -> Result<(Self, Arc<Mutex<Acks>>)> {
        let acks = Arc::new(Mutex::new(vec![BTreeMap::new(); schedule.feeds() as usize]));
        Ok((Self::start_with(schedule, Some(Arc::clone(&acks)))?, acks))
    }

    fn start_with(schedule: Schedule, acks: Option<Arc<Mutex<Acks>>>) -> Result<Self> {
        let stop = CancellationToken::new();
        let job = Job {
            http: reqwest::Client::builder().no_proxy().timeout(CALL_TIMEOUT).build()?,
            schedule,
            acks,
            stop: stop.clone(),
        };
        let thread = TaskThread::start()?;
        Ok(Self { task: thread.spawn(async move { job.run().await }), stop, _thread: thread })
    }

    pub(crate) fn finish(self) -> Result<Published> {
        self.stop.cancel();
        futures::executor::block_on(self.task)?
    }
}

struct Job {
    http: reqwest::Client,
    schedule: Schedule,
    acks: Option<Arc<Mutex<Acks>>>,
    stop: CancellationToken,
}

impl Job {
    async fn run(&self) -> Result<Published> {
        let start = Instant::now();
        let feeds = (0..self.schedule.feeds()).map(|channel| self.feed(channel, start));
        let (last, retries): (_, Vec<_>) = try_join_all(feeds).await?.into_iter().unzip();
        Ok(Published { last, retries: retries.iter().sum(), duration: start.elapsed() })
    }

    /// Publishes to one channel, one message at a time so that their order is defined. Returns the
    /// last number, and how many calls were retried.
    async fn feed(&self, channel: u32, start: Instant) -> Result<(usize, u64)> {
        let spacing = Duration::from_secs(1) / self.schedule.per_second;
        let first = start + spacing * channel;
        let mut ticks = interval_at(first.into(), spacing * self.schedule.channels.count);
        if self.schedule.mixed_feed(channel as usize).is_some() {
            ticks = interval(Duration::from_secs(1) / MixedFeed::PER_SECOND);
            // One caller cannot keep this rate on a busy machine, and its lag would count as latency.
            ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        }
        let (mut number, mut retries) = (0, 0);
        loop {
            let Some(tick) = self.stop.run_until_cancelled(ticks.tick()).await else {
                return Ok((number, retries));
            };
            let due = tick.into_std() - self.schedule.origin;
            number += 1;
            if self.schedule.skipped != Some(number) {
                retries += self.publish(channel as usize, number, due).await?;
            }
        }
    }

    async fn publish(&self, channel: usize, number: usize, due: Duration) -> Result<u64> {
        let Schedule { apis, channels, .. } = &self.schedule;
        let due = due.as_micros() as u64;
        let mut request = json!({
            "channel": channels.name(channel),
            "data": Payload { number, due },
            "idempotency_key": number.to_string(),
        });
        if let Some(feed) = self.schedule.mixed_feed(channel) {
            (request["data"], request["tags"]) = feed.publication(number, due);
        }
        let (deadline, mut retries) = (Instant::now() + WAIT_LIMIT, 0);
        loop {
            let api = &apis[(channel + number + retries) % apis.len()];
            match self.call(api, &request).await {
                Ok(position) => {
                    if let Some(acks) = &self.acks {
                        acks.lock()[channel].insert(number, position);
                    }
                    return Ok(retries as u64);
                }
                Err(error) if Instant::now() > deadline => {
                    return Err(error.context("no node takes publications"));
                }
                Err(_) => sleep(RETRY_PAUSE).await,
            }
            retries += 1;
        }
    }

    async fn call(&self, api: &str, request: &Value) -> Result<Position> {
        let call = self.http.post(format!("{api}/api/publish"));
        let call = call.header("X-API-Key", &self.schedule.api_key);
        let reply: Value = call.json(request).send().await?.error_for_status()?.json().await?;
        ensure!(reply.get("result").is_some(), "the API answered {reply}");
        Ok(Position::deserialize(&reply["result"])?)
    }
}
