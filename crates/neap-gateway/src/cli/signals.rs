//! SIGHUP reloads certificates, keys and secrets, and SIGUSR2 upgrades in place.

use std::{io, thread};

use signal_hook::consts::{SIGHUP, SIGUSR2};
use signal_hook::iterator::Signals;

use crate::embed::GatewayHandle;
use crate::node::Node;
use crate::settings::Source;
use crate::upgrade::upgrade;

/// While this exists, neither signal ends the process.
pub(super) struct Orders(Signals);

impl Orders {
    pub(super) fn catch() -> io::Result<Self> {
        Signals::new([SIGHUP, SIGUSR2]).map(Self)
    }

    /// Obeys on a thread of its own, so that a slow disk holds up neither clients nor a drain.
    pub(super) fn obey(mut self, gateway: GatewayHandle, source: Source) -> io::Result<()> {
        let obeying = move || {
            for (signal, node) in self.0.forever().map_while(|it| Some((it, gateway.node()?))) {
                if signal == SIGUSR2 {
                    // It logs its own failure.
                    _ = upgrade(&node);
                } else if let Err(error) = reload(&node, &source) {
                    tracing::error!("reload failed, and changed nothing: {error:#}");
                }
            }
        };
        thread::Builder::new().name("neap-orders".into()).spawn(obeying).map(drop)
    }
}

/// Everything is loaded before anything is replaced.
fn reload(node: &Node, source: &Source) -> anyhow::Result<()> {
    let fresh = source.load()?;
    let use_certificates = node.certificates.renew(&fresh)?;
    let use_keys = node.auth.prepare(&fresh.auth)?;
    use_certificates();
    use_keys();
    node.settings.adopt_secrets(&fresh);

    for warning in fresh.warnings() {
        tracing::warn!("{warning}");
    }
    let pending = node.settings.needing_restart(&fresh);
    if !pending.is_empty() {
        tracing::warn!(
            "these changed settings need a restart or an upgrade: {}",
            pending.join(", ")
        );
    }
    tracing::info!("reloaded certificates, keys and secrets");
    Ok(())
}
