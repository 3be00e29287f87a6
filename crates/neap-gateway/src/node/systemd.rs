//! What passes between the gateway and systemd. Without its variables, nothing does.

use std::net::{SocketAddr, TcpListener};
use std::{env, process};

use anyhow::{Context, ensure};
use listenfd::ListenFd;
use sd_notify::NotifyState;

use crate::settings::Settings;

/// The listening sockets of socket activation, each at an address that the settings name.
///
/// systemd keeps them open too, so between two processes clients queue and are not refused.
#[derive(Debug, Default)]
pub(crate) struct PassedSockets(Vec<(SocketAddr, TcpListener)>);

impl PassedSockets {
    /// Must run before any thread starts, since it takes `LISTEN_FDS` out of the environment.
    ///
    /// That keeps it from a successor, which gets these sockets in the hand-over like any others.
    pub(crate) fn receive(settings: &Settings) -> anyhow::Result<Self> {
        let mut passed = ListenFd::from_env();
        let mut sockets = Self::default();
        for index in 0..passed.len() {
            let socket = (passed.take_tcp_listener(index))
                .context("cannot use what systemd passed (LISTEN_FDS)")?
                .expect("each is taken once");
            let address = socket.local_addr()?;
            ensure!(
                rustix::net::getpeername(&socket).is_err(),
                "systemd passed a connection to {address}; the socket unit needs Accept=no"
            );
            ensure!(sockets.position(address).is_none(), "systemd passed {address} twice");
            ensure_named(address, settings)?;
            sockets.0.push((address, socket));
        }
        Ok(sockets)
    }

    pub(crate) fn take(&mut self, address: SocketAddr) -> Option<TcpListener> {
        Some(self.0.swap_remove(self.position(address)?).1)
    }

    fn position(&self, address: SocketAddr) -> Option<usize> {
        self.0.iter().position(|(bound, _)| *bound == address)
    }
}

/// Clients would wait for ever at a socket that nothing accepts from.
fn ensure_named(address: SocketAddr, settings: &Settings) -> anyhow::Result<()> {
    let named: Vec<_> = settings.addresses().map(|(_, address)| address).collect();
    ensure!(
        named.contains(&address),
        "systemd passed a socket at {address}, but the addresses of the listeners and the API are \
         {}; write the same address in ListenStream, where a bare port stands for [::]",
        named.iter().map(SocketAddr::to_string).collect::<Vec<_>>().join(", ")
    );
    Ok(())
}

/// A successor says so too, which changes nothing for a service that is running.
pub(crate) fn announce_ready() {
    tell(NotifyState::Ready);
}

/// Otherwise this process's exit would count as the end of the service.
///
/// It is the predecessor that says so, since by default systemd hears only the main process.
pub(crate) fn name_main_process(id: u32) {
    tell(NotifyState::MainPid(id));
}

/// A service that cannot name another main process ends, with all its processes, when this one exits.
pub(crate) fn check_successor_would_live() -> neap::Result {
    let is_main = env::var("SYSTEMD_EXEC_PID").is_ok_and(|id| id == process::id().to_string());
    if is_main && !is_watching() {
        return Err("systemd would end the successor, since the unit lacks Type=notify".into());
    }
    Ok(())
}

fn tell(state: NotifyState) {
    if let Err(error) = sd_notify::notify(&[state]) {
        tracing::warn!("cannot notify systemd: {error}");
    }
}

/// Whether this process, or the one that it has replaced, was started as a service of systemd.
pub(super) fn is_watching() -> bool {
    env::var_os("NOTIFY_SOCKET").is_some()
}
