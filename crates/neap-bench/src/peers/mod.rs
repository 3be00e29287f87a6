//! The echo servers that are compared. Each serves on one thread, with `TCP_NODELAY`.

mod floor;
mod neap;
mod tokio;

use std::fmt;
use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4};
use std::process::Command;

use anyhow::Result;
use clap::ValueEnum;

use crate::process::Process;

const ANY_PORT: SocketAddr = SocketAddr::V4(SocketAddrV4::new(Ipv4Addr::LOCALHOST, 0));
const MAX_BODY: usize = 128 * 1024;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(crate) enum Peer {
    /// A bare mio loop that makes the system calls and nothing else
    Floor,
    /// tokio's current-thread runtime with `Framed`
    Tokio,
    /// neap with one worker loop
    Neap,
}

impl Peer {
    /// Starts the server in a process of its own.
    pub(crate) fn start(self) -> Result<(Process, SocketAddr)> {
        let mut command = Command::new(std::env::current_exe()?);
        command.arg("serve").arg(self.to_string());
        let mut process = Process::spawn(command)?;
        let address = process.logged_address(&["listening"])?;
        Ok((process, address))
    }

    /// Serves in this process until it is ended.
    pub(crate) fn serve(self) -> Result<()> {
        match self {
            Self::Floor => floor::serve(),
            Self::Tokio => tokio::serve(),
            Self::Neap => neap::serve(),
        }
    }
}

impl fmt::Display for Peer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.to_possible_value().ok_or(fmt::Error)?.get_name())
    }
}

fn announce(address: SocketAddr) {
    println!("listening on {address}");
}
