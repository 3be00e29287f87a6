//! Checks of the Netty server that the benchmarks run.

use anyhow::{Result, ensure};
use xshell::{Shell, cmd};

use crate::build::target_dir;

const SOURCE: &str = "crates/neap-bench/src/peers/netty/Peer.java";

pub(super) fn check(sh: &Shell) -> Result<()> {
    let classes = target_dir(sh).join("java");
    let jars = ["buffer", "codec", "common", "resolver", "transport"];
    let jars = jars.map(|name| format!("/usr/share/java/netty-{name}.jar")).join(":");
    // The jars' own manifests name files that Debian does not ship.
    cmd!(sh, "javac -Xlint:all,-path -Werror -cp {jars} -d {classes} {SOURCE}").run()?;

    // These rules report warnings, which do not change the exit code.
    let report = cmd!(sh, "checkstyle -c /google_checks.xml {SOURCE}").read()?;
    ensure!(!report.contains("[WARN]"), "{report}");
    Ok(())
}
