//! Resident memory per idle connection.

use anyhow::{Result, ensure};

use super::CONNECTIONS;
use super::compare::{Bench, cpu_each};
use super::report::Column;
use crate::gateway::Binary;
use crate::generators::{EchoLoad, Receiver, Shape};
use crate::peers::{Features, Peer, PushServer, PushServerKind, Work};
use crate::process::Process;
use crate::sys;

pub(super) const BYTES: Column = Column { title: "Resident bytes", decimals: 0 };
pub(super) const LOGIN_COLUMNS: [Column; 3] = [
    BYTES,
    Column { title: "CPU per login, µs", decimals: 0 },
    Column { title: "Logins per CPU second", decimals: 0 },
];

pub(super) fn tcp(bench: &Bench) -> Result<()> {
    let (peers, count) = ([Peer::Neap, Peer::Floor, Peer::Tokio], bench.size(CONNECTIONS));
    let samples = bench.interleave(
        &peers,
        |peer| peer.start(Work::Echo, &[]),
        |_, server| {
            // The first connection pays for what a server has once: threads, code and buffers.
            let mut load = EchoLoad::new(server.address, Shape::SMALL)?;
            load.connect(1)?;
            Ok([growth(&server.process, || load.connect(count))? / count as f64])
        },
    )?;
    bench.print("Idle TCP connection", &peers, [BYTES], &samples);
    Ok(())
}

pub(super) fn gateways(bench: &Bench, binary: &Binary) -> Result<()> {
    let kinds = [
        PushServerKind::Neap,
        PushServerKind::Centrifugo,
        PushServerKind::Nats,
        PushServerKind::Nchan,
    ];
    let features = Features { pings: true, ..Features::default() };
    let samples = bench.interleave(
        &kinds,
        |kind| kind.start(binary, features),
        |_, server| Ok([bytes_after_ping(&server, bench.size(CONNECTIONS))?]),
    )?;
    bench.print("Idle gateway connection", &kinds, [BYTES], &samples);
    Ok(())
}

/// nats-server and nchan send no ping in this time.
fn bytes_after_ping(server: &PushServer, count: usize) -> Result<f64> {
    let open = |index| server.subscribe(index, &server.kind.personal(index));
    let mut clients = vec![open(0)?];
    let bytes = growth(&server.process, || {
        (1..count).try_for_each(|index| open(index).map(|client| clients.push(client)))?;
        for client in clients.iter_mut().filter(|_| server.kind.is_gateway()) {
            client.expect("{}")?;
            client.send("{}".into())?;
        }
        // This login is answered after the pongs have been read.
        open(count).map(|client| clients.push(client))
    })?;
    ensure!(sys::descriptors(server.process.id())? > count, "a pong came too late");
    Ok(bytes / count as f64)
}

pub(super) fn log_in<T>(
    server: &PushServer,
    count: usize,
    open: impl Fn(usize) -> Result<T>,
) -> Result<[f64; 3]> {
    let (mut clients, mut cpu) = (vec![open(0)?], 0.0);
    let bytes = growth(&server.process, || {
        cpu = cpu_each(&server.process, || {
            (1..=count).try_for_each(|index| open(index).map(|client| clients.push(client)))?;
            Ok(count as u64)
        })?;
        Ok(())
    })?;
    Ok([bytes / count as f64, cpu, 1e6 / cpu])
}

pub(super) fn growth(server: &Process, work: impl FnOnce() -> Result<()>) -> Result<f64> {
    let before = sys::resident_bytes(server.id())? as f64;
    work()?;
    Ok(sys::resident_bytes(server.id())? as f64 - before)
}
