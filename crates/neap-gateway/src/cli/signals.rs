//! SIGHUP reloads the settings that can change, and SIGUSR2 upgrades in place.

use std::sync::Weak;
use std::{io, thread};

use signal_hook::consts::{SIGHUP, SIGUSR2};
use signal_hook::iterator::Signals;

use super::logging::LevelSwitch;
use crate::node::upgrade::upgrade;
use crate::node::{Node, reload};
use crate::settings::Source;

/// While this exists, neither signal ends the process.
pub(super) struct OperatorSignals(Signals);

impl OperatorSignals {
    pub(super) fn catch() -> io::Result<Self> {
        Signals::new([SIGHUP, SIGUSR2]).map(Self)
    }

    /// Handles them on a thread of its own, so that a slow disk holds up neither clients nor a drain.
    pub(super) fn handle(
        mut self,
        node: Weak<Node>,
        source: Source,
        log_level: LevelSwitch,
    ) -> io::Result<()> {
        let handling = move || {
            for (signal, node) in self.0.forever().map_while(|it| Some((it, node.upgrade()?))) {
                if signal == SIGUSR2 {
                    // It logs its own failure.
                    _ = upgrade(&node);
                } else if let Err(error) = reload(&node, &source, |level| log_level.set(level)) {
                    tracing::error!("reload failed, and changed nothing: {error:#}");
                }
            }
        };
        thread::Builder::new().name("neap-signals".into()).spawn(handling).map(drop)
    }
}
