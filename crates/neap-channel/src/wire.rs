use std::fmt;
use std::net::SocketAddr;
use std::time::Instant;

use crate::state::State;
use crate::{ByteStage, CloseReason, Error, Flushed, Payload, Stage, TlsInfo};

/// The way from a stage towards the socket, and the connection as a stage may see it.
pub struct Wire<'a> {
    pub(crate) state: &'a mut State,
    pub(crate) sink: &'a mut dyn Sink,
    pub(crate) now: Instant,
}

impl Wire<'_> {
    /// Passes bytes to the next stage outwards, or queues them for the socket.
    #[inline]
    pub fn write<'p>(&mut self, bytes: impl Into<Payload<'p>>) {
        self.sink.write(self.state, bytes.into());
    }

    /// The time at which this round began.
    #[inline]
    pub fn now(&self) -> Instant {
        self.now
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
        Wire { state: self.state, sink: self.sink, now: self.now }
    }

    /// Flushes `stage` and everything beyond it, and marks that point of the output.
    pub(crate) fn receipt(&mut self, stage: &mut impl Stage) -> Flushed {
        match stage.flush(self) {
            Ok(()) => self.sink.receipt(self.state),
            Err(error) => {
                self.fail(error);
                Flushed::failed()
            }
        }
    }

    /// Lends out `stage` as the write path of whatever lies inside it.
    #[inline]
    pub(crate) fn through<S: ByteStage>(&mut self, stage: &mut S, inside: impl FnOnce(&mut Wire)) {
        let sink = &mut Through { stage, sink: self.sink, now: self.now };
        inside(&mut Wire { state: self.state, sink, now: self.now });
    }
}

impl fmt::Debug for Wire<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Wire").field("state", &self.state).finish_non_exhaustive()
    }
}

/// Takes outgoing bytes: a stage that is lent out, or the socket's end of the pipeline.
pub(crate) trait Sink {
    fn write(&mut self, state: &mut State, bytes: Payload<'_>);
    fn receipt(&mut self, state: &mut State) -> Flushed;
}

struct Through<'a, S> {
    stage: &'a mut S,
    sink: &'a mut dyn Sink,
    now: Instant,
}

impl<S: ByteStage> Sink for Through<'_, S> {
    fn write(&mut self, state: &mut State, bytes: Payload<'_>) {
        let mut wire = Wire { state, sink: self.sink, now: self.now };
        if let Err(error) = self.stage.encode(bytes, &mut wire) {
            // The stream has a hole now, so nothing may follow.
            state.abort(CloseReason::Error(error));
        }
    }

    fn receipt(&mut self, state: &mut State) -> Flushed {
        Wire { state, sink: self.sink, now: self.now }.receipt(self.stage)
    }
}
