//! Carries the memory engine's contents from one process to the next.
//!
//! A snapshot is true only until the engine next serves. Loaded a second time, after a crash, it
//! would hand out the same offsets again. So it is retired first, and a crash gives new epochs.

use std::io::PipeReader;

use anyhow::{Context, bail};
use neap_engine::memory::{Contents, MemoryStore, ReadError};

use crate::node::data_dir::DataDir;

/// What was found in the `data_dir`, which is still as it was.
#[derive(Debug)]
pub(crate) enum Found {
    Nothing,
    Snapshot { channels: usize },
    Damage(&'static str),
}

pub(crate) fn read(dir: &DataDir, max_history: usize) -> anyhow::Result<(Contents, Found)> {
    let file = dir.open_snapshot().map_err(ReadError::Io);
    match file.and_then(|file| file.map(|it| Contents::read(it, max_history)).transpose()) {
        Ok(Some(contents)) => {
            let channels = contents.channels();
            Ok((contents, Found::Snapshot { channels }))
        }
        Ok(None) => Ok((Contents::default(), Found::Nothing)),
        Err(ReadError::Damaged(how)) => Ok((Contents::default(), Found::Damage(how))),
        Err(error) => bail!("cannot load {}: {error}", dir.snapshot_path().display()),
    }
}

/// There is no `pipe` if the predecessor has another engine. There is no limit until the subscribers
/// are known, since their channels' positions do not count.
pub(crate) fn receive(pipe: Option<PipeReader>) -> anyhow::Result<Contents> {
    let contents = pipe.map(|pipe| Contents::read(pipe, usize::MAX)).transpose();
    Ok(contents.context("cannot take the history over")?.unwrap_or_default())
}

/// Takes the snapshot out of use. The engine must not start before this has succeeded.
pub(crate) fn retire(dir: &DataDir, found: Found) -> anyhow::Result<()> {
    let failed = || format!("cannot retire {}", dir.snapshot_path().display());
    if let Found::Damage(how) = found {
        let aside = dir.set_snapshot_aside("corrupt").with_context(failed)?;
        tracing::warn!(
            kept_as = aside.map(tracing::field::debug),
            "the snapshot is damaged, so history is lost and channels get new epochs: {how}"
        );
    } else {
        // This is done even without a snapshot: the last process may have died before its removal was synced.
        dir.remove_snapshot().with_context(failed)?;
    }
    if let Found::Snapshot { channels } = found {
        tracing::info!(channels, "loaded the snapshot");
    }
    Ok(())
}

/// For a node with another engine, whose publications a snapshot would know nothing of.
pub(crate) fn set_aside_stale(dir: &DataDir) -> anyhow::Result<()> {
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

/// Blocks until the store's contents are on the disk. Its engine must have been closed.
pub(crate) fn save(dir: &DataDir, store: &MemoryStore) -> neap::Result {
    dir.replace_snapshot(|file| store.contents().write(file)).map_err(|error| {
        let problem = format!("cannot write {}: {error}", dir.snapshot_path().display());
        tracing::error!("{problem}; the next start will have no history");
        problem.into()
    })
}
