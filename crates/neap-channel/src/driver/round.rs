use std::io::{self, ErrorKind};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Instant;
use std::{fmt, mem};

use super::sender::Sender;
use super::{Batch, Channel, Mail, Transport};
use crate::mail::Content;
use crate::pipeline::{Node, Signal};
use crate::state::{Inflow, Lifecycle, Notice, Outflow, State};
use crate::timers::Timers;
use crate::{CloseReason, Drain, Pipeline, Wire};

/// Everything that happens to a channel in one go. Its output leaves together, in
/// [`finish`](Self::finish).
#[must_use = "a round must be finished"]
pub struct Round<'a, P: Pipeline> {
    channel: &'a mut Channel<P>,
    sender: Sender<'a>,
    batch: &'a mut Batch,
    now: Instant,
}

impl<'a, P: Pipeline> Round<'a, P> {
    #[inline]
    pub(super) fn new(
        channel: &'a mut Channel<P>,
        transport: &'a mut dyn Transport,
        batch: &'a mut Batch,
        now: Instant,
    ) -> Self {
        // A round that was never finished must not leak its bytes to another peer.
        batch.clear();
        let sender = Sender::new(transport, channel.scope.host.limits, now);
        Self { channel, sender, batch, now }
    }

    /// Starts the stages and then the handler.
    pub fn start(&mut self) {
        self.act(Signal::Start);
    }

    /// Reads once through `buffer`, if the channel wants input, and says how many bytes came.
    #[inline]
    pub fn read(&mut self, buffer: &mut [u8]) -> usize {
        while self.channel.wants_input() {
            match self.sender.transport.read(buffer) {
                Ok(0) => {
                    self.channel.state.peer_done = true;
                    self.channel.state.end_input();
                }
                Ok(count) => {
                    if self.channel.state.lifecycle == Lifecycle::Open {
                        if let Some(timers) = self.channel.state.timers_mut() {
                            timers.note_read(self.now);
                        }
                        self.act(Signal::Read(&mut buffer[..count]));
                    }
                    return count;
                }
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                Err(error) => self.abort(CloseReason::Io(error)),
            }
        }
        0
    }

    /// Delivers what the [`Inbox`](super::Inbox) had for this channel.
    #[inline]
    pub fn mail(&mut self, mail: Mail<P::Event>) {
        let state = &mut self.channel.state;
        match mail.0 {
            Content::Event(event) => self.act(Signal::Event(event)),
            Content::Finished { event, waited } => {
                self.count_finished(waited);
                self.act(Signal::Event(event));
            }
            Content::Cancellable { event, id } => self.finish_cancellable(event, id),
            Content::Panicked => state.abort(CloseReason::Panicked),
            Content::Close => state.close(state.orderly_reason(), self.now),
            Content::Abort => state.abort(CloseReason::Aborted),
        }
    }

    fn finish_cancellable(&mut self, event: Option<P::Event>, id: u32) {
        let cancellables = self.channel.state.rare().cancellables.as_mut();
        let Some(future) = cancellables.and_then(|it| it.remove(id)) else { return };
        self.count_finished(future.waited);
        match event.filter(|_| !future.abort.is_aborted()) {
            Some(event) => self.act(Signal::Event(event)),
            None => self.settle(),
        }
    }

    fn count_finished(&mut self, waited: bool) {
        let Channel { state, scope, .. } = &mut *self.channel;
        state.running -= 1;
        state.waiting -= u32::from(waited);
        state.saturated = state.running >= scope.host.limits.max_futures;
    }

    /// Cancels the cancellable futures if the connection or its peer is ending. Says whether it did.
    #[inline]
    fn cancel_if_ending(&mut self) -> bool {
        let state = &mut self.channel.state;
        let is_due = state.has_cancellable()
            && (state.lifecycle != Lifecycle::Open
                || state.inflow != Inflow::Open
                || self.sender.transport.is_read_closed());
        // The messages behind a wait must not run as if it had been answered.
        if is_due && state.rare().cancellables.as_ref().is_some_and(|it| it.cancel_all()) {
            state.close(CloseReason::Peer, self.now);
        }
        is_due
    }

    /// Acts on the deadlines that have passed, if any.
    pub fn timeout(&mut self) {
        if self.channel.linger_end().is_some_and(|end| end <= self.now) {
            self.abort(CloseReason::Lingered);
        } else if self.channel.state.lifecycle == Lifecycle::Open && !self.channel.state.frozen {
            self.expire_timers();
            self.act(Signal::Timeout);
        }
    }

    fn expire_timers(&mut self) {
        let (state, now) = (&mut self.channel.state, self.now);
        let Some(timers) = state.timers_mut() else { return };
        if timers.resume_at.take_if(|at| *at <= now).is_some() {
            state.held = false;
        }
        let is_stuck = |state: &State| {
            let due = state.timers().and_then(Timers::write_due);
            !state.outbound.is_empty() && due.is_some_and(|at| at <= now)
        };
        if is_stuck(state) {
            // The kernel reports room only once there is plenty, so a slow reader may have made some.
            self.sender.flush(state, self.batch);
            if is_stuck(state) {
                state.abort(CloseReason::WriteTimeout);
            }
        }
    }

    /// Asks the handler to give its peer notice. A channel that is closing already is not asked.
    pub fn drain(&mut self) -> Option<Drain> {
        if self.channel.is_closing() {
            return None;
        }
        self.channel.state.notice = Notice::Asked;
        self.signal(Signal::Drain);
        if self.channel.is_closing() {
            // Whatever the handler said, its peer is about to reconnect.
            self.channel.state.notice = Notice::Given;
        }
        self.settle();
        Some(match self.channel.state.notice {
            Notice::Given => Drain::Notified,
            Notice::Finishing => Drain::Finishing,
            Notice::None | Notice::Asked => Drain::Busy,
        })
    }

    /// Reports that the transport has failed, where no read or write would find that out. Input that
    /// had arrived can still be read, within the linger time.
    pub fn fail(&mut self, error: io::Error) {
        self.channel.state.fail_output(error, self.now);
    }

    /// Ends the channel at once.
    pub fn abort(&mut self, reason: CloseReason) {
        self.channel.state.abort(reason);
    }

    /// Sends the round's output, and tells the handler if the channel has ended.
    #[inline]
    pub fn finish(mut self) {
        loop {
            self.settle();
            if self.complete_reads() {
                continue;
            }
            if self.channel.state.outflow == Outflow::Open {
                self.signal(Signal::Flush);
            }
            self.sender.flush(&mut self.channel.state, self.batch);
            if !self.step() && !self.cancel_if_ending() {
                break;
            }
        }
        let reading = self.channel.state.is_reading();
        if let Some(timers) = self.channel.state.timers_mut() {
            timers.note_round(reading, self.now);
        }
        // The driver asks for the deadline next, where a stage's panic would reach the loop.
        if catch_unwind(AssertUnwindSafe(|| self.channel.deadline())).is_err() {
            self.abort(CloseReason::Panicked);
        }
        if self.channel.state.outflow != Outflow::Open {
            self.advance_close();
            // `closed` may have started one.
            self.cancel_if_ending();
        }
    }

    #[inline]
    fn act(&mut self, signal: Signal<'_, P::Event>) {
        self.signal(signal);
        self.settle();
    }

    /// Does what the callbacks have asked for. Doing it here, after they have returned, is why none
    /// is ever re-entered.
    #[inline]
    fn settle(&mut self) {
        while self.step() {}
    }

    #[inline]
    fn step(&mut self) -> bool {
        let state = &mut self.channel.state;
        if state.outflow == Outflow::Ending {
            self.close_stages();
        } else if mem::take(&mut state.writability_changed) {
            self.signal(Signal::Writability);
        } else if !state.is_reading() {
            return false;
        } else if mem::take(&mut state.stalled) {
            self.signal(Signal::Resume);
        } else if state.inflow != Inflow::Ended {
            return false;
        } else if !self.complete_reads() {
            self.signal(Signal::End);
        }
        true
    }

    #[inline]
    fn complete_reads(&mut self) -> bool {
        let has_read = mem::take(&mut self.channel.state.has_read);
        if has_read {
            self.signal(Signal::ReadComplete);
        }
        has_read
    }

    #[cold]
    fn close_stages(&mut self) {
        self.lend_reason(|reason| Signal::CloseOutput(reason));
        let state = &mut self.channel.state;
        state.outflow = state.outflow.max(Outflow::Flushing);
    }

    #[cold]
    fn advance_close(&mut self) {
        let state = &mut self.channel.state;
        if state.outflow == Outflow::Flushing && state.outbound.is_empty() {
            state.outflow = Outflow::Shut;
            if let Err(error) = self.sender.transport.shutdown() {
                state.fail_output(error, self.now);
            }
        }
        if state.outflow >= Outflow::Shut && state.inflow >= Inflow::Done {
            state.close(state.orderly_reason(), self.now);
        }
        let over =
            state.outflow == Outflow::Failed || (state.outflow == Outflow::Shut && state.peer_done);
        if over && state.lifecycle != Lifecycle::Open {
            state.lifecycle = Lifecycle::Closed;
            self.lend_reason(|reason| Signal::Closed(reason));
            // What `closed` wrote through `flushed` or a stage goes nowhere.
            self.sender.flush(&mut self.channel.state, self.batch);
            if let Some(handle) = &self.channel.scope.handle {
                handle.mark_closed();
            }
        }
    }

    /// The pipeline borrows the state mutably, so the reason has to leave it for the call.
    fn lend_reason(&mut self, signal: impl FnOnce(&CloseReason) -> Signal<'_, P::Event>) {
        let state = &mut self.channel.state;
        let (recorded, assumed) = (state.rare().reason.take(), state.orderly_reason());
        self.signal(signal(recorded.as_ref().unwrap_or(&assumed)));
        let latest = &mut self.channel.state.rare().reason;
        if latest.is_none() || recorded.as_ref().is_some_and(|first| !first.is_orderly()) {
            *latest = recorded;
        }
    }

    #[inline]
    fn signal(&mut self, signal: Signal<'_, P::Event>) {
        let Channel { state, scope, node } = &mut *self.channel;
        let mut wire = Wire {
            state,
            sink: &mut self.sender,
            batch: self.batch,
            is_outermost: true,
            now: self.now,
        };
        if catch_unwind(AssertUnwindSafe(|| node.handle(signal, &mut wire, scope))).is_err() {
            state.abort(CloseReason::Panicked);
        }
    }
}

impl<P: Pipeline> fmt::Debug for Round<'_, P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Round").field("channel", &self.channel).finish_non_exhaustive()
    }
}
