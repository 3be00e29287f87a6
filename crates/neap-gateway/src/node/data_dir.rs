//! The directory that one node keeps to itself, and the files in it.
//!
//! | File | Is |
//! |---|---|
//! | `lock` | locked for as long as a node runs |
//! | `upgrade.sock` | where a successor asks to take over |
//! | `snapshot` | the memory engine's contents, from the end of a drain until the next start |
//! | `denials` | the memory engine's blocked users and revoked tokens, if it has had any |
//! | `snapshot.new` | a snapshot that is being written |
//! | `snapshot.corrupt`, `snapshot.stale` | the last that was set aside for each reason; never read |

use std::fs::{self, DirBuilder, File, OpenOptions, TryLockError};
use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{self, Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use anyhow::Context;
use parking_lot::Mutex;

const LOCK: &str = "lock";
const SNAPSHOT: &str = "snapshot";
const NEW_SNAPSHOT: &str = "snapshot.new";

/// A directory that this node has locked, and can write to.
#[derive(Debug)]
pub(crate) struct DataDir {
    path: PathBuf,
    /// A predecessor or a successor may share it, and so the lock.
    lock: Mutex<Option<File>>,
    /// It is false in a successor before the commit, and in a predecessor after it.
    is_owner: AtomicBool,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum OpenError {
    #[error("cannot write to data_dir {}: {}", .0.display(), .1)]
    Unwritable(PathBuf, io::Error),
    #[error(
        "data_dir {} is in use by another node, which may be starting or draining; give each node \
         its own",
        .0.display()
    )]
    InUse(PathBuf),
    #[error("cannot lock data_dir {}: {}", .0.display(), .1)]
    Lock(PathBuf, io::Error),
}

impl DataDir {
    /// Makes the directory if need be.
    pub(crate) fn open(path: &Path) -> Result<Self, OpenError> {
        // An embedding program may change its working directory.
        let path = path::absolute(path).map_err(|it| OpenError::Unwritable(path.into(), it))?;
        let unwritable = |error| OpenError::Unwritable(path.clone(), error);

        DirBuilder::new().recursive(true).mode(0o700).create(&path).map_err(unwritable)?;
        let lock = private().create(true).open(path.join(LOCK)).map_err(unwritable)?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => OpenError::InUse(path.clone()),
            TryLockError::Error(error) => OpenError::Lock(path.clone(), error),
        })?;
        let dir = Self { path: path.clone(), lock: Some(lock).into(), is_owner: true.into() };
        // The lock file may be older than the directory's permissions, so it proves nothing.
        dir.create_new_snapshot().and_then(|_| dir.remove(NEW_SNAPSHOT)).map_err(unwritable)?;
        Ok(dir)
    }

    /// For a node that does without the directory, since it cannot write there.
    pub(crate) fn unwritable(path: PathBuf) -> Self {
        Self { path, lock: None.into(), is_owner: false.into() }
    }

    /// The directory of a predecessor, which stays its own until [`claim`](Self::claim).
    pub(crate) fn inherit(path: &Path, lock: OwnedFd) -> anyhow::Result<Self> {
        let path = path::absolute(path).context("cannot find data_dir")?;
        Ok(Self { path, lock: Some(lock.into()).into(), is_owner: false.into() })
    }

    pub(crate) fn share_lock(&self) -> io::Result<File> {
        self.lock.lock().as_ref().ok_or(ErrorKind::NotFound)?.try_clone()
    }

    pub(crate) fn claim(&self) {
        self.is_owner.store(self.lock.lock().is_some(), SeqCst);
    }

    /// Closes this process's copy of the lock, so that only the successor holds it.
    pub(crate) fn disown(&self) {
        self.lock.lock().take();
        self.is_owner.store(false, SeqCst);
    }

    pub(crate) fn is_owner(&self) -> bool {
        self.is_owner.load(SeqCst)
    }

    pub(crate) fn snapshot_path(&self) -> PathBuf {
        self.path.join(SNAPSHOT)
    }

    pub(crate) fn denials_path(&self) -> PathBuf {
        self.path.join("denials")
    }

    pub(crate) fn open_snapshot(&self) -> io::Result<Option<File>> {
        if_found(File::open(self.snapshot_path()))
    }

    /// Whenever the machine fails, there is either all of the new snapshot or none of it.
    pub(crate) fn replace_snapshot(
        &self,
        write: impl FnOnce(&File) -> io::Result<()>,
    ) -> io::Result<()> {
        let file = self.create_new_snapshot()?;
        if let Err(error) = write(&file).and_then(|()| file.sync_all()) {
            // A disk that is full needs the room back.
            let _ = self.remove(NEW_SNAPSHOT);
            return Err(error);
        }
        fs::rename(self.path.join(NEW_SNAPSHOT), self.snapshot_path())?;
        self.sync()
    }

    /// Once this has returned, not even a power cut brings the snapshot back.
    pub(crate) fn remove_snapshot(&self) -> io::Result<()> {
        self.remove(SNAPSHOT)?;
        self.sync()
    }

    /// Renames the snapshot to have `extension`, durably. Returns its new path, if there was one.
    pub(crate) fn set_snapshot_aside(&self, extension: &str) -> io::Result<Option<PathBuf>> {
        let aside = self.snapshot_path().with_extension(extension);
        let moved = if_found(fs::rename(self.snapshot_path(), &aside))?;
        self.sync()?;
        Ok(moved.map(|()| aside))
    }

    /// Always a new file, since one that was left behind would keep its permissions.
    fn create_new_snapshot(&self) -> io::Result<File> {
        self.remove(NEW_SNAPSHOT)?;
        private().create_new(true).open(self.path.join(NEW_SNAPSHOT))
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        if_found(fs::remove_file(self.path.join(name))).map(drop)
    }

    fn sync(&self) -> io::Result<()> {
        File::open(&self.path)?.sync_all()
    }
}

impl Drop for DataDir {
    /// Closing is not enough while a child that the program is spawning shares the descriptor.
    fn drop(&mut self) {
        if self.is_owner() {
            self.lock.get_mut().as_ref().map(File::unlock);
        }
    }
}

fn private() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.write(true).mode(0o600);
    options
}

fn if_found<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}
