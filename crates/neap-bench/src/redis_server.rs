//! A Redis server that keeps nothing on disk.

use std::net::SocketAddr;
use std::process::Command;

use anyhow::Result;
use tempfile::TempDir;

use crate::port::Port;
use crate::process::Process;

pub(crate) struct RedisServer {
    _process: Process,
    port: Port,
    _home: TempDir,
}

impl RedisServer {
    pub(crate) fn start() -> Result<Self> {
        let (port, home) = (Port::reserve()?, TempDir::new()?);
        let mut command = Command::new("redis-server");
        command.args(["--bind", "127.0.0.1", "--port", &port.address.port().to_string()]);
        command.args(["--save", ""]).current_dir(&home);
        let mut process = Process::spawn(command)?;
        process.logged(|line| line.contains("Ready to accept connections").then_some(()))?;
        Ok(Self { _process: process, port, _home: home })
    }

    pub(crate) fn address(&self) -> SocketAddr {
        self.port.address
    }

    pub(crate) fn url(&self) -> String {
        format!("redis://{}", self.address())
    }

    /// The gateway's `[engine]` table for this server.
    pub(crate) fn engine_settings(&self) -> String {
        format!("[engine]\nkind = 'redis'\nurl = '{}'", self.url())
    }
}
