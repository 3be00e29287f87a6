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

/// The process prints how many have joined after each so many, and after the last.
const STEP: usize = 500;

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

/// Starts a process whose `users` join through `gateway`.
pub(super) fn start(gateway: &Gateway, users: Range<usize>) -> Result<Process> {
    let mut command = Command::new(std::env::current_exe()?);
    let numbers = [gateway.listener.port().into(), users.start, users.len()];
    command.arg("members").args(numbers.map(|it| it.to_string()));
    Process::spawn(command)
}

/// Waits until `count` have joined, for as long as the process makes progress.
pub(super) fn wait(process: &mut Process, count: usize) -> Result<()> {
    (STEP..count).step_by(STEP).chain([count]).try_for_each(|joined| {
        let has_joined = process.logged(|line| (line.parse() == Ok(joined)).then_some(()));
        has_joined.with_context(|| format!("{joined} of {count} members did not join"))
    })
}

pub(crate) fn run(&Args { port, first, count }: &Args) -> Result<()> {
    sys::allow_connections(count)?;
    let listener = SocketAddr::from((Ipv4Addr::LOCALHOST, port));
    let join = |user| {
        let mut client = log_in(listener, user, &json!({ "sub": user_id(user) }))?;
        client.call("subscribe", json!({ "channel": ROOM }))?;
        let joined = user + 1 - first;
        if joined.is_multiple_of(STEP) || joined == count {
            println!("{joined}");
        }
        Ok(client.into_socket())
    };
    let mut members = (first..).take(count).map(join).collect::<Result<Vec<_>>>()?;

    // Nothing is sent to a member, so the read ends when the gateway does.
    let member = members.first_mut().context("there is no member")?;
    member.get_ref().set_read_timeout(Some(LIFETIME))?;
    _ = member.read();
    Ok(())
}
