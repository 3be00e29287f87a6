//! Makes the gateway grow on purpose, so that the soak can be seen to notice.

use std::net::TcpStream;

use anyhow::Result;

use super::target::{Target, dial};
use super::{Args, Fault};

const PUBLICATION_BYTES: u64 = 10_000;
/// So many steps add `--max-growth`. The samples that are compared lie three times as far apart.
const STEPS_TO_LIMIT: u64 = 20;

#[derive(Default)]
pub(super) struct Leak {
    pub(super) connections: Vec<TcpStream>,
}

impl Leak {
    /// Leaks by the step and not by the clock, so that a busy machine leaks no less.
    pub(super) fn step(&mut self, args: &Args, target: &Target) -> Result<()> {
        if args.faults.contains(&Fault::Memory) {
            let copies = (args.max_growth * 1000 / STEPS_TO_LIMIT).div_ceil(PUBLICATION_BYTES);
            let channels: Vec<_> = (0..copies).map(|copy| format!("leak:{copy}")).collect();
            target.api.broadcast(&channels, &"x".repeat(PUBLICATION_BYTES as usize))?;
        }
        if args.faults.contains(&Fault::Descriptors) {
            self.connections.push(dial(target.api.address)?);
        }
        Ok(())
    }
}
