//! Today's gateway beside the released one.

use anyhow::Result;

use super::broadcast::Deployment;
use super::compare::{Bench, Named};
use super::idle::{LOGIN_COLUMNS, log_in};
use super::report::Column;
use super::{CONNECTIONS, push};
use crate::gateway::Binary;
use crate::peers::{Features, PushServerKind};
use crate::redis_server::RedisServer;

const REDIS_COLUMNS: [Column; 3] = [
    Column { title: "Thousands a second", decimals: 1 },
    Column { title: "Redis's CPU, µs", decimals: 2 },
    Column { title: "The gateway's CPU, µs", decimals: 2 },
];

pub(super) fn run(bench: &Bench, today: &Binary, released: &Binary) -> Result<()> {
    let gateways = [("today", today), ("released", released)];
    publish_through_redis(bench, &gateways)?;
    let servers = gateways.map(|(name, binary)| Named(name.into(), (PushServerKind::Neap, binary)));
    push::compare_fan_out(bench, &servers)?;
    let samples = bench.interleave(
        &servers,
        |Named(_, (kind, binary))| kind.start(binary, Features::default()),
        |_, server| log_in(&server, bench.size(CONNECTIONS), |index| server.subscribe(index, "")),
    )?;
    bench.print("Idle gateway connection", &servers, LOGIN_COLUMNS, &samples);
    Ok(())
}

fn publish_through_redis(bench: &Bench, gateways: &[(&str, &Binary)]) -> Result<()> {
    let mut subjects = Vec::new();
    for &(name, binary) in gateways {
        let redis = bench.launch(RedisServer::start)?;
        subjects.push(Named(name.into(), Deployment::start(bench, binary, vec![redis])?));
    }
    let samples = bench.alternate(&mut subjects, 3, |Named(_, deployment)| {
        let cost = deployment.measure(bench.size(10))?;
        Ok([cost.thousands_per_second, cost.busiest_master_cpu, cost.gateway_cpu])
    })?;
    bench.print("Publishing through a lone Redis", &subjects, REDIS_COLUMNS, &samples);
    subjects.into_iter().try_for_each(|Named(_, deployment)| deployment.check_offsets())
}
