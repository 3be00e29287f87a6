//! Checks of the Netty server that the benchmarks run, and of the gateway against the Java SDK.

use anyhow::{Result, ensure};
use xshell::{Shell, cmd};

use crate::build::{self, Profile, target_dir};
use crate::tools;

const SOURCE: &str = "crates/neap-bench/src/peers/netty/Peer.java";

pub(super) const TLS_RELAY: &str = "xtask/java/TlsRelay.java";

pub(super) fn check(sh: &Shell) -> Result<()> {
    let classes = target_dir(sh).join("java");
    let jars = tools::class_path(sh, "netty")?;
    cmd!(sh, "javac -Xlint:all -Werror -cp {jars} -d {classes} {SOURCE} {TLS_RELAY}").run()?;

    // These rules report warnings, which do not change the exit code.
    let report = cmd!(sh, "checkstyle -c /google_checks.xml {SOURCE} {TLS_RELAY} xtask/java/tests")
        .read()?;
    ensure!(!report.contains("[WARN]"), "{report}");
    Ok(())
}

/// Compiles the SDK's tests with every lint of `javac`, and runs them against the real binary.
pub(super) fn clients(sh: &Shell) -> Result<()> {
    let gateway = build::binaries(sh, Profile::Debug)?.join("neap-gateway");
    let output = target_dir(sh).join("java-clients");
    // Maven would still run the class of a test whose source has gone.
    sh.remove_path(&output)?;
    let flags = ["--batch-mode", "--no-transfer-progress", "--strict-checksums"];
    let tests = cmd!(sh, "mvn {flags...} --file xtask/java/pom.xml -Doutput={output} test");
    Ok(tests.env("GATEWAY_BINARY", gateway).run()?)
}
