use std::io::{self, ErrorKind, IoSlice};
use std::net::SocketAddr;
use std::time::Instant;

use bytes::Bytes;

use super::{Batch, Transport};
use crate::state::{Outflow, State};
use crate::wire::Sink;
use crate::{CloseReason, Flushed, Limits, Payload};

/// After this many writes in one round, a connection lets the others have their turn.
const WRITES_PER_ROUND: u32 = 16;

const SLICES_PER_WRITE: usize = 256;

/// The socket's end of the write path, for one round.
pub(super) struct Sender<'a> {
    pub(super) transport: &'a mut dyn Transport,
    limits: Limits,
    now: Instant,
    writes: u32,
}

impl<'a> Sender<'a> {
    #[inline]
    pub(super) fn new(transport: &'a mut dyn Transport, limits: Limits, now: Instant) -> Self {
        Self { transport, limits, now, writes: 0 }
    }

    /// Offers the kernel all output, and queues what it refuses.
    #[inline]
    pub(super) fn flush(&mut self, state: &mut State, batch: &mut Batch) {
        if !batch.is_empty() || !state.outbound.is_empty() {
            self.send(state, batch, Payload::from(&[]));
        }
    }

    /// Sends the backlog, the batch and `tail`, in that order.
    fn send(&mut self, state: &mut State, batch: &mut Batch, tail: Payload<'_>) {
        let (head, total) = (batch.len(), batch.len() + tail.len());
        let mut taken = 0;
        if state.outflow < Outflow::Shut {
            self.send_backlog(state, total);
        }
        while taken < total && state.outflow < Outflow::Shut && state.outbound.is_empty() {
            if !self.take_turn(total - taken) {
                break;
            }
            let slices = [&batch[taken.min(head)..], &tail[taken.saturating_sub(head)..]];
            let slices = slices.map(IoSlice::new);
            let first = usize::from(slices[0].is_empty());
            let last = usize::from(!slices[1].is_empty());
            let written = self.transport.write(&slices[first..=last]);
            let Some(count) = self.record(state, written) else { break };
            taken += count;
        }
        if taken < total {
            self.queue(state, batch, tail, taken);
        }
        batch.clear();
        self.check_water_marks(state);
    }

    fn send_backlog(&mut self, state: &mut State, behind: usize) {
        while !state.outbound.is_empty() && self.take_turn(state.outbound.cost() + behind) {
            let mut slices = [IoSlice::new(&[]); SLICES_PER_WRITE];
            let filled = state.outbound.gather(&mut slices);
            let written = self.transport.write(&slices[..filled]);
            if self.record(state, written).is_none() {
                break;
            }
        }
    }

    /// Whether one more write is allowed. Fairness never costs a fast reader its connection, so
    /// with much to send the answer is always yes.
    fn take_turn(&mut self, unsent: usize) -> bool {
        self.writes += 1;
        self.writes <= WRITES_PER_ROUND || unsent > self.limits.max_queued / 2
    }

    fn record(&self, state: &mut State, written: io::Result<usize>) -> Option<usize> {
        match written {
            Ok(0) => state.fail_output(ErrorKind::WriteZero.into(), self.now),
            Ok(count) => {
                state.outbound.record_sent(count);
                if let Some(timers) = state.timers_mut() {
                    timers.note_write(self.now);
                }
                return Some(count);
            }
            Err(error) if error.kind() == ErrorKind::Interrupted => return Some(0),
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            Err(error) => state.fail_output(error, self.now),
        }
        None
    }

    #[cold]
    fn queue(&mut self, state: &mut State, batch: &Batch, tail: Payload<'_>, taken: usize) {
        let head = batch.len();
        if state.outflow >= Outflow::Shut {
            state.rare().unsent += head + tail.len() - taken;
            return;
        }
        if state.outbound.is_empty()
            && let Some(timers) = state.timers_mut()
        {
            timers.restart_write_timeout(self.now);
        }
        state.outbound.push(Bytes::copy_from_slice(&batch[taken.min(head)..]));
        state.outbound.push(tail.keep_from(taken.saturating_sub(head)));
    }

    fn check_water_marks(&self, state: &mut State) {
        let cost = state.outbound.cost();
        if cost > self.limits.max_queued {
            return state.abort(CloseReason::Overflow);
        }
        let mark = if state.unwritable { self.limits.low_water } else { self.limits.high_water };
        if state.unwritable != (cost > mark) {
            state.unwritable = !state.unwritable;
            state.backed_up = state.unwritable && self.limits.back_pressure;
            // Once output has ended, the handler finds it unwritable whatever is queued.
            state.writability_changed |= state.outflow == Outflow::Open;
        }
    }
}

impl Sink for Sender<'_> {
    fn write(&mut self, state: &mut State, batch: &mut Batch, bytes: Payload<'_>) {
        self.send(state, batch, bytes);
    }

    fn flush_future(&mut self, state: &mut State, batch: &mut Batch) -> Flushed {
        if state.outflow == Outflow::Failed {
            return Flushed::failed();
        }
        let flush_future = state.outbound.flush_future(batch.len());
        self.check_water_marks(state);
        flush_future
    }

    fn local_addr(&self) -> Option<SocketAddr> {
        self.transport.local_addr()
    }
}
