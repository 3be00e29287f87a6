//! A process that holds some of a room's members, since one process may not have enough descriptors.

use std::net::{Ipv4Addr, SocketAddr};
use std::ops::Range;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::json;

use super::login::{log_in, user_id};
use crate::gateway::Gateway;
use crate::process::Process;
use crate::sys;

pub(super) const ROOM: &str = "all";

const READY: &str = "all have joined";

/// The process ends after this long, even if its gateway has not.
const LIFETIME: Duration = Duration::from_mins(15);

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The gateway's port on 127.0.0.1
    port: u16,
    /// The number of the first user
    first: usize,
    /// How many users join
    count: usize,
}

/// Returns when all the `users` have joined through `gateway`.
pub(super) fn join(gateway: &Gateway, users: Range<usize>) -> Result<Process> {
    let mut command = Command::new(std::env::current_exe()?);
    let numbers = [gateway.listener.port().into(), users.start, users.len()];
    command.arg("members").args(numbers.map(|it| it.to_string()));
    let mut process = Process::spawn(command)?;
    process.logged(|line| (line == READY).then_some(()))?;
    Ok(process)
}

pub(crate) fn run(&Args { port, first, count }: &Args) -> Result<()> {
    sys::allow_connections(count)?;
    let listener = SocketAddr::from((Ipv4Addr::LOCALHOST, port));
    let join = |user| {
        let mut client = log_in(listener, user, &json!({ "sub": user_id(user) }))?;
        client.call("subscribe", json!({ "channel": ROOM }))?;
        Ok(client.into_socket())
    };
    let mut members = (first..).take(count).map(join).collect::<Result<Vec<_>>>()?;
    println!("{READY}");

    // Nothing is sent to a member, so the read ends when the gateway does.
    let member = members.first_mut().context("there is no member")?;
    member.get_ref().set_read_timeout(Some(LIFETIME))?;
    _ = member.read();
    Ok(())
}
