//! `/admin/shed`, which moves clients off a node that goes on serving.

use std::mem;
use std::sync::Arc;
use std::time::Duration;

use neap::{ShedOutcome, ShedReport};
use neap_engine::Gathered;
use neap_protocol::Error;
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use super::admin::parse_strictly;
use super::context::{Api, ShedState, ShedStatus};
use super::reply::{Reply, Whole};
use super::request::ApiRequest;

/// How often a node that sheds to the mean counts the cluster's clients again.
const RECOUNT_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct ShedRequest {
    /// How many connections to keep. The default is the cluster's mean.
    pub(crate) to: Option<usize>,
}

#[derive(Debug, Clone, Copy)]
enum Target {
    Fixed(usize),
    /// The cluster's mean number of clients, and this node's sockets that are no clients, such as
    /// those that carry posts.
    Mean {
        clients: usize,
        other_sockets: usize,
    },
}

impl Target {
    fn sockets(self) -> usize {
        match self {
            Self::Fixed(sockets) => sockets,
            Self::Mean { clients, other_sockets } => clients + other_sockets,
        }
    }
}

/// Answers at once. `/admin/status` shows how it goes.
pub(super) async fn shed(api: &Arc<Api>, request: &ApiRequest) -> Reply {
    let to = match parse_strictly(&request.body, "`to`") {
        Err(problem) => return Whole::bad_body(problem).into(),
        Ok(_) if !api.server.is_ready() => {
            return Whole::text(409, "the node is draining\n").into();
        }
        Ok(ShedRequest { to: Some(to) }) => Ok(Target::Fixed(to)),
        Ok(ShedRequest { to: None }) => fair_share(api).await,
    };
    match to {
        Ok(to) => Whole::json(200, &start(api, to)),
        Err(error) => {
            Whole::text(503, format!("cannot count the cluster's clients: {}\n", error.message))
        }
    }
    .into()
}

async fn fair_share(api: &Api) -> Result<Target, Error> {
    let Gathered { found: nodes, missing } =
        api.methods.engine.call(|it| it.cluster.nodes()).await?;
    if let Some(node) = missing.first() {
        return Err(Error::internal().message(format!("the node {:?} has not answered", node.name)));
    }
    let own = nodes.iter().find(|it| it.uid == api.uid).ok_or_else(Error::internal)?;
    let mean = nodes.iter().map(|it| it.clients).sum::<usize>().div_ceil(nodes.len());
    let other_sockets = api.server.progress().open.saturating_sub(own.clients);
    Ok(Target::Mean { clients: mean, other_sockets })
}

fn start(api: &Arc<Api>, target: Target) -> ShedStatus {
    let (mut latest, from, to) =
        (api.latest_shed.lock(), api.server.progress().open, target.sockets());
    let number = latest.map_or(1, |it| it.number + 1);
    let (mut finished, later) = (Box::pin(api.server.shed(to)), Arc::clone(api));
    tracing::info!(from, to, "the API was asked to shed connections");
    api.runtime.spawn(async move {
        let (mut target, mut moved) = (target, 0);
        let ShedReport { outcome, open, .. } = loop {
            if let Ok(report) = timeout(RECOUNT_INTERVAL, &mut finished).await {
                moved += report.moved;
                break report;
            }
            let next = recount(&later, &mut target).await.then(|| {
                // The lock keeps this from replacing a later request.
                let mut latest = later.latest_shed.lock();
                latest.as_mut().filter(|it| it.number == number)?.to = target.sockets();
                Some(Box::pin(later.server.shed(target.sockets())))
            });
            if let Some(next) = next.flatten() {
                moved += mem::replace(&mut finished, next).await.moved;
            }
        };
        tracing::info!(?outcome, moved, open, "shedding has ended");
        if let Some(status) = later.latest_shed.lock().as_mut().filter(|it| it.number == number) {
            status.moved = Some(moved);
            status.state = match outcome {
                ShedOutcome::Reached => ShedState::Reached,
                ShedOutcome::Exhausted => ShedState::Exhausted,
                _ => ShedState::Interrupted,
            };
        }
    });
    *latest.insert(ShedStatus { number, state: ShedState::Running, from, to, moved: None })
}

/// Raises `target` if the mean has risen, and says whether it did. A count misses the clients that are between two
/// nodes, so it is too low while any node sheds.
async fn recount(api: &Api, target: &mut Target) -> bool {
    let Target::Mean { clients, .. } = target else { return false };
    let Ok(Target::Mean { clients: now, .. }) = fair_share(api).await else { return false };
    // Small rises are ignored, since each new target starts the shedding afresh.
    let has_risen = now > *clients + *clients / 50;
    if has_risen {
        *clients = now;
    }
    has_risen
}
