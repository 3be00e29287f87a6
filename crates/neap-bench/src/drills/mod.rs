//! Drills run the real gateway under load, and fail if it breaks a promise.

mod check;
mod drain;
mod slow_reader;

use anyhow::Result;

#[derive(clap::Subcommand)]
pub(crate) enum Drill {
    /// Drain many connections under a steady broadcast; then again, with clients that never read
    Drain(drain::Args),
    /// Publish 100 MB to a channel in which one subscriber has stopped reading
    SlowReader(slow_reader::Args),
}

impl Drill {
    pub(crate) fn run(&self) -> Result<()> {
        match self {
            Self::Drain(args) => drain::run(args),
            Self::SlowReader(args) => slow_reader::run(args),
        }
    }
}
