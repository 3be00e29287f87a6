use std::any::type_name;
use std::hint::black_box;
use std::time::Instant;
use std::{fmt, mem};

use super::decoder::{Decoder, Inside, Leftover};
use super::{Node, Scope, Signal, Stages};
use crate::driver::{Exported, Unmovable};
use crate::state::{Activation, Inflow, Lifecycle, Notice};
use crate::{CloseReason, Context, Drain, Error, Handler, Idle, Incoming, Result, Stage, Wire};

/// The application side of a pipeline: a handler with its stage, or whatever replaced them.
pub struct Slot<H: Handler>(Contents<H>);

enum Contents<H: Handler> {
    Original(Decoder<H::Stage>, H),
    /// Empty only on its way to being dropped, after `take_replacement`.
    Replacement(Option<Box<dyn Node<H::Event>>>),
}

impl<H: Handler> Slot<H> {
    pub(super) fn new(stage: H::Stage, handler: H) -> Self {
        Self(Contents::Original(Decoder::new(stage), handler))
    }

    #[cold]
    fn upgrade(&mut self, wire: &mut Wire, scope: &mut Scope<H::Event>) {
        let replacement =
            scope.replacement.take().filter(|_| wire.state.lifecycle == Lifecycle::Open);
        let (Some(mut replacement), Contents::Original(decoder, _)) = (replacement, &mut self.0)
        else {
            return;
        };
        wire.flush(&mut decoder.stage);
        if wire.state.lifecycle != Lifecycle::Open {
            return;
        }
        // Decoding them here would recurse, as deep as a peer can chain upgrades in one packet.
        replacement.adopt(mem::take(&mut decoder.leftover));
        let state = &mut *wire.state;
        state.stalled = true;
        state.paused = false;
        state.has_read = false;
        state.deadline = None;
        if let Some(timers) = state.timers_mut() {
            timers.clear_watches();
        }
        if state.inflow >= Inflow::Done {
            state.inflow = Inflow::Ended;
        }
        self.0 = Contents::Replacement(Some(replacement));
        self.handle(Signal::Start, wire, scope);
    }
}

impl<H: Handler> Node<H::Event> for Slot<H> {
    #[inline]
    fn handle(
        &mut self,
        signal: Signal<'_, H::Event>,
        wire: &mut Wire,
        scope: &mut Scope<H::Event>,
    ) {
        match &mut self.0 {
            Contents::Original(decoder, handler) => {
                decoder.handle(signal, wire, &mut Callbacks { handler, scope });
                if scope.replacement.is_some() {
                    self.upgrade(wire, scope);
                }
            }
            Contents::Replacement(Some(node)) => node.handle(signal, wire, scope),
            Contents::Replacement(None) => {}
        }
    }

    fn deadline(&self) -> Option<Instant> {
        match &self.0 {
            Contents::Original(decoder, _) => decoder.stage.deadline(),
            Contents::Replacement(node) => node.as_ref()?.deadline(),
        }
    }

    fn prefetch(&self) {
        match &self.0 {
            Contents::Original(decoder, handler) => {
                black_box(decoder.is_open());
                handler.prefetch();
            }
            Contents::Replacement(node) => node.iter().for_each(|node| node.prefetch()),
        }
    }

    fn adopt(&mut self, leftover: Leftover) {
        if let Contents::Original(decoder, _) = &mut self.0 {
            decoder.leftover = leftover;
        }
    }

    fn export(&self, now: Instant, into: &mut Exported) -> Result<(), Unmovable> {
        match &self.0 {
            Contents::Original(decoder, handler) => {
                decoder.export(into)?;
                into.handler = handler.export(now).ok_or(Unmovable::Handler(type_name::<H>()))?;
                Ok(())
            }
            Contents::Replacement(node) => {
                node.as_ref().ok_or(Unmovable::Ending)?.export(now, into)
            }
        }
    }

    fn import(&mut self, stages: &mut Stages) -> Result {
        match &mut self.0 {
            Contents::Original(decoder, _) => decoder.import(stages),
            Contents::Replacement(_) => {
                unreachable!("only a pipeline that has not run is imported")
            }
        }
    }

    fn take_replacement(&mut self) -> Option<Box<dyn Node<H::Event>>> {
        match &mut self.0 {
            Contents::Original(..) => None,
            Contents::Replacement(node) => node.take(),
        }
    }
}

impl<H: Handler> fmt::Debug for Slot<H> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Slot").finish_non_exhaustive()
    }
}

/// Turns messages and signals into calls of the handler.
struct Callbacks<'a, H: Handler> {
    handler: &'a mut H,
    scope: &'a mut Scope<H::Event>,
}

impl<H: Handler> Callbacks<'_, H> {
    #[inline]
    fn call(
        &mut self,
        stage: &mut H::Stage,
        wire: &mut Wire,
        callback: impl FnOnce(&mut H, &mut Context<H>) -> Result,
    ) {
        if wire.state.lifecycle != Lifecycle::Open {
            return;
        }
        let mut cx = Context { stage, wire: wire.reborrow(), scope: self.scope };
        if let Err(error) = callback(self.handler, &mut cx) {
            wire.fail(error);
        }
    }

    fn report_idle(&mut self, kind: Idle, stage: &mut H::Stage, wire: &mut Wire) {
        if wire.state.lifecycle != Lifecycle::Open || self.is_upgrading() {
            return;
        }
        let due = wire.state.timers_mut().and_then(|timers| timers.take_idle(kind, wire.now));
        let Some(first) = due else { return };
        self.call(stage, wire, |handler, cx| handler.idle(cx, kind, first));
        if let Some(reason) = &mut wire.state.rare().reason
            && reason.is_orderly()
        {
            *reason = CloseReason::Idle(kind);
        }
    }
}

impl<H: Handler> Inside<H::Stage> for Callbacks<'_, H> {
    type Event = H::Event;

    #[inline]
    fn deliver(&mut self, message: Incoming<'_, H>, stage: &mut H::Stage, wire: &mut Wire) {
        wire.state.has_read = true;
        self.call(stage, wire, |handler, cx| handler.read(cx, message));
    }

    #[inline]
    fn signal(&mut self, signal: Signal<'_, H::Event>, stage: &mut H::Stage, wire: &mut Wire) {
        match signal {
            Signal::Start => {
                let before = mem::replace(&mut wire.state.activation, Activation::Active);
                let is_imported = before == Activation::Imported;
                self.call(stage, wire, if is_imported { H::imported } else { H::active });
            }
            Signal::ReadComplete => self.call(stage, wire, H::read_complete),
            Signal::Writability => self.call(stage, wire, H::writability),
            Signal::Event(event) => self.call(stage, wire, |handler, cx| handler.event(cx, event)),
            Signal::End => {
                wire.state.inflow = Inflow::Done;
                self.call(stage, wire, H::end_of_input);
            }
            Signal::Timeout => {
                if wire.state.deadline.take_if(|at| *at <= wire.now).is_some() {
                    self.call(stage, wire, H::timeout);
                }
                Idle::KINDS.into_iter().for_each(|kind| self.report_idle(kind, stage, wire));
            }
            Signal::Drain => self.call(stage, wire, |handler, cx| {
                cx.wire.state.notice = match handler.drain(cx)? {
                    Drain::Notified => Notice::Given,
                    Drain::Finishing => Notice::Finishing,
                    Drain::Busy => Notice::Asked,
                };
                Ok(())
            }),
            Signal::Closed(reason) => {
                let mut cx = Context { stage, wire: wire.reborrow(), scope: self.scope };
                self.handler.closed(&mut cx, reason);
            }
            Signal::Read(_) | Signal::Resume | Signal::Flush | Signal::CloseOutput(_) => {}
        }
    }

    fn recover(&mut self, error: Error, stage: &mut H::Stage, wire: &mut Wire) {
        self.call(stage, wire, |handler, cx| handler.error(cx, error));
    }

    #[inline]
    fn is_upgrading(&self) -> bool {
        self.scope.replacement.is_some()
    }
}
