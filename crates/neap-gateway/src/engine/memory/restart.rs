//! Carries the memory engine's contents from one process to the next.
//!
//! A snapshot is true only until the engine next serves. Loaded a second time, after a crash, it
//! would hand out the same offsets again. So it is retired first, and a crash gives new epochs.

use std::future::pending;
use std::io::{self, PipeReader};
use std::rc::Rc;
use std::sync::Arc;

use anyhow::{Context, bail};
use tokio::sync::oneshot;

use super::snapshot::{self, Moment, ReadError};
use super::{Changes, Contents, MemoryEngine};
use crate::data_dir::DataDir;
use crate::engine::{Fanout, NodeId, Requests};

/// What was found in the `data_dir`, which is still as it was.
#[derive(Debug)]
pub(crate) struct Loaded {
    dir: Arc<DataDir>,
    contents: Contents,
    found: Found,
}

#[derive(Debug)]
enum Found {
    Nothing,
    Snapshot,
    /// The directory is still a predecessor's, and has no snapshot.
    Inheritance,
    Damage(&'static str),
}

impl Loaded {
    pub(crate) fn read(dir: &Arc<DataDir>, max_history: usize) -> anyhow::Result<Self> {
        let read = |file| snapshot::read(file, max_history, Moment::now());
        let outcome = dir.open_snapshot().map_err(ReadError::Io);
        let (contents, found) = match outcome.and_then(|file| file.map(read).transpose()) {
            Ok(Some(contents)) => (contents, Found::Snapshot),
            Ok(None) => (Contents::new(max_history), Found::Nothing),
            Err(ReadError::Damaged(how)) => (Contents::new(max_history), Found::Damage(how)),
            Err(error) => bail!("cannot load {}: {error}", dir.snapshot_path().display()),
        };
        Ok(Self { dir: Arc::clone(dir), contents, found })
    }

    /// There is no `pipe` if the predecessor has another engine. There is no limit until the subscribers
    /// are known, since their channels' positions do not count.
    pub(crate) fn inherit(dir: &Arc<DataDir>, pipe: Option<PipeReader>) -> anyhow::Result<Self> {
        let read = |pipe| snapshot::read(pipe, usize::MAX, Moment::now());
        let contents = pipe.map(read).transpose().context("cannot take the history over")?;
        let contents = contents.unwrap_or_else(|| Contents::new(usize::MAX));
        Ok(Self { dir: Arc::clone(dir), contents, found: Found::Inheritance })
    }

    /// Takes the snapshot out of use, which is the only way to an engine that serves.
    pub(crate) fn retire(self) -> anyhow::Result<(ReadyEngine, Saver)> {
        let Self { dir, contents, found } = self;
        let path = dir.snapshot_path();
        let failed = || format!("cannot retire {}", path.display());
        if let Found::Damage(how) = found {
            let aside = dir.set_snapshot_aside("corrupt").with_context(failed)?;
            tracing::warn!(
                kept_as = aside.map(tracing::field::debug),
                "the snapshot is damaged, so history is lost and channels get new epochs: {how}"
            );
        } else if !matches!(found, Found::Inheritance) {
            // Also if there was none: the last process may have died before its removal was synced.
            dir.remove_snapshot().with_context(failed)?;
        }
        if let Found::Snapshot = found {
            tracing::info!(channels = contents.streams.iter().len(), "loaded the snapshot");
        }
        let (seal, sealed) = oneshot::channel();
        Ok((ReadyEngine { contents, sealed }, Saver { dir, seal }))
    }
}

/// For a node with another engine, whose publications a snapshot would know nothing of.
pub(crate) fn set_aside_stale_snapshot(dir: &DataDir) -> anyhow::Result<()> {
    // On a read-only file system, even renaming a file that is not there fails.
    if !dir.snapshot_path().exists() {
        return Ok(());
    }
    let failed = || format!("cannot set {} aside", dir.snapshot_path().display());
    if let Some(aside) = dir.set_snapshot_aside("stale").with_context(failed)? {
        tracing::warn!(kept_as = ?aside, "set a snapshot aside: only the memory engine uses one");
    }
    Ok(())
}

/// A memory engine on its way to the side thread.
#[derive(Debug)]
pub(crate) struct ReadyEngine {
    contents: Contents,
    sealed: oneshot::Receiver<oneshot::Sender<Contents>>,
}

/// The same, on the side thread.
#[derive(Debug)]
pub(crate) struct StartedEngine {
    pub(crate) engine: MemoryEngine,
    sealed: oneshot::Receiver<oneshot::Sender<Contents>>,
}

impl ReadyEngine {
    pub(crate) fn start(
        self,
        changes: Option<Changes>,
        fanout: Rc<Fanout>,
        id: NodeId,
    ) -> StartedEngine {
        let Self { mut contents, sealed } = self;
        changes.into_iter().for_each(|changes| contents.apply(changes));
        StartedEngine { engine: MemoryEngine::with_contents(fanout, id, contents), sealed }
    }
}

impl StartedEngine {
    /// Serves until the [`Saver`] seals it. That drops the `requests`, so that those that wait and
    /// all later ones fail with a temporary error.
    pub(crate) async fn serve(self, requests: Requests, fanout: &Fanout) {
        let saver = tokio::select! {
            () = requests.serve(&self.engine, fanout) => return,
            Ok(saver) = self.sealed => saver,
        };
        let _ = saver.send(self.engine.into_contents());
        // The API goes on answering while the snapshot is written.
        pending().await
    }
}

/// The step of the drain that writes the snapshot.
#[derive(Debug)]
pub(crate) struct Saver {
    dir: Arc<DataDir>,
    seal: oneshot::Sender<oneshot::Sender<Contents>>,
}

impl Saver {
    /// Seals the engine, and blocks until its contents are on the disk, unless a successor has them.
    pub(crate) fn save(self) -> neap::Result {
        if !self.dir.is_owner() {
            return Ok(());
        }
        let (sender, contents) = oneshot::channel();
        let _ = self.seal.send(sender);
        let contents = contents.blocking_recv().map_err(|_| io::Error::other("the engine stopped"));
        let saved = contents.and_then(|contents| {
            self.dir.replace_snapshot(|file| snapshot::write(&contents, file, Moment::now()))
        });
        saved.map_err(|error| {
            let problem = format!("cannot write {}: {error}", self.dir.snapshot_path().display());
            tracing::error!("{problem}; the next start will have no history");
            problem.into()
        })
    }
}
