use std::fmt;
use std::net::SocketAddr;
use std::time::Instant;

use crate::batch::Batch;
use crate::state::{Outflow, State};
use crate::{ByteStage, CloseReason, Error, Flushed, Payload, Result, Stage, TlsInfo};

/// The way from a stage towards the socket, and the connection as a stage may see it.
pub struct Wire<'a> {
    pub(crate) state: &'a mut State,
    pub(crate) sink: &'a mut dyn Sink,
    pub(crate) batch: &'a mut Batch,
    /// Whether no stage lies between this wire and the socket.
    pub(crate) is_outermost: bool,
    pub(crate) now: Instant,
}

impl Wire<'_> {
    /// Passes bytes to the next stage outwards, or queues them for the socket. Bytes that are
    /// written after [`Stage::close`] are dropped.
    #[inline(always)]
    pub fn write<'p>(&mut self, bytes: impl Into<Payload<'p>>) {
        if matches!(self.state.outflow, Outflow::Flushing | Outflow::Shut) {
            return;
        }
        let bytes = bytes.into();
        // Most writes are small, and a dynamic call would cost more than their copy.
        if !(self.is_outermost && self.batch.try_add(&bytes)) {
            self.sink.write(self.state, self.batch, bytes);
        }
    }

    /// The time at which this round began.
    #[inline]
    pub fn now(&self) -> Instant {
        self.now
    }

    /// Stops the whole pipeline's reading until `instant`, as
    /// [`Context::pause_until`](crate::Context::pause_until) does. Then each stage is asked to
    /// decode again.
    #[inline]
    pub fn pause_until(&mut self, instant: Instant) {
        if instant > self.now {
            (self.state.held, self.state.stalled) = (true, true);
            let resume_at = &mut self.state.ensure_timers().resume_at;
            *resume_at = Some(instant).max(*resume_at);
        }
    }

    /// Says that the protocol's input has ended, as a WebSocket close frame does. It then counts
    /// as the peer's EOF.
    pub fn end_input(&mut self) {
        self.state.end_input();
    }

    /// Closes the connection gracefully, for an error that no handler could recover from.
    pub fn fail(&mut self, error: impl Into<Error>) {
        self.state.close(CloseReason::Error(error.into()), self.now);
    }

    /// The peer's address, unless the transport has none.
    pub fn peer_addr(&self) -> Option<SocketAddr> {
        self.state.peer
    }

    /// This side's address, unless the transport has none. Each call asks the kernel.
    pub fn local_addr(&self) -> Option<SocketAddr> {
        self.sink.local_addr()
    }

    /// Replaces the peer's address with that of the client behind a proxy.
    pub fn set_peer_addr(&mut self, address: SocketAddr) {
        self.state.peer = Some(address);
    }

    /// Records the outcome of a TLS handshake, for [`Context::tls`](crate::Context::tls).
    pub fn set_tls(&mut self, info: TlsInfo) {
        self.state.rare().tls = Some(info);
    }

    #[inline]
    pub(crate) fn reborrow(&mut self) -> Wire<'_> {
        Wire { state: self.state, sink: self.sink, batch: self.batch, ..*self }
    }

    /// Flushes `stage` and everything beyond it, and marks that point of the output.
    pub(crate) fn flush_future(&mut self, stage: &mut impl Stage) -> Flushed {
        self.flush(stage);
        self.sink.flush_future(self.state, self.batch)
    }

    /// Has `stage` write what it holds.
    #[inline]
    pub(crate) fn flush(&mut self, stage: &mut impl Stage) {
        let flushed = stage.flush(self);
        self.abort_on_error(flushed);
    }

    /// A stage that cannot write what it accepted leaves a hole in the stream, so nothing may follow.
    #[inline]
    pub(crate) fn abort_on_error(&mut self, written: Result) {
        if let Err(error) = written {
            self.state.abort(CloseReason::Error(error));
        }
    }

    /// Lends out `stage` as the write path of whatever lies inside it.
    #[inline]
    pub(crate) fn through<S: ByteStage>(&mut self, stage: &mut S, inside: impl FnOnce(&mut Wire)) {
        let Self { is_outermost, now, .. } = *self;
        let sink = &mut Through { stage, sink: self.sink, is_outermost, now };
        inside(&mut Wire { state: self.state, sink, batch: self.batch, is_outermost: false, now });
    }
}

impl fmt::Debug for Wire<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Wire").field("state", &self.state).finish_non_exhaustive()
    }
}

/// Takes outgoing bytes: a stage that is lent out, or the socket's end of the pipeline.
pub(crate) trait Sink {
    fn write(&mut self, state: &mut State, batch: &mut Batch, bytes: Payload<'_>);
    fn flush_future(&mut self, state: &mut State, batch: &mut Batch) -> Flushed;
    fn local_addr(&self) -> Option<SocketAddr>;
}

struct Through<'a, S> {
    stage: &'a mut S,
    sink: &'a mut dyn Sink,
    is_outermost: bool,
    now: Instant,
}

impl<S: ByteStage> Sink for Through<'_, S> {
    fn write(&mut self, state: &mut State, batch: &mut Batch, bytes: Payload<'_>) {
        let mut wire =
            Wire { state, sink: self.sink, batch, is_outermost: self.is_outermost, now: self.now };
        let encoded = self.stage.encode(bytes, &mut wire);
        wire.abort_on_error(encoded);
    }

    fn flush_future(&mut self, state: &mut State, batch: &mut Batch) -> Flushed {
        Wire { state, sink: self.sink, batch, is_outermost: self.is_outermost, now: self.now }
            .flush_future(self.stage)
    }

    fn local_addr(&self) -> Option<SocketAddr> {
        self.sink.local_addr()
    }
}
