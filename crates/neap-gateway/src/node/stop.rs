//! The gateway's own steps in a drain.

use std::sync::Arc;
use std::sync::atomic::Ordering::Release;
use std::time::{Duration, Instant};

use neap::{DrainReport, Phase, Progress, Server, ServerBuilder};

use super::data_dir::DataDir;
use super::runtime::TokioThread;
use super::storage::Storage;
use super::upgrade::Launcher;
use super::{Node, snapshot_file};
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

pub(super) fn flush_events(builder: ServerBuilder, node: &Node) -> ServerBuilder {
    if !node.shared.events.are_wanted() {
        return builder;
    }
    let events = node.shared.events.clone();
    let timeout = node.settings.drain.stop.max(node.settings.backend.timeout);
    // A backend that is down must leave the snapshot its time.
    let has_snapshot = node.settings.engine.kind == EngineKind::Memory;
    let kept = if has_snapshot { node.settings.drain.stop * 3 / 4 } else { Duration::ZERO };
    let server = node.shared.server.clone();
    builder.on_stop("events", move || {
        let Progress { deadline, elapsed, .. } = server.progress();
        let left = deadline.saturating_sub(elapsed);
        events.flush(timeout, Instant::now() + left.saturating_sub(kept).max(left / 4))
    })
}
