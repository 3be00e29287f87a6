use std::fmt;
use std::hint::black_box;
use std::net::SocketAddr;
use std::rc::Rc;
use std::time::Instant;

use super::{Batch, Host, Round, Transport};
use crate::pipeline::{Node, Scope, earliest};
use crate::state::{Activation, Inflow, Lifecycle, Notice, State};
use crate::{CloseReason, Handle, Limits, Pipeline};

/// One connection's pipeline and state, without its transport.
pub struct Channel<P: Pipeline> {
    pub(crate) state: State,
    pub(super) scope: Scope<P::Event>,
    pub(super) node: P::Node,
}

impl<P: Pipeline> Channel<P> {
    /// A channel whose first round must begin with [`Round::start`]. Its mail comes addressed to
    /// `key`, which no other open channel of `host` may have.
    pub fn new(pipeline: P, host: Rc<Host<P::Event>>, key: u32, peer: Option<SocketAddr>) -> Self {
        Self {
            state: State { peer, ..State::default() },
            scope: Scope { host, key, handle: None, replacement: None },
            node: pipeline.into_node(),
        }
    }

    /// Opens a round. None may be opened once the channel [is closed](Self::is_closed).
    #[inline]
    pub fn round<'a>(
        &'a mut self,
        transport: &'a mut dyn Transport,
        batch: &'a mut Batch,
        now: Instant,
    ) -> Round<'a, P> {
        Round::new(self, transport, batch, now)
    }

    /// Reads what a round is about to need, so that it is in the cache by then.
    #[inline]
    pub fn prefetch(&self) {
        black_box((self.state.lifecycle, self.sent(), self.scope.key));
        self.node.prefetch();
    }

    /// Whether it would read, if the transport had something.
    #[inline]
    pub fn wants_input(&self) -> bool {
        let state = &self.state;
        match state.lifecycle {
            Lifecycle::Open => state.inflow == Inflow::Open && state.is_reading(),
            Lifecycle::Closing => !state.peer_done,
            Lifecycle::Closed => false,
        }
    }

    /// Whether it would write, if the transport had room.
    #[inline]
    pub fn has_output(&self) -> bool {
        !self.state.outbound.is_empty()
    }

    /// When it needs a round with [`Round::timeout`]. Any round may change this.
    #[inline]
    pub fn deadline(&self) -> Option<Instant> {
        match self.state.lifecycle {
            Lifecycle::Open if self.state.frozen => None,
            Lifecycle::Open => {
                let set = earliest(self.state.deadline, self.node.deadline());
                let Some(timers) = self.state.timers() else { return set };
                earliest(earliest(set, timers.deadline(self.has_output())), self.linger_end())
            }
            Lifecycle::Closing => self.linger_end(),
            Lifecycle::Closed => None,
        }
    }

    pub(crate) fn limits(&self) -> Limits {
        self.scope.host.limits
    }

    pub(super) fn linger_end(&self) -> Option<Instant> {
        let since = self.state.timers()?.closing_since?;
        since.checked_add(self.scope.host.limits.linger).filter(|_| !self.is_notified())
    }

    /// Whether every stage has finished its handshake, so that [`active`](crate::Handler::active)
    /// has been called. It stays true through upgrades and after the end.
    pub fn is_active(&self) -> bool {
        self.state.activation == Activation::Active
    }

    /// Whether it has answered [`Round::drain`] with a notice.
    pub fn is_notified(&self) -> bool {
        self.state.notice == Notice::Given
    }

    /// Whether it is closing or closed.
    pub fn is_closing(&self) -> bool {
        self.state.lifecycle != Lifecycle::Open
    }

    /// Whether it has ended. The driver then drops it and closes the transport.
    #[inline]
    pub fn is_closed(&self) -> bool {
        self.state.lifecycle == Lifecycle::Closed
    }

    /// Why it ended, once it has.
    pub fn close_reason(&self) -> Option<&CloseReason> {
        self.state.reason().filter(|_| self.is_closed())
    }

    /// Gives up the [`close_reason`](Self::close_reason), which is `None` from then on.
    pub fn take_close_reason(&mut self) -> Option<CloseReason> {
        if self.is_closed() { self.state.rare.as_mut()?.reason.take() } else { None }
    }

    /// How many bytes the transport has taken so far.
    pub fn sent(&self) -> u64 {
        self.state.outbound.sent()
    }

    /// How many bytes are queued or, once it has ended, were never sent.
    pub fn unsent(&self) -> usize {
        self.state.unsent()
    }

    /// The peer's address, as the stages last set it.
    pub fn peer_addr(&self) -> Option<SocketAddr> {
        self.state.peer
    }

    /// A handle to it.
    pub fn handle(&mut self) -> Handle<P::Event> {
        let handle = self.scope.handle();
        if self.is_closed() {
            handle.mark_closed();
        }
        handle
    }
}

impl<P: Pipeline> fmt::Debug for Channel<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Channel").field("state", &self.state).finish_non_exhaustive()
    }
}
