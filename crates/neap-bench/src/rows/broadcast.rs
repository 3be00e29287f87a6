//! The load of the rows that publish into Redis: API broadcasts to many channels with history.

use std::thread;
use std::time::Instant;

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::compare::Bench;
use crate::gateway::{Binary, Gateway};
use crate::redis_server::RedisServer;
use crate::sys;

/// Each caller has channels of its own. Together they keep more than a full batch waiting.
const CALLERS: usize = 12;
const CHANNELS_PER_CALLER: usize = 256;
pub(super) const CHANNELS: usize = CALLERS * CHANNELS_PER_CALLER;
/// The warm-up fills the history, so every measured publication also trims it.
pub(super) const HISTORY: usize = 10;
const PAYLOAD_BYTES: usize = 64;

/// How many publications were sent, and in how many seconds.
pub(super) type Sent = (usize, f64);

pub(super) fn start_gateway(binary: &Binary, redis: &RedisServer) -> Result<Gateway> {
    let engine = redis.engine_settings();
    binary.start(&format!("threads = 1\n[channels.default]\nhistory_size = {HISTORY}\n{engine}"))
}

/// Publishes `rounds` times to each channel.
pub(super) fn broadcast(gateway: &Gateway, rounds: usize) -> Result<Sent> {
    let (api, data, start) = (&gateway.api, "x".repeat(PAYLOAD_BYTES - 2), Instant::now());
    let call = |caller| {
        let channels = channels_of(caller);
        (0..rounds).try_for_each(|_| api.broadcast(&channels, &data))
    };
    thread::scope(|scope| {
        let callers: Vec<_> = (0..CALLERS).map(|it| scope.spawn(move || call(it))).collect();
        callers.into_iter().try_for_each(|it| it.join().expect("a caller does not panic"))
    })?;
    Ok((rounds * CHANNELS, start.elapsed().as_secs_f64()))
}

fn channels_of(caller: usize) -> Vec<String> {
    (0..CHANNELS_PER_CALLER).map(|number| format!("{caller}-{number}")).collect()
}

/// A gateway and its Redis masters, which stay up for many measurements.
pub(super) struct Deployment {
    gateway: Gateway,
    masters: Vec<RedisServer>,
    /// How many publications each channel has had.
    published: usize,
}

/// One measurement. The CPU times are microseconds per publication, whichever master stored it.
pub(super) struct Cost {
    pub(super) thousands_per_second: f64,
    pub(super) busiest_master_cpu: f64,
    pub(super) all_masters_cpu: f64,
    pub(super) gateway_cpu: f64,
}

impl Deployment {
    /// Starts the gateway on this thread's core, and warms it up.
    pub(super) fn start(bench: &Bench, binary: &Binary, masters: Vec<RedisServer>) -> Result<Self> {
        let gateway = start_gateway(binary, &masters[0])?;
        let published = bench.size(HISTORY);
        broadcast(&gateway, published)?;
        Ok(Self { gateway, masters, published })
    }

    pub(super) fn measure(&mut self, rounds: usize) -> Result<Cost> {
        let processes = self.masters.iter().map(RedisServer::process);
        let processes: Vec<_> = processes.chain([&self.gateway.process]).collect();
        let cpu_times =
            || processes.iter().map(|it| sys::cpu_time(it.id())).collect::<Result<Vec<_>>>();

        let before = cpu_times()?;
        let (sent, seconds) = broadcast(&self.gateway, rounds)?;
        let mut cpu: Vec<_> = (cpu_times()?.into_iter().zip(before))
            .map(|(after, before)| (after - before).as_secs_f64() * 1e6 / sent as f64)
            .collect();
        self.published += rounds;
        Ok(Cost {
            thousands_per_second: sent as f64 / seconds / 1e3,
            gateway_cpu: cpu.pop().expect("the gateway is the last process"),
            busiest_master_cpu: cpu.iter().copied().fold(0.0, f64::max),
            all_masters_cpu: cpu.iter().sum(),
        })
    }

    /// Publishes once more, to see from the offsets that every publication was stored once.
    pub(super) fn check_offsets(self) -> Result<()> {
        for caller in 0..CALLERS {
            let request = json!({ "channels": channels_of(caller), "data": 0 });
            let reply: Value = self.gateway.api.call("broadcast", &request)?.json()?;
            for index in 0..CHANNELS_PER_CALLER {
                let response = &reply["result"]["responses"][index];
                ensure!(
                    response["result"]["offset"] == self.published + 1,
                    "after {} publications, a channel answered {response}",
                    self.published
                );
            }
        }
        Ok(())
    }
}
