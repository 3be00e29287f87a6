//! How clients are sent away: the drain's pace, the cluster's, and the limit on their age.

use std::num::NonZeroU32;
use std::time::Instant;

use neap::ServerBuilder;
use neap_engine::Refusal;

use super::Node;
use super::runtime::run_on;

const ON_ITS_OWN: Refusal = Refusal::new(
    "Redis does not answer, so this node sends clients away at its own rate",
    "drain.cluster_rate",
);

pub(super) fn configure(builder: ServerBuilder, node: &Node) -> ServerBuilder {
    let (drain, max_age) = (&node.settings.drain, node.settings.clients.max_age);
    let mut builder = builder.drain(drain.into());
    if !max_age.is_zero() {
        builder = builder.max_age(max_age);
    }
    let Some(rate) = NonZeroU32::new(drain.cluster_rate) else { return builder };
    let (engine, runtime) = (node.shared.engine.clone(), node.api.runtime.clone());
    let server = node.shared.server.clone();
    builder.shared_pace(move |wanted| {
        // The engine is the successor's now, and the clients that stayed get nothing while they wait.
        if server.progress().handed_over.is_some() {
            return None;
        }
        let engine = engine.clone();
        let take =
            async move { engine.call(|it| it.cluster.take_notice_permits(rate, wanted)).await };
        run_on(&runtime, take).ok()?.inspect_err(|_| ON_ITS_OWN.log(Instant::now())).ok()?
    })
}
