//! What a service manager is told. Without `NOTIFY_SOCKET`, nothing is.

use std::{env, process};

use sd_notify::NotifyState;

pub(crate) fn announce_ready() {
    tell(NotifyState::Ready);
}

/// Otherwise this process's exit would count as the end of the service.
pub(crate) fn name_main_process(id: u32) {
    tell(NotifyState::MainPid(id));
}

/// A service that cannot name another main process ends, with all its processes, when this one exits.
pub(crate) fn check_successor_would_live() -> neap::Result {
    let is_main = env::var("SYSTEMD_EXEC_PID").is_ok_and(|id| id == process::id().to_string());
    if is_main && env::var_os("NOTIFY_SOCKET").is_none() {
        return Err("systemd would end the successor, since the unit lacks Type=notify".into());
    }
    Ok(())
}

fn tell(state: NotifyState) {
    if let Err(error) = sd_notify::notify(&[state]) {
        tracing::warn!("cannot notify systemd: {error}");
    }
}
