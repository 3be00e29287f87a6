//! The gateway's own steps in a drain.

use std::sync::Arc;
use std::sync::atomic::Ordering::Release;
use std::time::{Duration, Instant};

use neap::{DrainReport, Phase, Progress, Server, ServerBuilder};
use tokio::time::timeout;

use super::data_dir::DataDir;
use super::runtime::TokioThread;
use super::storage::Storage;
use super::upgrade::Launcher;
use super::{Node, snapshot_file};
use crate::consumers::{Consumer, LEAVE_TIMEOUT};
use crate::settings::EngineKind;
use crate::transport::Shared;

/// Blocks until a signal or a handle has started a drain, and that is over.
pub(crate) fn wait(server: Server) -> DrainReport {
    let handle = server.handle();
    futures::executor::block_on(handle.reached(Phase::Announce));
    if let Progress { open: connections, handed_over: None, .. } = handle.progress() {
        tracing::info!(connections, "draining; another signal skips the waiting");
    }
    server.wait()
}

/// Redis acknowledges a publication on one socket and delivers it on another. So a drain's notices
/// wait until what was acknowledged before the drain has arrived.
pub(super) async fn flush_engine(shared: &Shared) {
    shared.server.reached(Phase::Announce).await;
    shared.engine.flush().await;
    shared.awaits_flush.store(false, Release);
}

pub(super) fn stop_engine(
    builder: ServerBuilder,
    node: &Arc<Node>,
    runtime: TokioThread,
    data_dir: Arc<DataDir>,
    Storage { engine, memory, .. }: Storage,
) -> ServerBuilder {
    let (node, locked) = (Arc::clone(node), Arc::clone(&data_dir));
    let builder = builder.on_stop("API and engine", move || {
        let _locked = locked;
        node.upgrades.launcher.iter().for_each(Launcher::wait_until_idle);
        let stopped = runtime.run(async move { node.shared.engine.stop().await })?;
        runtime.stop()?;
        Ok(stopped
            .map_err(|_| "Redis was not told that this node stops; its presence will expire")?)
    });
    let Some(store) = memory else { return builder };
    builder.on_stop("snapshot", move || {
        // After a hand-over, the successor has the contents.
        if !data_dir.is_owner() {
            return Ok(());
        }
        futures::executor::block_on(engine.close());
        snapshot_file::save(&data_dir, &store)
    })
}

pub(super) fn flush_events(builder: ServerBuilder, node: &Arc<Node>) -> ServerBuilder {
    if !node.shared.events.are_wanted() {
        return builder;
    }

    let timeout = node.settings.drain.stop.max(node.settings.events_timeout());
    let (time_for_hook, node) = (time_for_hook(node), Arc::clone(node));
    builder.on_stop("events", move || {
        // The engine keeps what is left to report, for another node or the next start.
        node.reporter.pause();
        node.shared.events.flush(timeout, Instant::now() + time_for_hook())
    })
}

/// Each consumer is a step of the report, and all begin to stop at the first of them.
pub(super) fn stop_consumers(mut builder: ServerBuilder, node: &Arc<Node>) -> ServerBuilder {
    for (index, Consumer { topic, .. }) in node.consumers.iter().enumerate().rev() {
        let (time_for_hook, node) = (time_for_hook(node), Arc::clone(node));
        builder = builder.on_stop(format!("consumer {topic}"), move || {
            node.consumers.iter().for_each(Consumer::end);
            let stopped = node.consumers[index].stop(time_for_hook().min(LEAVE_TIMEOUT));
            Ok(stopped.map_err(|error| format!("{error:#}"))?)
        });
    }
    builder
}

pub(super) fn flush_writers(mut builder: ServerBuilder, node: &Node) -> ServerBuilder {
    for (topic, writer) in node.shared.writers.iter() {
        let (writer, runtime) = (Arc::clone(writer), node.api.runtime.clone());
        let time_for_hook = time_for_hook(node);
        builder = builder.on_stop(format!("producer {topic}"), move || {
            let flushed =
                runtime.block_on(async { timeout(time_for_hook(), writer.flush()).await });
            Ok(flushed.map_err(|_| "the queue did not answer the last writes in time")?)
        });
    }
    builder
}

/// Tells how long a hook may wait for another server. One that is down must leave the snapshot its time.
fn time_for_hook(node: &Node) -> impl Fn() -> Duration + use<> {
    let has_snapshot = node.settings.engine.kind == EngineKind::Memory;
    let kept = if has_snapshot { node.settings.drain.stop * 3 / 4 } else { Duration::ZERO };
    let server = node.shared.server.clone();
    move || {
        let Progress { deadline, elapsed, .. } = server.progress();
        let left = deadline.saturating_sub(elapsed);
        left.saturating_sub(kept).max(left / 4)
    }
}
