//! `neap-gateway drain`.

use std::io::{self, BufRead, BufReader, Write};
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};

use super::remote;
use super::status::{clock, counts, pace, span};
use crate::api::{DrainAnswer, DrainRequest, DrainStatus, NodeState, Status};
use crate::settings::Settings;

/// Without a terminal, a phase that goes on gets another line after this many seconds.
const LINE_PERIOD: f64 = 5.0;

#[derive(Debug, clap::Args)]
pub(super) struct Request {
    /// The bound on the whole drain, such as 10m, in place of drain.deadline
    #[arg(long, value_name = "TIME", value_parser = parse_deadline)]
    deadline: Option<Duration>,
    /// Clients to move each second, in place of drain.rate; 0 is unpaced
    #[arg(long, value_name = "N")]
    rate: Option<u32>,
}

/// Returns when the node has gone. It is an error if that was before its last client had gone.
pub(super) fn drain(settings: &Settings, request: Request) -> anyhow::Result<()> {
    let Request { deadline, rate } = request;
    let request = DrainRequest { deadline, rate, follow: true };
    let mut lines = BufReader::new(remote::post(settings, "/admin/drain", &request)?).lines();
    let first = lines.next().context("the API's answer is empty")??;
    let (started, mut status, mut drain) = parse(&first)?;
    let (node, limit) = (status.node.clone(), span(drain.deadline));
    if started {
        say(format_args!("draining {node}: {} connections, deadline {limit}", status.connections));
    } else {
        say(format_args!("{node} is already draining, with deadline {limit}; following that"));
        if deadline.is_some() || rate.is_some() {
            let _ = writeln!(io::stderr(), "warning: a running drain keeps its deadline and rate");
        }
    }

    let began = Instant::now();
    let mut display = Display::new();
    display.show(&status, &drain);
    for line in lines {
        match line {
            Ok(line) => (_, status, drain) = parse(&line)?,
            // A node that is stopping writes no more lines. It has until the drain's deadline.
            Err(error)
                if is_timeout(&error)
                    && status.state == NodeState::Stopping
                    && began.elapsed().as_secs_f64() < drain.deadline => {}
            Err(error) if is_timeout(&error) => {
                bail!("{node} has said nothing for {:?}, and may still be running", remote::TIMEOUT)
            }
            Err(_) => break,
        }
        display.show(&status, &drain);
    }
    drop(display);

    let counts = counts(&drain);
    ensure!(
        status.state == NodeState::Stopping,
        "lost {node} before its drain was over, in the phase `{}`: {counts}",
        drain.phase
    );
    say(format_args!("{node} has stopped after {:.1}s: {counts}", drain.elapsed));
    Ok(())
}

fn parse(line: &str) -> anyhow::Result<(bool, Status, DrainStatus)> {
    const NOT_A_STATUS: &str = "the API's answer is not a drain's status";
    let DrainAnswer { started, mut status } = serde_json::from_str(line).context(NOT_A_STATUS)?;
    let drain = status.drain.take().context(NOT_A_STATUS)?;
    Ok((started, status, drain))
}

fn is_timeout(error: &io::Error) -> bool {
    error.get_ref().and_then(|it| it.downcast_ref()).is_some_and(reqwest::Error::is_timeout)
}

/// A script still needs the wait and the exit code when nothing reads the output.
pub(super) fn say(line: std::fmt::Arguments) {
    let _ = writeln!(io::stdout(), "{line}");
}

enum Display {
    Bar(ProgressBar),
    /// The phase and the time of the last line.
    Lines(String, f64),
}

impl Display {
    fn new() -> Self {
        let target = ProgressDrawTarget::stdout();
        if target.is_hidden() {
            return Self::Lines(String::new(), 0.0);
        }
        let style = ProgressStyle::with_template("{prefix:9.bold} {wide_bar:.cyan/dim} {msg}");
        let bar = ProgressBar::with_draw_target(None, target).with_finish(ProgressFinish::Abandon);
        Self::Bar(bar.with_style(style.expect("the template is valid")))
    }

    fn show(&mut self, status: &Status, drain: &DrainStatus) {
        // The drain counts its connections only when the listeners have closed.
        let (gone, total) = match drain.connections {
            0 => (0, status.connections),
            total => (drain.left + drain.forced, total),
        };
        let pace = if drain.connections > 0 { pace(drain) + ", " } else { String::new() };
        let text = format!("{gone}/{total} gone, {pace}{}", clock(drain));
        let phase = if status.state == NodeState::Stopping { "stopping" } else { &drain.phase };
        match self {
            Self::Bar(bar) => {
                bar.update(|state| {
                    state.set_len(total as u64);
                    state.set_pos(gone as u64);
                });
                bar.set_prefix(phase.to_owned());
                bar.set_message(text);
            }
            Self::Lines(last, at) if last != phase || drain.elapsed >= *at + LINE_PERIOD => {
                (*last, *at) = (phase.to_owned(), drain.elapsed);
                say(format_args!("{phase}: {text}"));
            }
            Self::Lines(..) => {}
        }
    }
}

fn parse_deadline(text: &str) -> Result<Duration, &'static str> {
    let deadline = humantime::parse_duration(text).ok().filter(|deadline| !deadline.is_zero());
    deadline.ok_or("expected a duration above zero, with a unit, such as 90s or 10m")
}
