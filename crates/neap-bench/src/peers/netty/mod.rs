//! Runs `Peer.java` on the build of Netty that `xtask/maven/netty.xml` names.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};

/// What the peer prints before it exits, if the kernel or a sandbox refuses io_uring.
pub(crate) const NO_IO_URING: &str = "no io_uring";

/// Netty's checks for leaks and bounds are off, as in its own benchmarks.
const OPTIONS: [&str; 6] = [
    "-XX:+UseParallelGC",
    "-Xms1g",
    "-Xmx1g",
    "-Dio.netty.leakDetection.level=disabled",
    "-Dio.netty.buffer.checkAccessible=false",
    "-Dio.netty.buffer.checkBounds=false",
];

pub(super) fn command(home: &Path) -> Result<Command> {
    let source = home.join("Peer.java");
    std::fs::write(&source, include_str!("Peer.java"))?;
    let class_path = std::env::var("NETTY_CLASS_PATH")
        .context("NETTY_CLASS_PATH is not set; use `cargo xtask bench`")?;
    let mut command = Command::new("java");
    command.args(OPTIONS).args(["-cp", &class_path]).arg(source);
    Ok(command)
}
