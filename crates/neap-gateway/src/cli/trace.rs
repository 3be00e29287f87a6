//! `neap-gateway trace`.

use std::io::{self, ErrorKind, Write};
use std::thread;
use std::time::{Duration, UNIX_EPOCH};

use anyhow::Context;
use clap::ArgGroup;

use super::remote;
use crate::api::{Line, TraceAnswer, TraceRequest};
use crate::settings::Settings;

const INTERVAL: Duration = Duration::from_millis(200);

#[derive(Debug, clap::Args)]
#[command(group = ArgGroup::new("subject").required(true))]
pub(super) struct Request {
    /// The user's id
    #[arg(long, value_name = "ID", group = "subject")]
    user: Option<String>,
    /// The channel's name
    #[arg(long, value_name = "NAME", group = "subject")]
    channel: Option<String>,
    /// Also show the first kilobyte of each publication
    #[arg(long)]
    payloads: bool,
    /// Print each line as JSON
    #[arg(long)]
    json: bool,
}

/// Once the trace has begun, it outlasts a node's restart. It ends when nothing reads its output.
pub(super) fn trace(
    settings: &Settings,
    Request { user, channel, payloads, json }: Request,
) -> anyhow::Result<()> {
    let mut request = TraceRequest { user, channel, payloads, id: None };
    let mut answer = fetch(settings, &request);
    let mut last_problem = None;
    loop {
        let problem = match answer {
            Err(error) if request.id.is_none() => return Err(error),
            Err(error) => Some(format!("{error:#}")),
            Ok(TraceAnswer { id, lines, dropped, interrupted, missing_nodes }) => {
                if request.id.replace(id).is_none() {
                    note("tracing; Ctrl-C ends it");
                }
                match lines.iter().try_for_each(|line| print(line, json)) {
                    Err(error) if error.kind() == ErrorKind::BrokenPipe => return Ok(()),
                    printed => printed?,
                }
                if dropped > 0 {
                    note(&format!(
                        "warning: {dropped} lines were lost, because they came too fast"
                    ));
                }
                if interrupted {
                    note(
                        "warning: lines may be missing, because the trace paused or a node has started",
                    );
                }
                (!missing_nodes.is_empty())
                    .then(|| format!("the nodes {missing_nodes:?} do not answer"))
            }
        };
        match &problem {
            _ if problem == last_problem => {}
            Some(problem) => note(&format!("warning: lines may be missing: {problem}")),
            None => note("every node answers again"),
        }
        last_problem = problem;
        thread::sleep(INTERVAL);
        answer = fetch(settings, &request);
    }
}

fn fetch(settings: &Settings, request: &TraceRequest) -> anyhow::Result<TraceAnswer> {
    remote::post(settings, "/admin/trace", request)?
        .json()
        .context("the API's answer is not a trace")
}

fn note(text: &str) {
    _ = writeln!(io::stderr(), "{text}");
}

fn print(line: &Line, as_json: bool) -> io::Result<()> {
    let text = if as_json { serde_json::to_string(line)? } else { describe(line) };
    // Clients choose some of the texts, and JSON allows control characters that a terminal obeys.
    let escape = |it: char| match it.is_control() {
        true => format!("\\u{:04x}", u32::from(it)),
        false => it.into(),
    };
    writeln!(io::stdout(), "{}", text.chars().map(escape).collect::<String>())
}

/// The names that clients choose are quoted, so that none can pass for another field.
fn describe(line: &Line) -> String {
    let Line { time, node, kind, user, client, channel, address, detail, payload } = line;
    let time = humantime::format_rfc3339_millis(UNIX_EPOCH + Duration::from_millis(*time));
    let mut text = format!("{time} {kind:<8} {detail} |");
    for (name, value) in [("user", user), ("channel", channel)] {
        text.extend((!value.is_empty()).then(|| format!(" {name}={value:?}")));
    }
    let payload = payload.as_deref().unwrap_or_default();
    for (name, value) in
        [("client", &**client), ("address", address), ("node", node), ("payload", payload)]
    {
        text.extend((!value.is_empty()).then(|| format!(" {name}={value}")));
    }
    text
}
