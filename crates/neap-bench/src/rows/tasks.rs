//! The time per task that one thread hands to a loop on another.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Instant;

use anyhow::{Result, ensure};

use super::compare::{Bench, Named};
use super::report::Column;
use crate::peers::{Peer, Work};
use crate::process::WAIT_LIMIT;
use crate::sys;

const COLUMNS: [Column; 2] = [
    Column { title: "Time per task, ns", decimals: 1 },
    Column { title: "Millions a second", decimals: 1 },
];

pub(super) fn run(bench: &Bench) -> Result<()> {
    let count = bench.size(1_000_000) as u64;
    let mut subjects = Vec::new();
    for peer in [Peer::Neap, Peer::Tokio, Peer::NettyEpoll] {
        let server = bench.launch_on_both_cores(|| peer.start(Work::Tasks, &[]))?;
        let mut stream = sys::connect(server.address, 0, WAIT_LIMIT)?;
        let warm = Instant::now() + bench.millis(if peer.is_netty() { 20_000 } else { 200 });
        while Instant::now() < warm {
            ask(&mut stream, count)?;
        }
        subjects.push(Named(peer.to_string(), (stream, server)));
    }
    let samples = bench.alternate(&mut subjects, 4, |it| ask(&mut it.1.0, count))?;
    bench.print("Tasks from another thread", &subjects, COLUMNS, &samples);
    Ok(())
}

fn ask(stream: &mut TcpStream, count: u64) -> Result<[f64; 2]> {
    let (start, mut sum) = (Instant::now(), [0; 8]);
    stream.write_all(&count.to_be_bytes())?;
    stream.read_exact(&mut sum)?;
    let nanos = start.elapsed().as_secs_f64() * 1e9 / count as f64;
    // Task `n` adds the four numbers from `n` on.
    ensure!(u64::from_be_bytes(sum) == 2 * count * (count + 2), "not every task ran once");
    Ok([nanos, 1e3 / nanos])
}
