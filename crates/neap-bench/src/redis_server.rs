//! A Redis server that keeps nothing on disk.

use std::net::SocketAddr;
use std::process::Command;

use anyhow::{Context, Result};
use redis::Connection;
use tempfile::TempDir;

use crate::port::Port;
use crate::process::{Process, WAIT_LIMIT};

/// A master that is silent for 2 s is replaced, even by a replica that is behind. A new replica
/// gets its copy at once, and leaves no file of it for a restart to load.
const CLUSTER_OPTIONS: &str = "--cluster-enabled yes --cluster-node-timeout 2000 \
    --cluster-replica-validity-factor 0 --cluster-allow-replica-migration no \
    --repl-diskless-sync-delay 0 --repl-diskless-load swapdb";

/// What the gateway may do in Redis.
#[derive(clap::Args)]
pub(crate) struct Access {
    /// An ACL SETUSER line with a password, which makes the only user of Redis
    #[arg(long, value_name = "LINE")]
    redis_acl: Option<String>,
}

pub(crate) struct RedisServer {
    process: Process,
    port: Port,
    /// The port on which the servers of a Redis Cluster talk to each other.
    bus: Option<Port>,
    /// `USER:PASSWORD@`, or nothing.
    credentials: String,
    home: TempDir,
}

impl RedisServer {
    pub(crate) fn start() -> Result<Self> {
        Self::start_with_bus(None)
    }

    /// Starts a server that can join a Redis Cluster.
    pub(crate) fn start_for_cluster() -> Result<Self> {
        Self::start_with_bus(Some(Port::reserve()?))
    }

    fn start_with_bus(bus: Option<Port>) -> Result<Self> {
        let (port, home) = (Port::reserve()?, TempDir::new()?);
        let process = spawn(&port, bus.as_ref(), &home)?;
        Ok(Self { process, port, bus, credentials: String::new(), home })
    }

    pub(crate) fn start_with(access: &Access) -> Result<Self> {
        let mut server = Self::start()?;
        let Some(line) = &access.redis_acl else { return Ok(server) };
        let rules =
            line.strip_prefix("ACL SETUSER ").context("--redis-acl is no ACL SETUSER line")?;
        let rules: Vec<_> = rules.split_whitespace().collect();
        let password = rules.iter().find_map(|rule| rule.strip_prefix('>'));
        let password = password.context("--redis-acl sets no password")?;

        let mut admin = server.connect()?;
        for rules in [&["default", "off"][..], &rules] {
            redis::cmd("ACL").arg("SETUSER").arg(rules).exec(&mut admin)?;
        }
        server.credentials = format!("{}:{password}@", rules[0]);
        Ok(server)
    }

    pub(crate) fn address(&self) -> SocketAddr {
        self.port.address
    }

    pub(crate) fn bus_port(&self) -> Option<u16> {
        self.bus.as_ref().map(|bus| bus.address.port())
    }

    pub(crate) fn process(&self) -> &Process {
        &self.process
    }

    /// Sends SIGKILL.
    pub(crate) fn kill(&mut self) {
        self.process.kill();
    }

    /// Starts a killed server again, with the same ports and directory.
    pub(crate) fn restart(&mut self) -> Result<()> {
        self.process = spawn(&self.port, self.bus.as_ref(), &self.home)?;
        Ok(())
    }

    pub(crate) fn connect(&self) -> Result<Connection> {
        let connection = redis::Client::open(self.url())?.get_connection()?;
        connection.set_read_timeout(Some(WAIT_LIMIT))?;
        Ok(connection)
    }

    pub(crate) fn url(&self) -> String {
        format!("redis://{}{}", self.credentials, self.address())
    }

    /// The gateway's `[engine]` table for this server.
    pub(crate) fn engine_settings(&self) -> String {
        format!("[engine]\nkind = 'redis'\nurl = '{}'", self.url())
    }
}

fn spawn(port: &Port, bus: Option<&Port>, home: &TempDir) -> Result<Process> {
    let mut command = Command::new("redis-server");
    command.args(["--bind", "127.0.0.1", "--port", &port.address.port().to_string()]);
    command.args(["--save", ""]).current_dir(home);
    if let Some(bus) = bus {
        command.args(["--cluster-port", &bus.address.port().to_string()]);
        command.args(CLUSTER_OPTIONS.split(' '));
    }
    let mut process = Process::spawn(command)?;
    process.logged(|line| line.contains("Ready to accept connections").then_some(()))?;
    Ok(process)
}
