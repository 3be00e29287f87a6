//! CPU time per login with a JWT, from the accept to the close. A turn misses up to 50 of its
//! 1,000 closes, which the server handles after the turn's end.

use std::net::SocketAddr;

use anyhow::Result;

use super::compare::{Bench, Named, cpu_each};
use super::report::{Column, SERVER_CPU};
use crate::gateway::Binary;
use crate::generators::log_in_together;
use crate::peers::{Features, Peer, PushServerKind, SUBSCRIBED, Work, login};
use crate::process::Process;

const COLUMNS: [Column; 2] = [SERVER_CPU, Column { title: "Logins per CPU second", decimals: 0 }];

/// How many clients log in at the same time.
const TOGETHER: usize = 50;
const LOGINS_PER_TURN: usize = 1_000;
const USERS: usize = 10_000;

pub(super) fn run(bench: &Bench, binary: &Binary) -> Result<()> {
    let start = |kind: PushServerKind| bench.launch(|| kind.start(binary, Features::default()));
    let (neap, centrifugo) = (start(PushServerKind::Neap)?, start(PushServerKind::Centrifugo)?);
    let floor = bench.launch(|| Peer::Floor.start(Work::Logins, &[]))?;

    let logins = (0..bench.size(USERS)).map(login).collect::<Result<Vec<_>>>()?;
    let turns = logins.chunks(bench.size(LOGINS_PER_TURN)).cycle();
    let mut subjects = [
        (neap.kind.to_string(), &neap.process, neap.listener),
        (Peer::Floor.to_string(), &floor.process, floor.address),
        (centrifugo.kind.to_string(), &centrifugo.process, centrifugo.listener),
    ]
    .map(|(name, process, address)| Named(name, (process, address, turns.clone())));
    let samples = bench.alternate(&mut subjects, 10, |Named(_, (process, address, turns))| {
        measure(process, *address, turns.next().expect("the turns repeat"))
    })?;
    bench.print("A login with a JWT and two channels", &subjects, COLUMNS, &samples);
    Ok(())
}

fn measure(server: &Process, address: SocketAddr, logins: &[String]) -> Result<[f64; 2]> {
    let cpu = cpu_each(server, || {
        logins.chunks(TOGETHER).try_for_each(|it| log_in_together(address, it, SUBSCRIBED))?;
        Ok(logins.len() as u64)
    })?;
    Ok([cpu, 1e6 / cpu])
}
