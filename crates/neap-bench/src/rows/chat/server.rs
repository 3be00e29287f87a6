//! A gateway with either engine, and the CPU time of the two together.

use std::fmt;
use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::Value;

use crate::gateway::{Binary, Gateway};
use crate::redis_server::RedisServer;
use crate::sys;

/// No ping may fall into a measurement.
const SETTINGS: &str = "threads = 1\nclients.ping_interval = '1h'";

pub(super) const ENGINES: [Engine; 2] = [Engine::Memory, Engine::Redis];

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Engine {
    Memory,
    Redis,
}

pub(super) struct Server {
    pub(super) gateway: Gateway,
    pub(super) redis: Option<RedisServer>,
    /// The settings that its nodes share.
    settings: String,
}

impl Server {
    pub(super) fn start(binary: &Binary, engine: Engine, settings: &str) -> Result<Self> {
        let redis = (engine == Engine::Redis).then(RedisServer::start).transpose()?;
        let engine = redis.as_ref().map(RedisServer::engine_settings).unwrap_or_default();
        let settings = format!("{SETTINGS}\n{settings}\n{engine}");
        Ok(Self { gateway: binary.start(&settings)?, redis, settings })
    }

    /// Starts one more gateway on the same Redis.
    pub(super) fn start_node(&self, binary: &Binary, number: usize) -> Result<Gateway> {
        binary.start(&format!("node = 'node{number}'\n{}", self.settings))
    }

    /// The API's whole answer, which must hold no error.
    pub(super) fn call(&self, method: &str, request: &Value) -> Result<String> {
        let answer = self.gateway.api.call(method, request)?.text()?;
        ensure!(!answer.contains("\"error\""), "{method} was answered with {answer:.500}");
        Ok(answer)
    }

    /// The CPU time in microseconds for each of the items that `work` counts.
    pub(super) fn cpu_each(&self, work: impl FnOnce() -> Result<usize>) -> Result<f64> {
        let before = self.cpu_time()?;
        let items = work()?;
        Ok((self.cpu_time()? - before).as_secs_f64() * 1e6 / items as f64)
    }

    fn cpu_time(&self) -> Result<Duration> {
        let redis = self.redis.iter().map(RedisServer::process);
        redis.chain([&self.gateway.process]).map(|it| sys::cpu_time(it.id())).sum()
    }
}

impl fmt::Display for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Memory => "the memory engine",
            Self::Redis => "Redis",
        })
    }
}
