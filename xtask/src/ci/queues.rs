//! Tests against real servers of RocketMQ, Kafka, PostgreSQL and Redis.

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::build::EVERYTHING;

pub(super) fn test(sh: &Shell) -> Result<()> {
    crate::queues::install(sh)?;
    let targets = ["--test", "servers", "--test", "gateway"];
    Ok(cmd!(sh, "cargo test {EVERYTHING...} {targets...} --no-fail-fast -- real_queues::").run()?)
}
