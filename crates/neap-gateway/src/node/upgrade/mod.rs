//! Replaces the process without dropping a connection. `neap` moves the sockets; this moves the rest.
//!
//! | What moves | Its format |
//! |---|---|
//! | The engine's contents, members and identity; undelivered events | [`messages`] |
//! | The `data_dir` lock, and the API's listener | descriptors in the first parcel |
//! | Each connection | `transport::export` and `session::export`, of [`VERSIONS`] |
//! | Each idle API connection | `api::listener` |

mod hand_over;
mod launcher;
mod messages;
mod takeover;

use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::sync::Arc;

use neap::HandOver;
use parking_lot::Mutex;

pub(crate) use hand_over::{FirstParcel, HandOverSteps};
pub(crate) use launcher::{Launcher, upgrade};
#[cfg(feature = "__fuzz")]
pub use messages::repack_last_parcel;

pub(crate) use takeover::Takeover;

use super::{Node, listeners};
use crate::settings::Settings;

/// The versions of a connection's state that this build reads. It writes the last. Added fields need
/// no new one, as long as an older build may ignore them.
pub(crate) const VERSIONS: RangeInclusive<u32> = 1..=1;

/// Relative, if `data_dir` is: a socket's path has at most 107 bytes.
pub(crate) fn socket_path(settings: &Settings) -> PathBuf {
    settings.data_dir.join("upgrade.sock")
}

/// How connections come from a predecessor, and go to a successor.
pub(super) fn hand_over(node: &Arc<Node>) -> HandOver {
    let (path, node) = (socket_path(&node.settings), Arc::clone(node));
    HandOver::new(path, move |state| Ok(listeners::import(&node, state)?)).versions(VERSIONS)
}

/// Where this process stands between its predecessor and its successor.
#[derive(Debug)]
pub(super) struct UpgradeState {
    /// Why the latest hand-over failed.
    failure: Mutex<Option<String>>,
    pub(super) takeover: Mutex<Takeover>,
    /// What starts a successor, or the reason why upgrades in place are off.
    pub(super) launcher: Result<Launcher, String>,
}

impl UpgradeState {
    pub(super) fn new(launcher: Result<Launcher, String>) -> Self {
        Self { failure: Mutex::default(), takeover: Mutex::default(), launcher }
    }
}
