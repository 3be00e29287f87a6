//! The servers that are compared. Each serves on one thread, with `TCP_NODELAY`.

pub(crate) mod centrifugo;
mod features;
mod floor;
mod http;
mod neap;
mod netty;
mod publisher;
mod push_server;
mod tasks;
mod tokio;
mod transport;

use std::fmt;
use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4};
use std::process::Command;

use anyhow::{Result, bail};
use clap::ValueEnum;
use tempfile::TempDir;

pub(crate) use self::features::Features;
pub(crate) use self::http::HELLO;
pub(crate) use self::netty::NO_IO_URING;
pub(crate) use self::publisher::Publisher;
pub(crate) use self::push_server::{PushServer, PushServerKind, SHARED, SUBSCRIBED, login};
pub(crate) use self::transport::Transport;
use crate::process::Process;

const ANY_PORT: SocketAddr = SocketAddr::V4(SocketAddrV4::new(Ipv4Addr::LOCALHOST, 0));
const MAX_BODY: usize = 128 * 1024;

#[derive(clap::Args)]
pub(crate) struct Args {
    peer: Peer,
    #[arg(default_value = "echo")]
    work: Work,
    /// How many worker loops neap has
    #[arg(long, default_value_t = 1)]
    loops: usize,
    /// How many timers neap keeps pending, each of which fires every 25 s
    #[arg(long, default_value_t = 0)]
    timers: u32,
    /// Where axum on tokio listens
    #[arg(long, default_value_t = ANY_PORT)]
    address: SocketAddr,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(crate) enum Peer {
    Neap,
    /// The system calls and nothing else
    Floor,
    Tokio,
    NettyEpoll,
    NettyIoUring,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(crate) enum Work {
    /// Echo frames that have a 4-byte length
    Echo,
    /// Echo WebSocket messages
    Websocket,
    /// Hand as many tasks to a loop as a client asks for
    Tasks,
    /// Write frames to WebSocket subscribers
    FanOut,
    /// Open WebSockets, and answer one message on each
    Logins,
    /// Answer HTTP requests with axum
    Axum,
    /// Answer HTTP requests without a framework: with neap's stage, or with hyper
    Http,
}

/// A server in a process of its own.
pub(crate) struct Running {
    pub(crate) process: Process,
    pub(crate) address: SocketAddr,
    _home: TempDir,
}

impl Peer {
    pub(crate) fn is_netty(self) -> bool {
        matches!(self, Self::NettyEpoll | Self::NettyIoUring)
    }

    pub(crate) fn start(self, work: Work, options: &[String]) -> Result<Running> {
        let home = TempDir::new()?;
        let mut command = if self.is_netty() {
            netty::command(home.path())?
        } else {
            let mut command = Command::new(std::env::current_exe()?);
            command.arg("serve");
            command
        };
        command.args([word(self), word(work)]).args(options);
        let mut process = Process::spawn(command)?;
        Ok(Running { address: process.logged_address(&["listening"])?, process, _home: home })
    }
}

/// Serves in this process until it is ended.
pub(crate) fn serve(args: &Args) -> Result<()> {
    match (args.peer, args.work) {
        (Peer::Floor, Work::Echo) => floor::echo_server(),
        (Peer::Floor, Work::FanOut) => floor::fan_out_server(),
        (Peer::Floor, Work::Logins) => floor::login_server(),
        (Peer::Tokio, Work::Echo) => tokio::serve(tokio::echo),
        (Peer::Tokio, Work::Websocket) => tokio::serve(tokio::echo_websocket),
        (Peer::Tokio, Work::Tasks) => tasks::serve_tokio(),
        (Peer::Neap, Work::Echo) => neap::serve(args, neap::echo),
        (Peer::Neap, Work::Websocket) => neap::serve(args, neap::echo_websocket),
        (Peer::Neap, Work::Tasks) => tasks::serve_neap(),
        (Peer::Neap, Work::Axum) => http::axum_on_neap(args),
        (Peer::Neap, Work::Http) => neap::serve(args, http::stage),
        (Peer::Tokio, Work::Axum) => http::axum_on_tokio(args.address),
        (Peer::Tokio, Work::Http) => tokio::serve(http::hyper),
        (peer, work) => bail!("this program has no {} server for {peer}", word(work)),
    }
}

impl fmt::Display for Peer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NettyEpoll => f.pad("Netty, epoll"),
            Self::NettyIoUring => f.pad("Netty, io_uring"),
            _ => f.pad(&word(*self)),
        }
    }
}

fn word(value: impl ValueEnum) -> String {
    value.to_possible_value().expect("no value is hidden").get_name().into()
}

fn announce(address: SocketAddr) {
    println!("listening on {address}");
}
