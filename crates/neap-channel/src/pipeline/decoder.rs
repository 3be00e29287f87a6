use std::any::type_name;
use std::ops::ControlFlow;

use bytes::{Buf, BytesMut};

use super::{Signal, Stages};
use crate::driver::{Exported, Unmovable};
use crate::state::{Inflow, Lifecycle};
use crate::{ChannelError, CloseReason, Error, Input, Result, Stage, Wire};

/// The most consumed bytes that are kept in front of a short remainder. Beyond that, it is copied
/// to a new buffer.
const SLACK_BYTES: usize = 4096;

/// Input that a stage has not consumed, copied out of the loop's read buffer.
#[derive(Debug, Default)]
pub struct Leftover(Option<Box<BytesMut>>);

impl Leftover {
    /// Offers what is left over, followed by `fresh`, and keeps what `consume` leaves.
    #[inline]
    fn offer(&mut self, fresh: &mut [u8], consume: impl FnOnce(&mut Input<'_>)) {
        let mut input = Input::new(match &mut self.0 {
            None => &mut *fresh,
            Some(kept) => {
                kept.extend_from_slice(fresh);
                kept
            }
        });
        consume(&mut input);
        let left = input.len();
        match &mut self.0 {
            _ if left == 0 => self.0 = None,
            Some(kept) => {
                let consumed = kept.len() - left;
                kept.advance(consumed);
                if consumed > left.max(SLACK_BYTES) {
                    **kept = BytesMut::from(&kept[..]);
                }
            }
            None => self.0 = Some(Box::new(BytesMut::from(&fresh[fresh.len() - left..]))),
        }
    }
}

/// What lies inside a stage: the handler, or the next node. Each call lends it the stage.
pub(super) trait Inside<S: Stage> {
    type Event;

    fn deliver(&mut self, message: S::In<'_>, stage: &mut S, wire: &mut Wire);

    fn signal(&mut self, signal: Signal<'_, Self::Event>, stage: &mut S, wire: &mut Wire);

    /// Deals with a decoding error.
    fn recover(&mut self, error: Error, _stage: &mut S, wire: &mut Wire) {
        wire.fail(error);
    }

    /// Whether the remaining input is meant for another stage.
    fn is_upgrading(&self) -> bool {
        false
    }
}

/// A stage with its undecoded input.
#[derive(Debug)]
pub(super) struct Decoder<S> {
    pub(super) stage: S,
    pub(super) leftover: Leftover,
    /// The stage is ready, and what lies inside has been started.
    open: bool,
}

impl<S: Stage> Decoder<S> {
    pub(super) fn new(stage: S) -> Self {
        Self { stage, leftover: Leftover::default(), open: false }
    }

    pub(super) fn is_open(&self) -> bool {
        self.open
    }

    /// The last stage to be exported is the handler's, and so decides whether that is active.
    pub(super) fn export(&self, into: &mut Exported) -> Result<(), Unmovable> {
        let input = self.leftover.0.as_ref().map(|kept| kept.to_vec()).unwrap_or_default();
        let state = self.stage.export().ok_or(Unmovable::Stage(type_name::<S>()))?;
        into.stages.push((state.into(), input));
        into.is_active = self.open;
        Ok(())
    }

    pub(super) fn import(&mut self, stages: &mut Stages) -> Result {
        let (state, input) = stages.next().ok_or(ChannelError::NotImportable)?;
        self.leftover = Leftover((!input.is_empty()).then(|| Box::new(input[..].into())));
        self.stage.import(&state)
    }

    #[inline]
    pub(super) fn handle<I: Inside<S>>(
        &mut self,
        signal: Signal<'_, I::Event>,
        wire: &mut Wire,
        inside: &mut I,
    ) {
        match signal {
            Signal::Read(fresh) => self.decode(fresh, S::decode, wire, inside),
            Signal::Start => match self.stage.start(wire) {
                Ok(()) => open_if_ready(&mut self.open, &mut self.stage, wire, inside),
                Err(error) => wire.fail(error),
            },
            Signal::Resume => {
                self.signal_if_open(signal, wire, inside);
                self.decode(&mut [], S::decode, wire, inside);
            }
            Signal::End => self.end(wire, inside),
            Signal::Timeout => {
                inside.signal(signal, &mut self.stage, wire);
                self.timeout(wire);
            }
            Signal::Flush => {
                inside.signal(signal, &mut self.stage, wire);
                wire.flush(&mut self.stage);
            }
            Signal::CloseOutput(reason) => {
                self.signal_if_open(signal, wire, inside);
                let closed = self.stage.flush(wire).and_then(|()| self.stage.close(reason, wire));
                wire.abort_on_error(closed);
            }
            Signal::Drain if !self.open => wire.state.close(CloseReason::Drained, wire.now),
            Signal::Event(_) => inside.signal(signal, &mut self.stage, wire),
            Signal::Closed(reason) => {
                inside.signal(signal, &mut self.stage, wire);
                self.stage.closed(reason, wire);
            }
            Signal::ReadComplete | Signal::Writability | Signal::Drain => {
                self.signal_if_open(signal, wire, inside);
            }
        }
    }

    fn signal_if_open<I: Inside<S>>(
        &mut self,
        signal: Signal<'_, I::Event>,
        wire: &mut Wire,
        inside: &mut I,
    ) {
        if self.open {
            inside.signal(signal, &mut self.stage, wire);
        }
    }

    /// Delivers messages until input runs out or reading stops.
    #[inline]
    fn decode(
        &mut self,
        fresh: &mut [u8],
        next: impl for<'a> Fn(&mut S, &mut Input<'a>, &mut Wire) -> Result<Option<S::In<'a>>>,
        wire: &mut Wire,
        inside: &mut impl Inside<S>,
    ) {
        let Self { stage, leftover, open } = self;
        leftover.offer(fresh, |input| {
            while wire.state.may_decode() && !inside.is_upgrading() {
                let before = input.len();
                let decoded = next(stage, input, wire);
                if !*open && decoded.is_ok() {
                    open_if_ready(open, stage, wire, inside);
                }
                let left = input.len();
                let flow = match decoded {
                    Ok(Some(message)) => {
                        inside.deliver(message, stage, wire);
                        ControlFlow::Continue(())
                    }
                    Ok(None) if left < before => ControlFlow::Continue(()),
                    Ok(None) => wait_for_more(left, stage.max_buffered(), wire),
                    Err(error) if !*open => {
                        wire.fail(error);
                        ControlFlow::Break(())
                    }
                    Err(error) => recover(error, left < before, stage, wire, inside),
                };
                if flow.is_break() {
                    break;
                }
            }
            if wire.state.lifecycle != Lifecycle::Open {
                input.take_all();
            }
        });
    }

    fn end(&mut self, wire: &mut Wire, inside: &mut impl Inside<S>) {
        self.decode(&mut [], S::decode_last, wire, inside);
        // The signal comes again after whatever is due first: a resumption or a `read_complete`.
        let state = &mut *wire.state;
        if state.stalled || state.has_read || !state.may_decode() || inside.is_upgrading() {
            return;
        }
        self.leftover = Leftover::default();
        if self.open {
            inside.signal(Signal::End, &mut self.stage, wire);
        } else {
            wire.state.close(CloseReason::Peer, wire.now);
        }
    }

    fn timeout(&mut self, wire: &mut Wire) {
        let due = self.stage.deadline().filter(|at| *at <= wire.now);
        let Some(due) = due.filter(|_| wire.state.lifecycle == Lifecycle::Open) else { return };
        match self.stage.timeout(wire).map(|()| self.stage.deadline()) {
            // A deadline that moved but is still in the past is catching up after a stall, so it is
            // no error.
            Ok(Some(next)) if next <= due || next == wire.now => {
                wire.fail(ChannelError::StuckDeadline);
            }
            // It may be ready now, or have messages to give.
            Ok(_) => wire.state.stalled = true,
            Err(error) => wire.fail(error),
        }
    }
}

fn open_if_ready<S: Stage>(
    open: &mut bool,
    stage: &mut S,
    wire: &mut Wire,
    inside: &mut impl Inside<S>,
) {
    if stage.is_ready() && wire.state.lifecycle == Lifecycle::Open {
        *open = true;
        inside.signal(Signal::Start, stage, wire);
    }
}

#[inline]
fn wait_for_more(buffered: usize, max: usize, wire: &mut Wire) -> ControlFlow<()> {
    if buffered > max {
        wire.fail(ChannelError::TooMuchInput { max });
    }
    ControlFlow::Break(())
}

#[cold]
fn recover<S: Stage>(
    error: Error,
    consumed: bool,
    stage: &mut S,
    wire: &mut Wire,
    inside: &mut impl Inside<S>,
) -> ControlFlow<()> {
    inside.recover(error, stage, wire);
    if !consumed && !inside.is_upgrading() && wire.state.inflow != Inflow::Failed {
        // Carrying on would meet the same bytes again.
        wire.state.close(wire.state.orderly_reason(), wire.now);
    }
    ControlFlow::Continue(())
}
