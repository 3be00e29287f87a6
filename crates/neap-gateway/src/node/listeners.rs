//! Gives each listener its handlers, and joins those of the clients and the API for `api = true`.

use std::net::TcpListener;
use std::sync::Arc;
use std::time::Instant;

use neap::codec::http::{HttpServer, RequestPart};
use neap::{BoxPipeline, CloseReason, Context, Drain, Handler, Result, ServerBuilder};

use super::Node;
use crate::api::{self, Api, Exchange};
use crate::hub::Event;
use crate::transport::{self, HttpHandshake};

/// There is one of `sockets` for each listener in the settings. The API's listener comes after them.
pub(super) fn listen(
    mut server: ServerBuilder,
    node: &Node,
    sockets: Vec<TcpListener>,
    api_socket: TcpListener,
) -> ServerBuilder {
    let mut limits = transport::limits(&node.settings.clients);
    if node.settings.listeners.iter().any(|listener| listener.api) {
        // An API answer must fit. A session closes a slow client by itself, long before this.
        let max_queued = transport::max_queued(&node.settings.clients).max(api::MAX_QUEUED);
        limits = limits.max_queued(max_queued);
    }
    server = server.limits(limits).max_connections(node.shared.admission.max_sockets());
    for (index, socket) in sockets.into_iter().enumerate() {
        let (tls, api) = (node.certificates.of_listener(index), Arc::clone(&node.api));
        let with_api = move |handshake| SharedPort::pipeline(&api, handshake);
        server = transport::listen(server, &node.shared, index, socket, tls, with_api);
    }
    api::listen(server, &node.api, api_socket, node.certificates.of_api())
}

/// Builds the pipeline of any connection that a predecessor has exported.
pub(super) fn import(node: &Node, state: &[u8]) -> anyhow::Result<BoxPipeline<Event>> {
    if let Some(pipeline) = api::import(&node.api, state) {
        return pipeline;
    }
    let with_api = |handshake| SharedPort::pipeline(&node.api, handshake);
    transport::import(&node.shared, state, node.upgrades.takeover.lock().clients()?, with_api)
}

/// The first handler on a listener with `api = true`. It chooses anew for each request, because a
/// proxy may send a WebSocket handshake on a connection that has carried API calls.
struct SharedPort {
    handshake: HttpHandshake,
    /// Boxed, because a connection keeps the room for its first handler for life.
    exchange: Box<Exchange>,
}

impl SharedPort {
    fn pipeline(api: &Arc<Api>, handshake: HttpHandshake) -> (HttpServer, Self) {
        let stage = api::stage().head_timeout(api.settings.clients.login_timeout);
        let exchange = Exchange::on_client_listener(Arc::clone(api), handshake.has_shown_key());
        (stage, Self { handshake, exchange: Box::new(exchange) })
    }
}

impl Handler for SharedPort {
    type Stage = HttpServer;
    type Event = Event;

    fn read(&mut self, cx: &mut Context<Self>, part: RequestPart) -> Result {
        match part {
            RequestPart::Head(ref request) if !api::is_call(request) => {
                self.handshake.read_part(cx, part)
            }
            part if self.handshake.is_busy() => self.handshake.read_part(cx, part),
            part => {
                self.exchange.read(cx, part)?;
                if self.exchange.has_shown_key() {
                    self.handshake.note_key();
                }
                Ok(())
            }
        }
    }

    fn event(&mut self, cx: &mut Context<Self>, event: Event) -> Result {
        match event {
            Event::Forwarded(status) => self.handshake.forwarded(cx, status),
            _ => self.exchange.event(cx),
        }
    }

    fn writability(&mut self, cx: &mut Context<Self>) -> Result {
        self.exchange.writability(cx);
        Ok(())
    }

    fn drain(&mut self, cx: &mut Context<Self>) -> Result<Drain> {
        if self.handshake.has_post() { Ok(Drain::Busy) } else { self.exchange.drain(cx) }
    }

    /// Between requests it is exported as any connection that is not admitted yet.
    fn export(&self, now: Instant) -> Option<Vec<u8>> {
        self.handshake.export(now).filter(|_| self.exchange.can_move())
    }

    fn imported(&mut self, cx: &mut Context<Self>) -> Result {
        self.exchange.imported(cx);
        self.handshake.start_after_import(cx);
        Ok(())
    }

    fn timeout(&mut self, cx: &mut Context<Self>) -> Result {
        self.handshake.close_if_late(cx);
        Ok(())
    }

    fn closed(&mut self, cx: &mut Context<Self>, reason: &CloseReason) {
        transport::log_wrong_protocol(reason, cx.now());
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use neap::MemoryChannel;

    use super::*;
    use crate::node::{Parts, Upgrades, start};
    use crate::settings::Source;

    const API_SAMPLE: &[u8] = include_bytes!("upgrade/samples/api-connection-1.bin");

    /// Runs `test` on a loop, with a node whose only client listener has `api = true`.
    fn with_node(test: impl FnOnce(&Node) + Send + 'static) {
        let home = tempfile::tempdir().unwrap();
        let text = format!(
            "data_dir = '{}'\nthreads = 1\ndrain.announce = '0s'\napi.address = '127.0.0.1:0'\n\
             listeners = [{{ address = '127.0.0.1:0', api = true }}]",
            home.path().join("data").display()
        );
        let settings = Source { text, dev: true, ..Source::default() }.load().unwrap();
        let (node, server) =
            start(Default::default(), settings, Parts::default(), Upgrades::Never).unwrap();
        let executor = neap::executor::Builder::new().build().unwrap();
        let outcome = futures::executor::block_on(executor.call(move || test(&node)));
        futures::executor::block_on(executor.shutdown_gracefully(Duration::ZERO, Duration::ZERO));
        server.handle().drain();
        server.wait();
        outcome.unwrap();
    }

    fn pipeline(node: &Node, state: &[u8]) -> anyhow::Result<BoxPipeline<Event>> {
        let with_api = |handshake| SharedPort::pipeline(&node.api, handshake);
        api::import(&node.api, state).unwrap_or_else(|| {
            transport::import(&node.shared, state, &mut Default::default(), with_api)
        })
    }

    #[test]
    fn the_sample_of_an_api_connection_comes_back_whole_and_another_version_is_refused() {
        with_node(|node| {
            let with_addition = [API_SAMPLE, b"more"].concat();
            let channel = MemoryChannel::new(import(node, &with_addition).unwrap());
            let moved = channel.hand_over(|state| {
                assert_eq!(state, API_SAMPLE);
                Ok(import(node, state)?)
            });
            moved.unwrap();
            for unknown in [&b"\0api\x02\x01"[..], b"\0api\x01", b"\0api"] {
                let error = import(node, unknown).unwrap_err().to_string();
                assert!(error.contains("unknown format"), "{error}");
            }
        });
    }

    #[test]
    fn a_moved_caller_that_reads_nothing_is_cut_off() {
        with_node(|node| {
            // The added field replaces the sample's listener with this node's.
            let sample = include_bytes!("upgrade/samples/shared-port-1.bin");
            for state in [API_SAMPLE, &[&sample[..], b"\x2a\x0b127.0.0.1:0"].concat()] {
                let channel = MemoryChannel::new(pipeline(node, state).unwrap());
                let mut channel = channel.hand_over(|state| Ok(pipeline(node, state)?)).unwrap();
                channel.set_window(0);
                channel.receive("POST /api/nothing HTTP/1.1\r\nX-API-Key: neap-dev\r\n\r\n");
                channel.advance(Duration::from_secs(29));
                assert!(channel.queued() > 0 && channel.closing_reason().is_none());
                channel.advance(Duration::from_secs(2));
                let reason = channel.close_reason();
                assert!(matches!(reason, Some(CloseReason::WriteTimeout)), "{reason:?}");
            }
        });
    }
}
