//! Replaces the process without dropping a connection. `neap` moves the sockets; this moves the rest.
//!
//! | What moves | Its format |
//! |---|---|
//! | The engine's contents, members and identity; undelivered events | [`parcels`] |
//! | The `data_dir` lock, and the API's listener | descriptors in the first parcel |
//! | Each connection | `client::moving` and `session::moving`, of [`VERSIONS`] |

mod estate;
mod launcher;
mod parcels;
mod takeover;

use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::{RwLock, RwLockReadGuard, watch};

pub(crate) use estate::{Bulk, GatewayEstate};
pub(crate) use launcher::{Launcher, upgrade};
#[cfg(feature = "__fuzz")]
pub use parcels::repack_last_parcel;

pub(crate) use takeover::Takeover;

use crate::settings::Settings;

/// The versions of a connection's state that this build reads. It writes the last. Added fields need
/// no new one, as long as an older build may ignore them.
pub(crate) const VERSIONS: RangeInclusive<u32> = 1..=1;

/// Relative, if `data_dir` is: a socket's path has at most 107 bytes.
pub(crate) fn socket_path(settings: &Settings) -> PathBuf {
    settings.data_dir.join("upgrade.sock")
}

/// Where this process stands between its predecessor and its successor.
#[derive(Debug)]
pub(crate) struct Succession {
    /// Each API call holds it shared, and a hand-over's pause alone.
    api_gate: Arc<RwLock<()>>,
    /// The process that has taken over.
    successor: watch::Sender<Option<u32>>,
    /// Why the latest hand-over failed.
    failure: Mutex<Option<String>>,
    pub(crate) takeover: Mutex<Takeover>,
    /// What starts a successor, or the reason why upgrades in place are off.
    pub(crate) launcher: Result<Launcher, String>,
}

impl Succession {
    pub(crate) fn new(launcher: Result<Launcher, String>) -> Self {
        let (api_gate, successor, failure, takeover) = Default::default();
        Self { api_gate, successor, failure, takeover, launcher }
    }

    pub(crate) fn successor(&self) -> Option<u32> {
        *self.successor.borrow()
    }

    /// Waits out a pause. Returns nothing if the engine has been handed over.
    pub(crate) async fn enter_api(&self) -> Option<RwLockReadGuard<'_, ()>> {
        Some(self.api_gate.read().await).filter(|_| self.successor().is_none())
    }

    /// Resolves once another process has taken over.
    pub(crate) fn superseded(&self) -> impl Future<Output = ()> + Send + use<> {
        let mut successor = self.successor.subscribe();
        async move { drop(successor.wait_for(Option::is_some).await) }
    }
}
