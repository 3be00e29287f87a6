//! CPU time per echoed message.

use std::time::{Duration, Instant};

use anyhow::Result;

use super::compare::{Bench, Column};
use crate::echo::EchoLoad;
use crate::peers::Peer;
use crate::sys;

const CONNECTIONS: usize = 256;
const COLUMNS: [Column; 3] = [
    Column { title: "Server CPU, µs", decimals: 2 },
    Column { title: "Load CPU, µs", decimals: 2 },
    Column { title: "Thousands a second", decimals: 0 },
];

pub(super) fn run(bench: &Bench) -> Result<()> {
    let duration = Duration::from_millis(if bench.is_quick { 100 } else { 800 });
    for in_flight in [1, 16] {
        let title =
            format!("Framed echo, per message: {CONNECTIONS} connections, {in_flight} in flight");
        bench.compare(
            &title,
            &[Peer::Floor, Peer::Tokio, Peer::Neap],
            COLUMNS,
            |server, address| {
                let mut load = EchoLoad::new(address, in_flight)?;
                load.connect(CONNECTIONS)?;
                load.run(duration / 4)?;

                let server_before = sys::cpu_time(server.id())?;
                let load_before = sys::cpu_time(std::process::id())?;
                let start = Instant::now();
                let messages = load.run(duration)? as f64;
                let micros_each = |time: Duration| time.as_secs_f64() * 1e6 / messages;
                Ok([
                    micros_each(sys::cpu_time(server.id())? - server_before),
                    micros_each(sys::cpu_time(std::process::id())? - load_before),
                    messages / start.elapsed().as_secs_f64() / 1e3,
                ])
            },
        )?;
    }
    Ok(())
}
