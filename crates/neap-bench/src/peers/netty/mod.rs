//! Runs `Peer.java` on Debian's build of Netty.

use std::path::Path;
use std::process::Command;

use anyhow::Result;

const JARS: [&str; 7] = [
    "netty-buffer",
    "netty-codec",
    "netty-common",
    "netty-resolver",
    "netty-transport",
    "netty-handler",
    "jctools-core",
];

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
    let class_path = JARS.map(|name| format!("/usr/share/java/{name}.jar")).join(":");
    let mut command = Command::new("java");
    command.args(OPTIONS).args(["-cp", &class_path]).arg(source);
    Ok(command)
}
