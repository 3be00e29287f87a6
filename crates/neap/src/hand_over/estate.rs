use std::collections::BTreeMap;
use std::os::fd::OwnedFd;

use bytes::Bytes;

use super::HandOverError;
use crate::Result;

/// The application's own state, which a server passes to its successor along with the connections.
///
/// The methods are called on a thread of the hand-over's own, and may block. After
/// [`bulk`](Self::bulk), exactly one of [`commit`](Self::commit) and [`resume`](Self::resume)
/// follows. The format of the parcels is the application's, and needs its own way to grow.
#[doc(alias("AppState", "HandOverState"))]
pub trait Estate: Send + 'static {
    /// Called when a successor connects. The server still serves as usual, so copy large state
    /// here. The successor finds it in [`Predecessor::parcel`](super::Predecessor::parcel).
    fn bulk(&mut self) -> Result<Parcel> {
        Ok(Parcel::default())
    }

    /// Called when reading has stopped. Returns what has changed since [`bulk`](Self::bulk). Stop
    /// sending events to connections here: events that are sent after this returns do not reach
    /// them.
    fn pause(&mut self) -> Result<Parcel> {
        Ok(Parcel::default())
    }

    /// The process with this id has taken over. The drain of what stayed behind is about to begin.
    fn commit(&mut self, _successor: u32) {}

    /// The hand-over has failed, and the server serves on.
    fn resume(&mut self, _cause: &HandOverError) {}

    /// In the successor: takes what [`pause`](Self::pause) gave. It comes after every import and before the
    /// commit, so it must do nothing that anybody else could notice.
    fn inherit(&mut self, _rest: Parcel) -> Result {
        Ok(())
    }
}

pub(super) struct NoState;

impl Estate for NoState {}

/// Serialized application state and named file descriptors, which are sent to a successor.
#[derive(Debug, Default)]
#[doc(alias("Snapshot", "SerializedState"))]
pub struct Parcel {
    pub(super) bytes: Bytes,
    pub(super) descriptors: BTreeMap<String, OwnedFd>,
}

impl Parcel {
    /// A parcel of `bytes`.
    pub fn new(bytes: impl Into<Bytes>) -> Self {
        Self { bytes: bytes.into(), descriptors: BTreeMap::new() }
    }

    /// Adds a descriptor. Together with the server's listeners there is room for 250.
    #[must_use]
    pub fn with(mut self, name: impl Into<String>, descriptor: impl Into<OwnedFd>) -> Self {
        self.descriptors.insert(name.into(), descriptor.into());
        self
    }

    /// Its bytes.
    pub fn bytes(&self) -> &Bytes {
        &self.bytes
    }

    /// Takes out the descriptor of this name.
    pub fn take(&mut self, name: &str) -> Option<OwnedFd> {
        self.descriptors.remove(name)
    }
}
