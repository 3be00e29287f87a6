//! `neap-gateway shed`.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, bail};

use super::drain::say;
use super::{remote, status};
use crate::api::{ShedRequest, ShedState, ShedStatus, Status};
use crate::settings::Settings;

const POLL_INTERVAL: Duration = Duration::from_millis(100);
const LINE_PERIOD: Duration = Duration::from_secs(5);

#[derive(Debug, clap::Args)]
pub(super) struct Request {
    /// How many connections to keep [default: the mean of the cluster's nodes]
    #[arg(long, value_name = "N")]
    to: Option<usize>,
}

/// Returns when the node has stopped shedding. It is an error if it has not reached the target.
pub(super) fn shed(settings: &Settings, Request { to }: Request) -> anyhow::Result<()> {
    let answer = remote::post(settings, "/admin/shed", &ShedRequest { to })?;
    let ShedStatus { number, from, to, .. } =
        answer.json().context("the API's answer is not a shed's status")?;
    if from <= to {
        say(format_args!("nothing to shed: {from} connections, and the target is {to}"));
        return Ok(());
    }
    say(format_args!("shedding from {from} connections to {to}"));
    let mut last_line = Instant::now();
    loop {
        let Status { node, connections, shed, .. } = status::fetch(settings)?;
        match shed.filter(|it| it.number == number).map(|it| (it.state, it.moved.unwrap_or(0))) {
            Some((ShedState::Running, _)) if last_line.elapsed() < LINE_PERIOD => {
                thread::sleep(POLL_INTERVAL)
            }
            Some((ShedState::Running, _)) => {
                say(format_args!("{connections} connections"));
                last_line = Instant::now();
            }
            Some((ShedState::Reached, moved)) => {
                say(format_args!(
                    "{node} has sent {moved} away, and has {connections} connections"
                ));
                return Ok(());
            }
            Some((ShedState::Exhausted, moved)) => bail!(
                "{node} has sent all {moved} away, but has {connections} again; the load balancer may be sending them back"
            ),
            Some((ShedState::Interrupted, _)) | None => bail!(
                "a drain, an upgrade or another request to shed came first; {node} has {connections} connections"
            ),
        }
    }
}
