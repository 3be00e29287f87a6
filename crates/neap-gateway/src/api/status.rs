//! A node's state, as the API gives it and the command line reads it.

use std::time::Duration;

use neap::{Phase, Progress};
use serde::{Deserialize, Serialize};

use super::context::{Api, FailedUpgrade, QueueStatus, ShedStatus};
use super::outcome::instance;
use crate::methods::BusiestChannels;
use crate::settings::EngineKind;

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Status {
    pub(crate) node: String,
    pub(crate) version: String,
    /// In seconds.
    pub(crate) uptime: u64,
    pub(crate) state: NodeState,
    /// Open sockets, whether they have logged in or not.
    pub(crate) connections: usize,
    pub(crate) engine: EngineStatus,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) queues: Vec<QueueStatus>,
    pub(crate) drain: Option<DrainStatus>,
    /// The latest request to shed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) shed: Option<ShedStatus>,
    /// It differs from process to process.
    #[serde(default)]
    pub(crate) instance: u32,
    /// How many connections this process has given to its successor.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) handed_over: Option<usize>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) failed_upgrade: Option<FailedUpgrade>,
    /// It is costly to find, so a status that is repeated leaves it out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) busiest: Option<BusiestChannels>,
}

/// How many channels each list of `busiest` has.
const BUSIEST: usize = 3;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum NodeState {
    Starting,
    Serving,
    Draining,
    /// No client is left.
    Stopping,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct EngineStatus {
    pub(crate) kind: EngineKind,
    /// Only an engine that lies outside the process has it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) reachable: Option<bool>,
}

/// The fields of [`Progress`], with times in seconds.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct DrainStatus {
    pub(crate) phase: String,
    pub(crate) elapsed: f64,
    pub(crate) deadline: f64,
    pub(crate) connections: usize,
    pub(crate) planned_rate: Option<u32>,
    pub(crate) notified: usize,
    pub(crate) left: usize,
    pub(crate) forced: usize,
    pub(crate) unsent_bytes: usize,
}

impl Status {
    pub(super) fn of(api: &Api) -> Self {
        let progress = api.server.progress();
        Self {
            node: api.settings.node.clone(),
            version: env!("CARGO_PKG_VERSION").into(),
            uptime: api.started.elapsed().as_secs(),
            state: match progress.phase {
                Phase::Starting => NodeState::Starting,
                Phase::Serving => NodeState::Serving,
                phase if phase < Phase::StopLoops => NodeState::Draining,
                _ => NodeState::Stopping,
            },
            connections: progress.open,
            engine: EngineStatus {
                kind: api.settings.engine.kind,
                reachable: (api.settings.engine.kind == EngineKind::Redis)
                    .then(|| api.methods.engine.is_reachable()),
            },
            queues: api.node().map(|node| node.queues()).unwrap_or_default(),
            drain: (progress.phase >= Phase::Announce).then(|| progress.into()),
            shed: *api.latest_shed.lock(),
            instance: instance(),
            handed_over: progress.handed_over,
            failed_upgrade: api.failed_upgrade.lock().clone(),
            busiest: None,
        }
    }

    pub(super) fn with_busiest(api: &Api) -> Self {
        let busiest = api.methods.engine.traffic().busiest(BUSIEST);
        Self { busiest: Some(busiest.into()), ..Self::of(api) }
    }
}

impl From<Progress> for DrainStatus {
    fn from(progress: Progress) -> Self {
        let seconds = |time: Duration| time.as_millis() as f64 / 1000.0;
        Self {
            phase: progress.phase.to_string(),
            elapsed: seconds(progress.elapsed),
            deadline: seconds(progress.deadline),
            connections: progress.connections,
            planned_rate: progress.planned_rate,
            notified: progress.notified,
            left: progress.left,
            forced: progress.forced,
            unsent_bytes: progress.unsent_bytes,
        }
    }
}
