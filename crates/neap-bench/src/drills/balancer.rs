//! HAProxy in front of the nodes, checking their readiness.

use std::fmt::Write as _;
use std::io::{self, Write};
use std::net::SocketAddr;
use std::os::unix::net::UnixStream;
use std::process::Command;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use tempfile::TempDir;

use super::node::Node;
use crate::port::Port;
use crate::process::{Process, WAIT_LIMIT};
use crate::sys;

/// For connections that HAProxy has yet to see closed.
const SPARE_CONNECTIONS: usize = 200;

pub(super) struct Balancer {
    process: Process,
    port: Port,
    home: TempDir,
}

/// A node as HAProxy sees it.
pub(super) struct Backend {
    pub(super) is_up: bool,
    pub(super) connections: u32,
}

impl Balancer {
    pub(super) fn start(nodes: &[Node], clients: usize) -> Result<Self> {
        Self::start_with(nodes, clients, "leastconn")
    }

    pub(super) fn start_with(nodes: &[Node], clients: usize, algorithm: &str) -> Result<Self> {
        let readiness = nodes[0].readiness_path();
        let max_connections = clients + SPARE_CONNECTIONS;
        sys::allow_connections(2 * max_connections).context("HAProxy holds two for each client")?;
        let (port, home) = (Port::reserve()?, TempDir::new()?);
        let mut config = format!(
            "global
                maxconn {max_connections}
                nbthread 1
                # The default of 4 in a turn starves arrivals once HAProxy is busy.
                tune.maxaccept -1
                stats socket unix@stats.sock
            listen gateway
                bind {}
                mode tcp
                balance {algorithm}
                option httpchk GET {readiness}
                option redispatch 1
                timeout connect 5s
                timeout check 5s
                timeout client 1m
                timeout server 1m
                # `inter` is also the time that a check has to connect.
                default-server check inter 2s fastinter 250ms downinter 250ms fall 2 rise 2\n",
            port.address
        );
        for (number, node) in (1..).zip(nodes) {
            writeln!(config, "server node{number} {}", node.listener())?;
        }
        std::fs::write(home.path().join("haproxy.cfg"), config)?;

        let mut command = Command::new("haproxy");
        command.args(["-db", "-f", "haproxy.cfg"]).current_dir(&home);
        let mut balancer = Self { process: Process::spawn(command)?, port, home };
        let deadline = Instant::now() + WAIT_LIMIT;
        while balancer.backends().is_err() {
            let has_exited = balancer.process.wait_until(Instant::now())?.is_some();
            if has_exited || Instant::now() > deadline {
                bail!("HAProxy did not start; it printed:\n{}", balancer.process.into_log());
            }
            thread::sleep(Duration::from_millis(20));
        }
        Ok(balancer)
    }

    pub(super) fn address(&self) -> SocketAddr {
        self.port.address
    }

    /// In the order of the nodes.
    pub(super) fn backends(&self) -> Result<Vec<Backend>> {
        // Columns of HAProxy's statistics, whose places are fixed.
        const CURRENT_SESSIONS: usize = 4;
        const STATUS: usize = 17;

        let mut socket = UnixStream::connect(self.home.path().join("stats.sock"))?;
        socket.set_read_timeout(Some(WAIT_LIMIT))?;
        socket.write_all(b"show stat\n")?;
        let table = io::read_to_string(socket)?;
        let backend = |line: &str| {
            let cells: Vec<_> = line.split(',').collect();
            let connections = cells.get(CURRENT_SESSIONS)?.parse().ok()?;
            Some(Backend { is_up: *cells.get(STATUS)? == "UP", connections })
        };
        let lines = table.lines().filter(|line| line.starts_with("gateway,node"));
        lines
            .map(|line| backend(line).with_context(|| format!("HAProxy reported {line}")))
            .collect()
    }
}
