use std::io;
use std::net::SocketAddr;
use std::time::Instant;

use crate::cancel::Cancellables;
use crate::outbound::Outbound;
use crate::timers::Timers;
use crate::{CloseReason, TlsInfo};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Lifecycle {
    #[default]
    Open,
    /// The handler hears nothing more but `closed`, and input is discarded.
    Closing,
    Closed,
}

/// Whether the handler has been started.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Activation {
    /// The handler's `active` is still to be called.
    #[default]
    Pending,
    /// The handler was active in another process, so `imported` will be called instead of `active`.
    Imported,
    Active,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Inflow {
    #[default]
    Open,
    /// Nothing more will come, but stages may still hold messages.
    Ended,
    /// The handler has been told of the end.
    Done,
    /// Reading has stopped for good after bad input, and output stays open.
    Failed,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Outflow {
    #[default]
    Open,
    /// The handler has finished writing, and the stages have yet to write their closing bytes.
    Ending,
    /// Only the backlog is left to send.
    Flushing,
    Shut,
    Failed,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Notice {
    #[default]
    None,
    Asked,
    /// The peer has been told, and the handler finishes its work.
    Finishing,
    Given,
}

/// Everything about a connection that does not depend on its pipeline's types.
#[derive(Debug, Default)]
pub(crate) struct State {
    pub(crate) peer: Option<SocketAddr>,
    pub(crate) deadline: Option<Instant>,
    pub(crate) outbound: Outbound,
    pub(crate) rare: Option<Box<Rare>>,
    /// Futures whose result is still to be delivered, and how many of those pause reading.
    pub(crate) running: u32,
    pub(crate) waiting: u32,
    pub(crate) lifecycle: Lifecycle,
    pub(crate) inflow: Inflow,
    pub(crate) outflow: Outflow,
    pub(crate) notice: Notice,
    pub(crate) activation: Activation,
    /// The transport has reported EOF.
    pub(crate) peer_done: bool,
    pub(crate) paused: bool,
    /// Reading is paused until [`Timers::resume_at`].
    pub(crate) held: bool,
    /// A hand-over has stopped reading and time.
    pub(crate) frozen: bool,
    /// `running` is at its limit.
    pub(crate) saturated: bool,
    /// Decoding stopped early, so stages may hold messages that no further read would bring out.
    pub(crate) stalled: bool,
    /// The handler's `read_complete` is still to be called.
    pub(crate) has_read: bool,
    pub(crate) unwritable: bool,
    /// It is unwritable, and [`Limits::back_pressure`](crate::Limits::back_pressure) is on.
    pub(crate) backed_up: bool,
    /// A codec has been found to give a message even for no input.
    pub(crate) codec_passes_through: bool,
    pub(crate) writability_changed: bool,
}

const _: () = assert!(size_of::<State>() <= 96, "every idle connection holds one");

/// The state that an open plain-text connection does not need. It is allocated on first use.
#[derive(Debug, Default)]
pub(crate) struct Rare {
    pub(crate) tls: Option<TlsInfo>,
    pub(crate) reason: Option<CloseReason>,
    /// Boxed again, so that a TLS connection does not pay for them.
    pub(crate) timers: Option<Box<Timers>>,
    pub(crate) cancellables: Option<Box<Cancellables>>,
    pub(crate) unsent: usize,
}

impl State {
    /// Whether the next message may go to the handler.
    #[inline]
    pub(crate) fn is_reading(&self) -> bool {
        self.lifecycle == Lifecycle::Open
            && !(self.paused | self.held | self.frozen | self.saturated | self.writability_changed)
            && !self.backed_up
            && self.waiting == 0
    }

    /// Like [`Self::is_reading`], and if not, remembers that decoding has to be taken up again.
    #[inline]
    pub(crate) fn may_decode(&mut self) -> bool {
        let reading = self.is_reading();
        self.stalled |= !reading;
        reading
    }

    pub(crate) fn rare(&mut self) -> &mut Rare {
        self.rare.get_or_insert_default()
    }

    #[inline]
    pub(crate) fn timers(&self) -> Option<&Timers> {
        self.rare.as_ref()?.timers.as_deref()
    }

    #[inline]
    pub(crate) fn timers_mut(&mut self) -> Option<&mut Timers> {
        self.rare.as_mut()?.timers.as_deref_mut()
    }

    pub(crate) fn ensure_timers(&mut self) -> &mut Timers {
        self.rare().timers.get_or_insert_default()
    }

    /// Whether a future is running that the peer's leaving would cancel.
    #[inline]
    pub(crate) fn has_cancellable(&self) -> bool {
        self.running > 0
            && self
                .rare
                .as_ref()
                .and_then(|rare| rare.cancellables.as_ref())
                .is_some_and(|it| it.is_any_running())
    }

    pub(crate) fn reason(&self) -> Option<&CloseReason> {
        self.rare.as_ref()?.reason.as_ref()
    }

    /// Output that is still queued, or was dropped unsent.
    pub(crate) fn unsent(&self) -> usize {
        self.outbound.len() + self.rare.as_ref().map_or(0, |rare| rare.unsent)
    }

    /// The reason for a close that this side starts of its own accord.
    pub(crate) fn orderly_reason(&self) -> CloseReason {
        match (self.inflow, self.notice) {
            (_, Notice::Asked | Notice::Finishing | Notice::Given) => CloseReason::Drained,
            (Inflow::Done | Inflow::Failed, _) => CloseReason::Peer,
            _ => CloseReason::Local,
        }
    }

    pub(crate) fn end_input(&mut self) {
        if self.inflow == Inflow::Open {
            self.inflow = Inflow::Ended;
        }
    }

    /// Reads no more after bad input, and leaves output open. The close will report `reason`.
    pub(crate) fn fail_input(&mut self, reason: CloseReason) {
        (self.inflow, self.paused) = (Inflow::Failed, true);
        self.rare().reason.get_or_insert(reason);
    }

    pub(crate) fn end_output(&mut self) {
        self.outflow = self.outflow.max(Outflow::Ending);
    }

    pub(crate) fn close(&mut self, reason: CloseReason, now: Instant) {
        if self.lifecycle == Lifecycle::Open {
            self.lifecycle = Lifecycle::Closing;
            self.end_output();
            self.rare().reason.get_or_insert(reason);
            self.ensure_timers().closing_since.get_or_insert(now);
        }
    }

    pub(crate) fn abort(&mut self, reason: CloseReason) {
        if self.lifecycle != Lifecycle::Closed {
            self.lifecycle = Lifecycle::Closed;
            self.drop_output(reason);
        }
    }

    /// Input that has already arrived is still delivered: it may say why the peer left.
    pub(crate) fn fail_output(&mut self, error: io::Error, now: Instant) {
        self.drop_output(CloseReason::Io(error));
        self.ensure_timers().closing_since.get_or_insert(now);
    }

    fn drop_output(&mut self, reason: CloseReason) {
        // A failure after all output was sent keeps an orderly reason, unless the server cut the
        // close short.
        let harmless = self.outflow == Outflow::Shut
            && !matches!(reason, CloseReason::Forced | CloseReason::Shutdown);
        (self.outflow, self.backed_up) = (Outflow::Failed, false);
        let dropped = self.outbound.clear();
        let rare = self.rare();
        rare.unsent += dropped;
        if rare.reason.as_ref().is_none_or(|first| first.is_orderly() && !harmless) {
            rare.reason = Some(reason);
        }
    }
}
