//! `channels`, `connections` and `info`.

use std::collections::BTreeMap;
use std::time::Duration;

use neap_engine::{Gathered, NodeId, SubscriptionPosition};
use neap_protocol::Error;
use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

use super::common::{Context, bad_request};
use crate::json::Id;

#[derive(Debug, Deserialize)]
pub(super) struct ChannelsRequest {
    pattern: Option<String>,
}

#[derive(Debug, Serialize)]
pub(super) struct Channels {
    channels: BTreeMap<String, Subscribers>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    missing_nodes: Vec<MissingNode>,
}

#[derive(Debug, Serialize)]
struct Subscribers {
    num_clients: usize,
}

#[derive(Debug, Deserialize)]
pub(super) struct ConnectionsRequest {
    user: Option<Id>,
    expression: Option<String>,
}

#[derive(Debug, Serialize)]
pub(super) struct Connections {
    connections: BTreeMap<String, Connection>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    missing_nodes: Vec<MissingNode>,
}

#[derive(Debug, Serialize)]
struct Connection {
    user: String,
    device: String,
    node: String,
    transport: String,
    protocol: String,
    connected_at: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    queued_bytes: Option<u64>,
    state: ConnectionState,
}

/// Centrifugo's API clients expect this shape.
#[derive(Debug, Serialize)]
struct ConnectionState {
    channels: BTreeMap<String, Subscription>,
}

/// Both fields are absent if the subscription is not watched for gaps.
#[derive(Debug, Default, Serialize)]
struct Subscription {
    #[serde(skip_serializing_if = "Option::is_none")]
    offset: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    epoch: Option<String>,
}

#[derive(Debug, Serialize)]
pub(super) struct Info {
    nodes: Vec<Description>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    missing_nodes: Vec<MissingNode>,
}

#[derive(Debug, Serialize)]
struct Description {
    uid: String,
    name: String,
    version: String,
    num_clients: usize,
    num_users: usize,
    num_channels: usize,
    num_subs: usize,
    uptime: u64,
    #[serde(skip_serializing_if = "String::is_empty")]
    settings_digest: String,
    /// Known only for the node that answers.
    #[serde(skip_serializing_if = "Option::is_none")]
    process: Option<Process>,
}

/// A node that counts as alive and has not answered, so that the result lacks its part.
#[derive(Debug, Serialize)]
pub(super) struct MissingNode {
    uid: String,
    name: String,
}

#[derive(Debug, Serialize)]
struct Process {
    /// Percent of one core, on average since the start.
    cpu: f64,
    /// In bytes.
    rss: u64,
}

pub(super) async fn channels(
    context: &Context,
    request: ChannelsRequest,
) -> Result<Channels, Error> {
    let pattern = request.pattern.as_deref().filter(|it| !it.is_empty()).unwrap_or("*");
    let Gathered { found, missing } =
        context.engine.call(|it| it.cluster.channels(pattern)).await?;
    let channels = found
        .into_iter()
        .map(|(name, num_clients)| (name.to_string(), Subscribers { num_clients }));
    Ok(Channels { channels: channels.collect(), missing_nodes: missing_nodes(missing) })
}

pub(super) async fn connections(
    context: &Context,
    request: ConnectionsRequest,
) -> Result<Connections, Error> {
    // Skipping a filter would give a wrong answer that looks right.
    if request.expression.is_some_and(|expression| !expression.is_empty()) {
        return Err(bad_request("`expression` is not supported"));
    }
    let user = request.user.ok_or_else(|| bad_request("`user` is missing"))?.into_text();
    let Gathered { found, missing } =
        context.engine.call(|it| it.cluster.connections(&user)).await?;
    let found = found.into_iter().map(|found| {
        let mut channels: BTreeMap<_, _> =
            found.channels.into_iter().map(|name| (name, Subscription::default())).collect();
        for SubscriptionPosition { channel, epoch, offset } in found.positions {
            channels.insert(channel, Subscription { offset: Some(offset), epoch: Some(epoch) });
        }
        let connection = Connection {
            user: user.clone(),
            device: found.device,
            node: found.node,
            transport: found.transport,
            protocol: found.protocol,
            connected_at: found.connected_at,
            queued_bytes: found.queued_bytes,
            state: ConnectionState { channels },
        };
        (found.client, connection)
    });
    Ok(Connections { connections: found.collect(), missing_nodes: missing_nodes(missing) })
}

pub(super) async fn info(context: &Context) -> Result<Info, Error> {
    let Gathered { found, missing } = context.engine.call(|it| it.cluster.nodes()).await?;
    let nodes = found.into_iter().map(|info| Description {
        process: (info.name == context.settings.load().node)
            .then(|| Process::measure(info.uptime))
            .flatten(),
        uid: info.uid.to_string(),
        name: info.name,
        version: info.version,
        num_clients: info.clients,
        num_users: info.users,
        num_channels: info.channels,
        num_subs: info.subscriptions,
        uptime: info.uptime.as_secs(),
        settings_digest: info.settings_digest,
    });
    Ok(Info { nodes: nodes.collect(), missing_nodes: missing_nodes(missing) })
}

pub(super) fn missing_nodes(nodes: Vec<NodeId>) -> Vec<MissingNode> {
    nodes
        .into_iter()
        .map(|NodeId { uid, name }| MissingNode { uid: uid.to_string(), name })
        .collect()
}

impl Process {
    /// `None` where there is no `/proc`.
    fn measure(uptime: Duration) -> Option<Self> {
        let status = std::fs::read_to_string("/proc/self/status").ok()?;
        let kib =
            status.lines().find_map(|line| line.strip_prefix("VmRSS:")?.strip_suffix("kB"))?;
        let used = Duration::try_from(clock_gettime(ClockId::ProcessCPUTime)).ok()?;
        let cpu = 100.0 * used.div_duration_f64(uptime.max(Duration::from_secs(1)));
        Some(Self { cpu, rss: kib.trim().parse::<u64>().ok()? * 1024 })
    }
}
