//! Small runs of `neap-bench`, with debug binaries.

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::build::{self, Profile};

pub(super) fn drills(sh: &Shell) -> Result<()> {
    let bench = build::binaries(sh, Profile::Debug)?.join("neap-bench");
    cmd!(sh, "{bench} drill drain --connections 400 --rate 100").run()?;
    Ok(cmd!(sh, "{bench} drill slow-reader --readers 2").run()?)
}

/// Shows that every row still runs and that every byte comes back. It judges no figure.
pub(super) fn bench(sh: &Shell) -> Result<()> {
    let bench = build::binaries(sh, Profile::Debug)?.join("neap-bench");
    Ok(cmd!(sh, "{bench} bench --quick").run()?)
}
