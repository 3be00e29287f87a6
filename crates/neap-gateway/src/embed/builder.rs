use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use super::{Gateway, GatewayHandle};
use crate::backend::Backend;
use crate::node::{self, Parts, Upgrades};
use crate::settings::Source;

/// Describes a [`Gateway`]. `NEAP_` variables override its settings, as they do for the command.
#[derive(Default)]
#[must_use = "a builder does nothing until `start`"]
pub struct GatewayBuilder {
    source: Source,
    parts: Parts,
}

impl Gateway {
    /// Starts describing a gateway.
    pub fn builder() -> GatewayBuilder {
        GatewayBuilder::default()
    }
}

impl GatewayBuilder {
    /// Reads the settings from a TOML file.
    pub fn settings_file(mut self, path: impl Into<PathBuf>) -> Self {
        self.source.file = Some(path.into());
        self
    }

    /// Takes the settings from TOML text, in place of any earlier text. If there is also a file, its
    /// keys win.
    pub fn settings(mut self, toml: impl Into<String>) -> Self {
        self.source.text = toml.into();
        self
    }

    /// Starts from the settings of `--dev`, which are for trying it out.
    pub fn dev(mut self) -> Self {
        self.source.dev = true;
        self
    }

    /// Gives `backend` the calls that it lists, in place of their URLs.
    pub fn backend(mut self, backend: impl Backend) -> Self {
        self.source.embedded = Backend::calls(&backend);
        self.parts.backend = Some(Arc::new(backend));
        self
    }

    /// Makes SIGTERM and SIGINT start the drain, and a second signal hurry it.
    ///
    /// From then on these signals no longer end the process, even once the gateway is gone.
    pub fn drain_on_signals(mut self) -> Self {
        self.parts.server = self.parts.server.drain_on_signals();
        self
    }

    /// Adds a hook that runs once the clients have gone and their last events are delivered.
    ///
    /// Hooks run from the last added to the first, each on a thread of its own that is given up on
    /// at the drain's deadline.
    pub fn on_stop(
        mut self,
        name: impl Into<String>,
        hook: impl FnOnce() -> neap::Result + Send + 'static,
    ) -> Self {
        self.parts.hooks.push((name.into(), Box::new(hook)));
        self
    }

    /// Like [`on_stop`](Self::on_stop), for a future. It may use tokio's timers and sockets.
    pub fn on_stop_async(
        self,
        name: impl Into<String>,
        hook: impl Future<Output = neap::Result> + Send + 'static,
    ) -> Self {
        self.on_stop(name, || {
            tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(hook)
        })
    }

    /// The handle of the gateway to come, for a backend or a hook that needs it.
    pub fn handle(&self) -> GatewayHandle {
        GatewayHandle::new(Arc::clone(&self.parts.node), self.parts.server.handle())
    }

    /// Binds the addresses and starts the threads. It may be called inside a tokio runtime.
    ///
    /// # Errors
    ///
    /// If the settings are wrong, the `data_dir` cannot be used, or the system refuses an address or
    /// a thread.
    pub fn start(self) -> Result<Gateway, StartError> {
        let settings = self.source.load().map_err(|error| StartError(error.into()))?;
        let handle = self.handle();
        let (node, server) = node::start(Default::default(), settings, self.parts, Upgrades::Never)
            .map_err(StartError)?;
        Ok(Gateway { handle, api_address: node.api.address, server })
    }
}

impl fmt::Debug for GatewayBuilder {
    /// Shows no field, since the settings may hold secrets.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("GatewayBuilder").finish_non_exhaustive()
    }
}

/// Why a gateway did not start. Its message names the setting or the address.
#[derive(Debug, thiserror::Error)]
#[error("{0:#}")]
pub struct StartError(anyhow::Error);
