//! `/admin/shed`, which moves clients off a node that goes on serving.

use std::sync::Arc;

use neap::{ShedOutcome, ShedReport};
use neap_engine::Gathered;
use neap_protocol::Error;
use serde::{Deserialize, Serialize};

use super::admin::parse_strictly;
use super::context::{Api, ShedState, ShedStatus};
use super::reply::{Reply, Whole};
use super::request::ApiRequest;

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct ShedRequest {
    /// How many connections to keep. The default is the cluster's mean.
    pub(crate) to: Option<usize>,
}

/// Answers at once. `/admin/status` shows how it goes.
pub(super) async fn shed(api: &Arc<Api>, request: &ApiRequest) -> Reply {
    let to = match parse_strictly(&request.body, "`to`") {
        Err(problem) => return Whole::bad_body(problem).into(),
        Ok(_) if !api.server.is_ready() => {
            return Whole::text(409, "the node is draining\n").into();
        }
        Ok(ShedRequest { to: Some(to) }) => Ok(to),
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

/// The number of sockets with which this node has the mean number of clients.
async fn fair_share(api: &Api) -> Result<usize, Error> {
    let Gathered { found: nodes, missing } =
        api.methods.engine.call(|it| it.cluster.nodes()).await?;
    if let Some(node) = missing.first() {
        return Err(Error::internal().message(format!("the node {:?} has not answered", node.name)));
    }
    let own = nodes.iter().find(|it| it.uid == api.uid).ok_or_else(Error::internal)?;
    let mean = nodes.iter().map(|it| it.clients).sum::<usize>().div_ceil(nodes.len());
    // Some sockets are no clients, such as those that carry posts.
    Ok(mean + api.server.progress().open.saturating_sub(own.clients))
}

fn start(api: &Arc<Api>, to: usize) -> ShedStatus {
    let (mut latest, from) = (api.latest_shed.lock(), api.server.progress().open);
    let number = latest.map_or(1, |it| it.number + 1);
    let (finished, later) = (api.server.shed(to), Arc::clone(api));
    tracing::info!(from, to, "the API was asked to shed connections");
    api.runtime.spawn(async move {
        let ShedReport { outcome, moved, open, .. } = finished.await;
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
