//! CPU time per HTTP request on connections that are kept alive.

use anyhow::{Result, ensure};

use super::compare::{Bench, Named, cpu_each};
use super::echo::CONNECTIONS;
use super::report::SERVER_CPU;
use crate::generators::HttpCaller;
use crate::peers::{HELLO, Peer, Running, Work};

/// How many requests each connection sends in a turn, one at a time.
const ROUNDS: usize = 20;
const TURNS: usize = 16;

pub(super) fn run(bench: &Bench) -> Result<()> {
    compare(bench, "Hello from axum (goal: at most 1.05)", Work::Axum, "tokio")?;
    compare(bench, "Hello from the HTTP stage (goal: at most 0.8)", Work::Http, "hyper")
}

fn compare(bench: &Bench, title: &str, work: Work, other: &str) -> Result<()> {
    let mut subjects = Vec::new();
    for (peer, name) in [(Peer::Neap, "neap"), (Peer::Tokio, other)] {
        let server = bench.launch(|| peer.start(work, &[]))?;
        let callers = (0..bench.size(CONNECTIONS)).map(|_| HttpCaller::open(server.address));
        let mut callers = callers.collect::<Result<Vec<_>>>()?;
        turn(&server, &mut callers)?;
        subjects.push(Named(name.into(), (server, callers)));
    }
    let samples = bench.alternate(&mut subjects, TURNS, |Named(_, it)| turn(&it.0, &mut it.1))?;
    bench.print(title, &subjects, [SERVER_CPU], &samples);
    Ok(())
}

fn turn(server: &Running, callers: &mut [HttpCaller]) -> Result<[f64; 1]> {
    let cpu = cpu_each(&server.process, || {
        callers.iter_mut().try_for_each(HttpCaller::get)?;
        for round in 1..=ROUNDS {
            for caller in &mut *callers {
                ensure!(caller.body()? == HELLO, "the answer is not the one expected");
                if round < ROUNDS {
                    caller.get()?;
                }
            }
        }
        Ok((ROUNDS * callers.len()) as u64)
    })?;
    Ok([cpu])
}
