//! What a service manager is told. Without `NOTIFY_SOCKET`, nothing is.

use sd_notify::NotifyState;

pub(crate) fn announce_ready() {
    tell(NotifyState::Ready);
}

/// Otherwise this process's exit would count as the end of the service.
pub(crate) fn name_main_process(id: u32) {
    tell(NotifyState::MainPid(id));
}

fn tell(state: NotifyState) {
    if let Err(error) = sd_notify::notify(&[state]) {
        tracing::warn!("cannot notify systemd: {error}");
    }
}
