//! `neap-gateway status`.

use std::io::{self, Write};
use std::time::Duration;

use anyhow::Context;
use humantime::format_duration;

use super::remote;
use crate::api::{DrainStatus, NodeState, QueueStatus, ShedState, Status};
use crate::methods::{BusiestChannels, Rate};
use crate::settings::{EngineKind, Settings};

pub(super) fn fetch(settings: &Settings) -> anyhow::Result<Status> {
    let answer = remote::get(settings, "/admin/status")?;
    answer.json().context("the API's answer is not a gateway's status")
}

pub(super) fn status(settings: &Settings) -> anyhow::Result<()> {
    let status = fetch(settings)?;
    let state = match status.state {
        NodeState::Starting => "starting",
        NodeState::Serving => "serving",
        NodeState::Draining => "draining",
        NodeState::Stopping => "stopping",
    };
    let engine = match (status.engine.kind, status.engine.reachable) {
        (EngineKind::Memory, _) => "memory",
        (EngineKind::Redis, Some(true)) => "redis, reachable",
        (EngineKind::Redis, _) => "redis, unreachable",
    };
    let mut rows = vec![
        ("node", status.node),
        ("version", status.version),
        ("uptime", format_duration(Duration::from_secs(status.uptime)).to_string()),
        ("state", state.into()),
        ("connections", status.connections.to_string()),
        ("engine", engine.into()),
    ];
    for QueueStatus { topic, group, fault, lag } in status.queues {
        let state = fault.map_or("up".into(), |fault| format!("down: {}", fault.escape_debug()));
        let lag = lag.map(|count| format!("{count} waiting, ")).unwrap_or_default();
        rows.push((
            if group.is_some() { "consumer" } else { "producer" },
            format!("{topic}, {lag}{state}"),
        ));
    }
    let BusiestChannels { publications, deliveries, bytes } = status.busiest.unwrap_or_default();
    for (name, rates) in [("published", publications), ("delivered", deliveries), ("bytes", bytes)]
    {
        let describe = |Rate { channel, per_second }: &Rate| {
            format!("{} {per_second}/s", channel.escape_debug())
        };
        if !rates.is_empty() {
            rows.push((name, rates.iter().map(describe).collect::<Vec<_>>().join(", ")));
        }
    }
    if let Some(shed) = status.shed.filter(|it| it.state == ShedState::Running) {
        rows.push(("shedding", format!("from {} to {}", shed.from, shed.to)));
    }
    if let Some(drain) = status.drain {
        rows.push(("phase", format!("{}, {}", drain.phase, clock(&drain))));
        if drain.connections > 0 {
            rows.push(("progress", counts(&drain)));
            rows.push(("rate", pace(&drain)));
        }
    }
    for (name, value) in rows {
        writeln!(io::stdout(), "{name:<12} {value}")?;
    }
    Ok(())
}

pub(super) fn span(seconds: f64) -> String {
    format_duration(Duration::from_millis((seconds * 1000.0).round() as u64)).to_string()
}

/// The time that has passed, and the deadline.
pub(super) fn clock(drain: &DrainStatus) -> String {
    format!("{} of {}", span(drain.elapsed.floor()), span(drain.deadline))
}

pub(super) fn counts(drain: &DrainStatus) -> String {
    let DrainStatus { connections, notified, left, forced, .. } = drain;
    format!("{notified} of {connections} notified, {left} left, {forced} forced")
}

pub(super) fn pace(drain: &DrainStatus) -> String {
    drain.planned_rate.map_or("unpaced".into(), |rate| format!("{rate}/s"))
}
