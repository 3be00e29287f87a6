//! A Redis server that keeps nothing on disk.

use std::net::SocketAddr;
use std::process::Command;

use anyhow::{Context, Result};
use tempfile::TempDir;

use crate::port::Port;
use crate::process::Process;

/// What the gateway may do in Redis.
#[derive(clap::Args)]
pub(crate) struct Access {
    /// An ACL SETUSER line with a password, which makes the only user of Redis
    #[arg(long, value_name = "LINE")]
    redis_acl: Option<String>,
}

pub(crate) struct RedisServer {
    _process: Process,
    port: Port,
    /// `USER:PASSWORD@`, or nothing.
    credentials: String,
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
        Ok(Self { _process: process, port, credentials: String::new(), _home: home })
    }

    pub(crate) fn start_with(access: &Access) -> Result<Self> {
        let mut server = Self::start()?;
        let Some(line) = &access.redis_acl else { return Ok(server) };
        let rules =
            line.strip_prefix("ACL SETUSER ").context("--redis-acl is no ACL SETUSER line")?;
        let rules: Vec<_> = rules.split_whitespace().collect();
        let password = rules.iter().find_map(|rule| rule.strip_prefix('>'));
        let password = password.context("--redis-acl sets no password")?;

        let mut admin = redis::Client::open(server.url())?.get_connection()?;
        for rules in [&["default", "off"][..], &rules] {
            redis::cmd("ACL").arg("SETUSER").arg(rules).exec(&mut admin)?;
        }
        server.credentials = format!("{}:{password}@", rules[0]);
        Ok(server)
    }

    pub(crate) fn address(&self) -> SocketAddr {
        self.port.address
    }

    pub(crate) fn url(&self) -> String {
        format!("redis://{}{}", self.credentials, self.address())
    }

    /// The gateway's `[engine]` table for this server.
    pub(crate) fn engine_settings(&self) -> String {
        format!("[engine]\nkind = 'redis'\nurl = '{}'", self.url())
    }
}
