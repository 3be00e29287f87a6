//! SIGHUP reloads certificates, keys and secrets.

use std::{io, thread};

use signal_hook::consts::SIGHUP;
use signal_hook::iterator::Signals;

use crate::embed::GatewayHandle;
use crate::node::Node;
use crate::settings::Source;

/// While this exists, SIGHUP does not end the process.
pub(super) struct Hangups(Signals);

impl Hangups {
    pub(super) fn catch() -> io::Result<Self> {
        Signals::new([SIGHUP]).map(Self)
    }

    /// Reloads on a thread of its own, so that a slow disk holds up neither clients nor a drain.
    pub(super) fn reload(mut self, gateway: GatewayHandle, source: Source) -> io::Result<()> {
        let reloading = move || {
            for node in self.0.forever().map_while(|_| gateway.node()) {
                if let Err(error) = reload(&node, &source) {
                    tracing::error!("reload failed, and changed nothing: {error:#}");
                }
            }
        };
        thread::Builder::new().name("neap-reload".into()).spawn(reloading).map(drop)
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
        tracing::warn!("these changed settings need a restart: {}", pending.join(", "));
    }
    tracing::info!("reloaded certificates, keys and secrets");
    Ok(())
}
