//! Drills run the real gateway under load, and fail if it breaks a promise.

mod drain;

use anyhow::Result;

#[derive(clap::Subcommand)]
pub(crate) enum Drill {
    /// Drain many connections under a steady broadcast; then again, with clients that never read
    Drain(drain::Args),
}

impl Drill {
    pub(crate) fn run(&self) -> Result<()> {
        match self {
            Self::Drain(args) => drain::run(args),
        }
    }
}
