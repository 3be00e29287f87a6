//! Reads a connection's API requests, runs their routes and writes the replies.

use std::sync::Arc;
use std::task::{self, Poll, Waker};
use std::time::{Duration, Instant};
use std::{mem, thread};

use futures::FutureExt;
use futures::channel::oneshot;
use neap::codec::http::{HttpServer, Request, RequestPart, ResponsePart};
use neap::{Context, Drain, Handler, Result};
use neap_engine::{About, Example};

use super::context::Api;
use super::reply::{JSON, Repeated, Reply, Whole};
use super::request::{ApiRequest, ERROR_MODE, Verb};
use super::routes::{self, Route};
use super::{key, successor, traceparent};
use crate::hub::Event;

/// A request's body may be this much over `clients.max_queue`, for a long broadcast or batch.
const BODY_ALLOWANCE: usize = 8 << 20;

/// A caller that takes nothing of a response for this long is cut off.
const WRITE_TIMEOUT: Duration = Duration::from_secs(30);

/// After a hand-over, a connection that was used this recently is not closed yet. Its next call may
/// be on the way, and would be lost.
const RECENT_USE: Duration = Duration::from_secs(1);

/// A handler that can contain an [`Exchange`].
pub(crate) trait HttpHandler: Handler<Stage = HttpServer, Event = Event> {}

impl<H: Handler<Stage = HttpServer, Event = Event>> HttpHandler for H {}

/// The API's side of one connection. A handler passes its callbacks on to this.
pub(crate) struct Exchange {
    api: Arc<Api>,
    state: State,
    /// Whether a refused request ends the connection.
    closes_on_refusal: bool,
    /// Whether any request so far had the key.
    has_shown_key: bool,
    last_used: Instant,
}

enum State {
    Idle,
    ReadingBody(&'static Route, ApiRequest),
    /// The reply is announced by [`Event::ApiReply`].
    Running {
        reply: oneshot::Receiver<Reply>,
        is_head: bool,
    },
    Repeating(Repeated),
    AwaitingDrainEnd(Box<dyn FnOnce() -> Vec<u8> + Send>),
}

impl Exchange {
    /// For the API's own address.
    pub(super) fn new(api: Arc<Api>, has_shown_key: bool) -> Self {
        let (state, last_used) = (State::Idle, Instant::now());
        Self { api, state, closes_on_refusal: false, has_shown_key, last_used }
    }

    /// For a client listener, where only a caller with the key may keep its connection.
    pub(crate) fn on_client_listener(api: Arc<Api>, has_shown_key: bool) -> Self {
        Self { closes_on_refusal: true, ..Self::new(api, has_shown_key) }
    }

    pub(crate) fn has_shown_key(&self) -> bool {
        self.has_shown_key
    }

    /// Only a connection between two requests moves in an upgrade. Any other finishes its request
    /// in this process, which passes it on to the successor.
    pub(crate) fn can_move(&self) -> bool {
        matches!(self.state, State::Idle)
    }

    /// A connection's timeouts do not move with it in an upgrade.
    pub(crate) fn imported(&self, cx: &mut Context<impl HttpHandler>) {
        cx.set_write_timeout(WRITE_TIMEOUT);
    }

    pub(crate) fn read(&mut self, cx: &mut Context<impl HttpHandler>, part: RequestPart) -> Result {
        let (bytes, is_last) = match part {
            RequestPart::Head(head) => return self.read_head(cx, &head),
            RequestPart::Body(bytes) => (bytes, false),
            RequestPart::End(bytes) => (bytes, true),
            _ => return Ok(()),
        };
        let max_body = self.max_body();
        let State::ReadingBody(_, request) = &mut self.state else { return Ok(()) };
        if request.body.len() + bytes.len() > max_body {
            return self.refuse(cx, body_too_long(max_body));
        }
        request.body.extend_from_slice(bytes);
        if is_last
            && let State::ReadingBody(route, request) = mem::replace(&mut self.state, State::Idle)
        {
            return self.run(cx, route, request, false);
        }
        Ok(())
    }

    fn read_head(&mut self, cx: &mut Context<impl HttpHandler>, head: &Request) -> Result {
        let has_key = key::is_presented(&self.api.settings, head);
        if !self.has_shown_key {
            cx.set_write_timeout(WRITE_TIMEOUT);
        }
        self.has_shown_key |= has_key;
        let (route, path) = match self.example(cx).during(|| routes::find(head, has_key)) {
            Ok(found) => found,
            Err(refusal) => return self.refuse(cx, refusal),
        };
        let wants_error_status = head.header(ERROR_MODE.0) == Some(ERROR_MODE.1);
        let request = ApiRequest {
            path,
            wants_error_status,
            traceparent: traceparent::of(head),
            body: Vec::new(),
        };
        if route.verb == Verb::Get {
            return self.run(cx, route, request, head.method() == "HEAD");
        }
        let max_body = self.max_body();
        let length = head.header("content-length").and_then(|text| text.parse::<usize>().ok());
        if length.is_some_and(|length| length > max_body) {
            return self.refuse(cx, body_too_long(max_body));
        }
        // The stage also counts chunk extensions, so its limit is only a backstop.
        cx.stage().set_max_body_bytes(max_body.saturating_mul(2));
        self.state = State::ReadingBody(route, request);
        Ok(())
    }

    /// A refusal during a call names the caller's address.
    fn example(&self, cx: &Context<impl HttpHandler>) -> Example {
        let about =
            About { address: cx.peer_addr().map(|it| it.ip().to_canonical()), ..About::default() };
        Example { about, tracer: self.api.methods.engine.tracer().clone() }
    }

    fn max_body(&self) -> usize {
        self.api.settings.clients.max_queue.0.saturating_add(BODY_ALLOWANCE)
    }

    /// Most calls finish at their first poll, and are then answered without a task or a wake-up.
    fn run(
        &mut self,
        cx: &mut Context<impl HttpHandler>,
        route: &'static Route,
        request: ApiRequest,
        is_head: bool,
    ) -> Result {
        let api = Arc::clone(&self.api);
        let mut running = Box::pin(self.example(cx).during_future(async move {
            match api.gate.enter().await {
                Some(_entered) => (route.run)(&api, &request).await,
                None => Box::pin(successor::forward(&api, route.verb, request)).await.into(),
            }
        }));
        if let Poll::Ready(reply) =
            running.poll_unpin(&mut task::Context::from_waker(Waker::noop()))
        {
            return self.reply(cx, reply, is_head);
        }
        let (sender, reply) = oneshot::channel();
        self.state = State::Running { reply, is_head };
        cx.wait(async move {
            _ = sender.send(running.await);
            Event::ApiReply
        });
        Ok(())
    }

    pub(crate) fn event(&mut self, cx: &mut Context<impl HttpHandler>) -> Result {
        let State::Running { reply, is_head } = &mut self.state else { return Ok(()) };
        let is_head = *is_head;
        reply.try_recv()?.map_or(Ok(()), |reply| self.reply(cx, reply, is_head))
    }

    fn reply(&mut self, cx: &mut Context<impl HttpHandler>, reply: Reply, is_head: bool) -> Result {
        let (content_type, state) = match reply {
            Reply::Whole(whole) => return self.write_whole(cx, whole),
            Reply::Blocking(work) => {
                let ((sender, reply), handle) = (oneshot::channel(), cx.handle());
                self.state = State::Running { reply, is_head };
                thread::Builder::new().name("neap-api".into()).spawn(move || {
                    _ = sender.send(work().into());
                    _ = handle.send(Event::ApiReply);
                })?;
                return Ok(());
            }
            Reply::Repeated(lines) => ("application/x-ndjson", State::Repeating(lines)),
            Reply::AtDrainEnd(body) => (JSON, State::AwaitingDrainEnd(body)),
        };
        cx.write(ResponsePart::head(Whole::new(200, content_type, "").into_response()))?;
        if is_head {
            self.state = State::Idle;
            return cx.write(ResponsePart::end());
        }
        self.state = state;
        self.timeout(cx)
    }

    fn refuse(&mut self, cx: &mut Context<impl HttpHandler>, refusal: Whole) -> Result {
        // After a hand-over, the successor may know a key or a route that this process does not.
        let closes = self.closes_on_refusal || self.api.gate.successor().is_some();
        self.write_whole(cx, if closes { refusal.closing() } else { refusal })
    }

    fn write_whole(&mut self, cx: &mut Context<impl HttpHandler>, whole: Whole) -> Result {
        (self.state, self.last_used) = (State::Idle, cx.now());
        cx.write(if cx.is_draining() { whole.closing() } else { whole }.into_response())
    }

    /// Writes the next line of a repeated reply.
    pub(super) fn timeout(&mut self, cx: &mut Context<impl HttpHandler>) -> Result {
        let State::Repeating(Repeated { interval, line, .. }) = &self.state else { return Ok(()) };
        cx.set_deadline(cx.now() + *interval);
        if cx.is_writable() { cx.write(ResponsePart::body(line())) } else { Ok(()) }
    }

    /// A caller that does not read its responses gets no further request read.
    pub(crate) fn writability(&self, cx: &mut Context<impl HttpHandler>) {
        if cx.is_writable() { cx.resume() } else { cx.pause() }
    }

    pub(crate) fn drain(&mut self, cx: &mut Context<impl HttpHandler>) -> Result<Drain> {
        match mem::replace(&mut self.state, State::Idle) {
            State::Repeating(Repeated { line, breaks_off, .. }) => {
                cx.write(ResponsePart::body(line()))?;
                if breaks_off {
                    // The connection is left open, so that it breaks off only when the node has stopped.
                    return Ok(Drain::Notified);
                }
                cx.write(ResponsePart::end())?;
            }
            State::AwaitingDrainEnd(body) => {
                cx.write(ResponsePart::body(body()))?;
                cx.write(ResponsePart::end())?;
            }
            State::Idle => {
                let has_begun = self.has_shown_key && !cx.stage().is_idle();
                let is_recent = cx.now().duration_since(self.last_used) < RECENT_USE;
                let may_call = self.has_shown_key || !self.closes_on_refusal;
                if has_begun || (may_call && is_recent && self.api.gate.successor().is_some()) {
                    return Ok(Drain::Busy);
                }
            }
            busy @ (State::ReadingBody(..) | State::Running { .. }) => {
                self.state = busy;
                return Ok(Drain::Busy);
            }
        }
        cx.close();
        Ok(Drain::Notified)
    }
}

fn body_too_long(max_body: usize) -> Whole {
    Whole::text(413, format!("the request body is over {max_body} bytes\n"))
}
