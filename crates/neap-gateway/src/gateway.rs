//! Puts a gateway together from its settings.

use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use neap::{DrainReport, DrainSettings, Limits, Listener, Phase, Server};

use crate::backend::BackendLink;
use crate::client::FrontDoor;
use crate::engine::Link;
use crate::events::Events;
use crate::node::Node;
use crate::settings::{self, Settings};
use crate::side::{SideRuntime, SideThread};

/// A running gateway, which drains on SIGTERM or SIGINT.
#[derive(Debug)]
pub(crate) struct Gateway {
    server: Server,
}

impl Gateway {
    pub(crate) fn start(settings: Settings) -> anyhow::Result<Self> {
        let mut builder = Server::builder().drain((&settings.drain).into()).drain_on_signals();
        if settings.threads > 0 {
            builder = builder.threads(settings.threads);
        }
        let runtime = SideRuntime::new().context("cannot start the side thread")?;
        let backend = BackendLink::new([], Duration::from_secs(1), 256, runtime.handle());
        let events = Events::start("", &backend, &runtime.handle());
        let (engine, requests) = Link::new();
        let node = Arc::new(Node { settings, engine, backend, events, server: builder.handle() });

        let limits = limits(&node.settings.clients);
        for listener in &node.settings.listeners {
            let node = Arc::clone(&node);
            let listener = Listener::from(listener.address).limits(limits);
            builder = builder.listen(listener, move || FrontDoor::pipeline(&node));
        }

        let address = node.settings.api.address;
        let api: TcpListener = neap::reactor::bind(address)
            .with_context(|| format!("cannot listen on {address} for the API"))?
            .into();
        let api_address = api.local_addr()?;
        let side = SideThread::start(runtime, Arc::clone(&node), api, requests)
            .context("cannot start the side thread")?;

        let server = builder.on_stop("API and engine", || side.stop()).start()?;
        log_start(&node.settings, server.local_addrs(), api_address);
        Ok(Self { server })
    }

    /// Blocks until a drain has begun and ended.
    pub(crate) fn wait(self) -> DrainReport {
        let server = self.server.handle();
        futures::executor::block_on(server.reached(Phase::Announce));
        let connections = server.progress().open;
        tracing::info!(connections, "draining; another signal skips the waiting");
        self.server.wait()
    }
}

/// The session closes a slow reader at `max_queue`, with a code. The channel's own cap, which also
/// charges for each queued entry, is only a backstop.
fn limits(clients: &settings::Clients) -> Limits {
    Limits::default().max_queued(clients.max_queue.0.saturating_mul(4).max(1 << 20))
}

fn log_start(settings: &Settings, listeners: &[SocketAddr], api: SocketAddr) {
    for address in listeners {
        tracing::info!("websocket listening on {address}");
    }
    tracing::info!("api listening on {api}");
    if let Some(address) = listeners.first().filter(|_| settings.dev) {
        tracing::info!("open http://{address}/ in two tabs to chat; Ctrl-C drains");
    }
    for warning in settings.warnings() {
        tracing::warn!("{warning}");
    }
}

impl From<&settings::Drain> for DrainSettings {
    fn from(drain: &settings::Drain) -> Self {
        Self::default()
            .announce(drain.announce)
            .rate(drain.rate)
            .interval(drain.interval)
            .grace(drain.grace)
            .settle(drain.settle)
            .stop(drain.stop)
            .deadline(drain.deadline)
    }
}
