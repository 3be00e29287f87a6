use std::fmt;
use std::net::SocketAddr;
use std::panic::AssertUnwindSafe;
use std::time::{Duration, Instant};

use futures::FutureExt;
use futures::future::abortable;

use crate::cancel::Cancellable;
use crate::mail::Content;
use crate::pipeline::Scope;
use crate::state::{Lifecycle, Notice, Outflow};
use crate::{
    Canceller, ChannelError, CloseReason, Flushed, Handle, Handler, Idle, Outgoing, Pipeline,
    Result, Stage, TlsInfo, Wire,
};

/// A handler's view of its connection, for the length of one callback.
pub struct Context<'a, H: Handler> {
    pub(crate) stage: &'a mut H::Stage,
    pub(crate) wire: Wire<'a>,
    pub(crate) scope: &'a mut Scope<H::Event>,
}

/// Writing and closing.
impl<H: Handler> Context<'_, H> {
    /// Encodes and queues a message. There is nothing to flush: output is sent when this round of
    /// reads or events ends.
    ///
    /// It fails if the message cannot be encoded, or if output has ended.
    #[inline]
    pub fn write<'m>(&mut self, message: impl Into<Outgoing<'m, H>>) -> Result {
        if self.wire.state.outflow == Outflow::Open {
            self.stage.encode(message.into(), &mut self.wire)?;
            if self.wire.state.outflow != Outflow::Failed {
                return Ok(());
            }
        }
        Err(ChannelError::Closed.into())
    }

    /// A future for the moment when the kernel has taken everything written so far.
    pub fn flushed(&mut self) -> Flushed {
        self.wire.flush_future(self.stage)
    }

    /// Whether the peer keeps up, by the [water marks](crate::Limits::water_marks). If not, stop
    /// producing until [`Handler::writability`].
    #[inline]
    pub fn is_writable(&self) -> bool {
        !self.wire.state.unwritable && self.wire.state.outflow == Outflow::Open
    }

    /// The bytes that the kernel has refused so far. In [`Handler::closed`], those never sent.
    #[inline]
    pub fn queued(&self) -> usize {
        self.wire.state.unsent()
    }

    /// Closes gracefully: sends what is queued, ends output, and discards input until the peer's
    /// EOF, all within the [linger time](crate::Limits::linger).
    pub fn close(&mut self) {
        self.wire.state.close(self.wire.state.orderly_reason(), self.wire.now);
    }

    /// Ends output once what is queued has been sent, and goes on reading. The connection closes
    /// when input has ended too.
    pub fn close_output(&mut self) {
        self.wire.state.end_output();
    }

    /// Closes at once. Output that the kernel has not taken is dropped.
    pub fn abort(&mut self) {
        self.wire.state.abort(CloseReason::Aborted);
    }

    /// Whether the connection is closing or closed.
    pub fn is_closing(&self) -> bool {
        self.wire.state.lifecycle != Lifecycle::Open
    }
}

/// Reading, time and change.
impl<H: Handler> Context<'_, H> {
    /// Delivers no further message until [`resume`](Self::resume), and leaves the socket unread, so
    /// that TCP slows the peer down. The peer's EOF waits too.
    pub fn pause(&mut self) {
        self.wire.state.paused = true;
    }

    /// Undoes [`pause`](Self::pause). Messages that the stages hold come first.
    pub fn resume(&mut self) {
        self.wire.state.paused = false;
    }

    /// Pauses reading until `instant`, unless that has passed. Of several such pauses the longest
    /// counts, and [`resume`](Self::resume) ends none of them. See [`Limiter`](crate::Limiter).
    #[inline]
    pub fn pause_until(&mut self, instant: Instant) {
        self.wire.pause_until(instant);
    }

    /// The time at which this round began.
    #[inline]
    pub fn now(&self) -> Instant {
        self.wire.now
    }

    /// Sets or clears the time at which [`Handler::timeout`] is called. Moving it later is nearly
    /// free, so that can be done for each message.
    #[inline]
    pub fn set_deadline(&mut self, deadline: impl Into<Option<Instant>>) {
        self.wire.state.deadline = deadline.into();
    }

    /// Has [`Handler::idle`] called after each `interval` of this `kind` of silence, counted from
    /// now. `None` or zero turns it off. The three kinds are independent.
    ///
    /// Activity is bytes on the socket, even those of an unfinished message; to bound the wait for
    /// a whole one, use [`set_deadline`](Self::set_deadline). While this side has stopped reading,
    /// only [`Idle::Writer`] counts, and the other two start afresh when reading resumes.
    pub fn set_idle(&mut self, kind: Idle, interval: impl Into<Option<Duration>>) {
        self.wire.state.ensure_timers().set_idle(kind, interval.into(), self.wire.now);
    }

    /// Aborts the connection, with [`CloseReason::WriteTimeout`], once output has waited for
    /// `timeout` without the kernel taking any of it. `None` or zero turns it off. During a graceful
    /// close, the [linger time](crate::Limits::linger) applies instead.
    pub fn set_write_timeout(&mut self, timeout: impl Into<Option<Duration>>) {
        self.wire.state.ensure_timers().set_write_timeout(timeout.into(), self.wire.now);
    }

    /// The handler's stage, whose settings can be changed between messages.
    #[inline]
    pub fn stage(&mut self) -> &mut H::Stage {
        self.stage
    }

    /// Replaces this handler and its stage when the callback returns. Stages nearer the socket
    /// stay, and undecoded bytes follow.
    ///
    /// This handler is dropped without [`Handler::closed`], and its deadline, idle intervals, write
    /// timeout and [`pause`](Self::pause) are cleared. Handles and groups reach the new one, even
    /// before a handshake of its own lets it be active.
    pub fn upgrade<P: Pipeline<Event = H::Event>>(&mut self, pipeline: P) {
        self.scope.replacement = Some(Box::new(pipeline.into_node()));
    }
}

/// Futures. They run on the connection's loop and need not be `Send`. A drain waits for each.
/// Unless it is cancellable, it runs to its end even if the connection closes first.
impl<H: Handler> Context<'_, H> {
    /// Pauses reading until `future` has finished, and delivers its output to [`Handler::event`].
    /// Other events and writes go on meanwhile.
    pub fn wait(&mut self, future: impl Future<Output = H::Event> + 'static) {
        self.start(future.map(|event| Content::Finished { event, waited: true }), true);
    }

    /// Like [`wait`](Self::wait), but reading goes on, up to a [limit](crate::Limits::max_futures).
    pub fn spawn(&mut self, future: impl Future<Output = H::Event> + 'static) {
        self.start(future.map(|event| Content::Finished { event, waited: false }), false);
    }

    /// Like [`wait`](Self::wait), for a future that is of no use without the peer, such as a wait for
    /// a key to appear. It is dropped when it is cancelled, when the connection begins to close, or
    /// when the peer leaves. In the last case the connection closes, and unread input is discarded.
    ///
    /// A peer that ends its output has left, even if it still reads. While the peer stays, a drain
    /// waits for the future as for any other, so cancel a long one in [`Handler::drain`].
    ///
    /// ```
    /// use neap_channel::{Context, Handler, MemoryChannel, Raw, Result};
    ///
    /// struct LongPoll;
    ///
    /// impl Handler for LongPoll {
    ///     type Stage = Raw;
    ///     type Event = ();
    ///
    ///     fn read(&mut self, cx: &mut Context<Self>, _: &[u8]) -> Result {
    ///         cx.wait_cancellable(std::future::pending());
    ///         Ok(())
    ///     }
    /// }
    ///
    /// let mut channel = MemoryChannel::new(LongPoll);
    /// channel.receive("anything new?");
    /// channel.receive_eof();
    /// assert_eq!(channel.close_reason().unwrap().label(), "peer");
    /// ```
    pub fn wait_cancellable(
        &mut self,
        future: impl Future<Output = H::Event> + 'static,
    ) -> Canceller {
        self.start_cancellable(future, true)
    }

    /// Like [`wait_cancellable`](Self::wait_cancellable), but reading goes on, and the peer's leaving
    /// only drops the future.
    pub fn spawn_cancellable(
        &mut self,
        future: impl Future<Output = H::Event> + 'static,
    ) -> Canceller {
        self.start_cancellable(future, false)
    }

    /// Runs work that the connection does not wait for, such as a last write to a database. A
    /// panic there ends the work and leaves the connection alone.
    pub fn detach(&mut self, future: impl Future<Output = ()> + 'static) {
        self.scope.host.spawn(AssertUnwindSafe(future).catch_unwind().map(drop).boxed_local());
    }

    /// Whether the output of a [`wait`](Self::wait) or [`spawn`](Self::spawn) is still to come.
    pub fn is_awaiting(&self) -> bool {
        self.wire.state.running > 0
    }

    fn start_cancellable(
        &mut self,
        future: impl Future<Output = H::Event> + 'static,
        waited: bool,
    ) -> Canceller {
        let (future, abort) = abortable(future);
        let cancellables = self.wire.state.rare().cancellables.get_or_insert_default();
        let id = cancellables.insert(Cancellable { abort: abort.clone(), waited });
        self.start(
            future.map(move |output| Content::Cancellable { event: output.ok(), id }),
            waited,
        );
        Canceller(abort)
    }

    fn start(&mut self, future: impl Future<Output = Content<H::Event>> + 'static, waited: bool) {
        let state = &mut *self.wire.state;
        state.waiting += u32::from(waited);
        state.running += 1;
        state.saturated = state.running >= self.scope.host.limits.max_futures;
        let handle = self.handle();
        self.detach(async move {
            handle.post(AssertUnwindSafe(future).catch_unwind().await.unwrap_or(Content::Panicked));
        });
    }
}

/// Facts about the connection.
impl<H: Handler> Context<'_, H> {
    /// A handle by which any thread can send events to this connection.
    pub fn handle(&mut self) -> Handle<H::Event> {
        self.scope.handle()
    }

    /// The peer's address, unless the transport has none.
    pub fn peer_addr(&self) -> Option<SocketAddr> {
        self.wire.state.peer
    }

    /// This side's address, unless the transport has none. Each call asks the kernel.
    pub fn local_addr(&self) -> Option<SocketAddr> {
        self.wire.local_addr()
    }

    /// What the TLS handshake established, if there was one.
    pub fn tls(&self) -> Option<&TlsInfo> {
        self.wire.state.rare.as_ref()?.tls.as_ref()
    }

    /// Whether [`Handler::drain`] has been called.
    pub fn is_draining(&self) -> bool {
        self.wire.state.notice != Notice::None
    }
}

impl<H: Handler> fmt::Debug for Context<'_, H> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Context").field("state", &self.wire.state).finish_non_exhaustive()
    }
}
