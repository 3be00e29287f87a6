//! The API's own address: its listener, and the handler of its connections.

use std::net::TcpListener;
use std::sync::Arc;
use std::time::{Duration, Instant};

use neap::codec::http::{HttpServer, RequestPart};
use neap::codec::tls::{Tls, TlsAcceptor};
use neap::{BoxPipeline, Context, Drain, Handler, Limits, Listener, Result, ServerBuilder};

use super::context::Api;
use super::exchange::Exchange;
use super::keyless::KeylessEntry;
use crate::hub::Event;

/// The most output that a connection may have queued. It is well above the largest answer.
pub(crate) const MAX_QUEUED: usize = 256 << 20;

/// Longer than HTTP clients and balancers keep an idle connection, so that they close it first.
const IDLE_TIMEOUT: Duration = Duration::from_secs(15 * 60);

/// Begins a connection's exported state. A client's state is Protobuf, and cannot begin with a zero.
const STATE_PREFIX: &[u8] = b"\0api";

/// Follows [`STATE_PREFIX`]. The next byte is 1 if the connection has shown the key. A 1 after that
/// means TLS, and any further bytes are ignored.
const STATE_VERSION: u8 = 1;

/// The stage of a connection that may carry API calls.
pub(crate) fn stage() -> HttpServer {
    HttpServer::new().idle_timeout(IDLE_TIMEOUT)
}

pub(crate) fn listen(
    server: ServerBuilder,
    api: &Arc<Api>,
    socket: TcpListener,
    tls: Option<TlsAcceptor>,
) -> ServerBuilder {
    let listener = Listener::from(socket).admin(api.keyless.max_api_sockets);
    let listener = listener.limits(Limits::default().max_queued(MAX_QUEUED));
    let api = Arc::clone(api);
    let open = move || {
        let (entry, track) = api.keyless.entry();
        (ApiConnection::new(&api, Some(entry)), track)
    };
    match tls {
        None => server.listen_with_handle(listener, move || {
            let (connection, track) = open();
            ((stage(), connection), track)
        }),
        Some(tls) => server.listen_with_handle(listener, move || {
            let (connection, track) = open();
            ((tls.accept(), stage(), connection), track)
        }),
    }
}

/// The pipeline for a predecessor's connection, or `None` if `state` is not an API connection's.
pub(crate) fn import(api: &Arc<Api>, state: &[u8]) -> Option<anyhow::Result<BoxPipeline<Event>>> {
    let &[STATE_VERSION, key_flag, ref rest @ ..] = state.strip_prefix(STATE_PREFIX)? else {
        return Some(Err(anyhow::anyhow!("an API connection's state has an unknown format")));
    };
    let exchange = Exchange::new(Arc::clone(api), key_flag == 1);
    let is_tls = rest.first() == Some(&1);
    let connection = ApiConnection { exchange, is_tls, ..ApiConnection::new(api, None) };
    Some(Ok(match is_tls {
        true => BoxPipeline::new((Tls::moved(), stage(), connection)),
        false => BoxPipeline::new((stage(), connection)),
    }))
}

struct ApiConnection {
    api: Arc<Api>,
    exchange: Exchange,
    /// Held until a request has shown the key.
    keyless: Option<KeylessEntry>,
    is_tls: bool,
}

impl ApiConnection {
    fn new(api: &Arc<Api>, keyless: Option<KeylessEntry>) -> Self {
        let (exchange, is_tls) =
            (Exchange::new(Arc::clone(api), false), api.settings.api.tls.is_some());
        Self { api: Arc::clone(api), exchange, keyless, is_tls }
    }
}

impl Handler for ApiConnection {
    type Stage = HttpServer;
    type Event = Event;

    fn read(&mut self, cx: &mut Context<Self>, part: RequestPart) -> Result {
        self.exchange.read(cx, part)?;
        self.keyless.take_if(|_| self.exchange.has_shown_key());
        Ok(())
    }

    fn event(&mut self, cx: &mut Context<Self>, _: Event) -> Result {
        self.exchange.event(cx)
    }

    fn timeout(&mut self, cx: &mut Context<Self>) -> Result {
        self.exchange.timeout(cx)
    }

    fn writability(&mut self, cx: &mut Context<Self>) -> Result {
        self.exchange.writability(cx);
        Ok(())
    }

    fn drain(&mut self, cx: &mut Context<Self>) -> Result<Drain> {
        self.exchange.drain(cx)
    }

    fn export(&self, _: Instant) -> Option<Vec<u8>> {
        let has_shown_key = self.exchange.has_shown_key().into();
        let tls_flag: &[u8] = if self.is_tls { &[1] } else { &[] };
        self.exchange
            .can_move()
            .then(|| [STATE_PREFIX, &[STATE_VERSION, has_shown_key], tls_flag].concat())
    }

    fn imported(&mut self, cx: &mut Context<Self>) -> Result {
        self.exchange.imported(cx);
        if !self.exchange.has_shown_key() {
            let (entry, track) = self.api.keyless.entry();
            self.keyless = Some(entry);
            track(cx.handle());
        }
        Ok(())
    }
}
