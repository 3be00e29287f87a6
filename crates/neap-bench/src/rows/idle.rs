//! Resident memory per idle TCP connection.

use anyhow::Result;

use super::compare::{Bench, Column};
use crate::echo::EchoLoad;
use crate::peers::Peer;
use crate::sys;

const COLUMNS: [Column; 1] = [Column { title: "Resident bytes", decimals: 0 }];

pub(super) fn run(bench: &Bench) -> Result<()> {
    let connections = if bench.is_quick { 500 } else { 15_000 };
    sys::allow_connections(connections)?;
    let title = format!("Idle TCP, per connection: {connections} connections, one message each");
    bench.compare(&title, &[Peer::Floor, Peer::Tokio, Peer::Neap], COLUMNS, |server, address| {
        // The first connection pays for what a server has once: threads, code and shared buffers.
        let mut load = EchoLoad::new(address, 1)?;
        load.connect(1)?;

        let before = sys::resident_bytes(server.id())? as f64;
        load.connect(connections)?;
        let after = sys::resident_bytes(server.id())? as f64;
        Ok([(after - before) / connections as f64])
    })
}
