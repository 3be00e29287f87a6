//! The handler of an open WebSocket. It feeds its session, and carries out what that decides.

use std::borrow::Cow;
use std::rc::Rc;
use std::sync::Arc;

use neap::{CloseReason, Context, Drain, Handler, Phase, Result};
use neap_protocol::{Disconnect, Reply};
use uuid::Uuid;

use super::hub::{Hub, Seat};
use super::transport::{Outbound, Transport};
use super::{Arrival, Event};
use crate::refusal::Refusal;
use crate::session::{Call, Host, Session, Step};

#[derive(Debug)]
pub(super) struct Connection {
    session: Session,
    hub: Rc<Hub>,
    seat: Seat,
}

const _: () = assert!(size_of::<Connection>() <= 96, "every idle client costs one");

impl Connection {
    /// Takes over from the handler of `cx`.
    pub(super) fn new(
        cx: &mut Context<impl Handler<Event = Event>>,
        hub: Rc<Hub>,
        _: Arrival,
    ) -> Self {
        let settings = &hub.node.settings;
        let session = Session::new(Uuid::new_v4(), cx.now(), settings);
        let seat = hub.enter(cx.handle());
        Self { session, hub, seat }
    }

    /// Whether a notice now would overtake publications that have been acknowledged.
    fn is_behind(&self) -> bool {
        self.session.is_only_listening()
            && self.hub.owes(self.seat)
            // A hurried drain asks once, in that phase, and then cuts off with or without a notice.
            && self.hub.node.server.progress().phase < Phase::Settle
    }

    /// Gives the session one input.
    fn step<T>(
        &mut self,
        cx: &mut Context<Self>,
        input: impl FnOnce(&mut Session, &mut Step) -> T,
    ) -> Result<T> {
        let (now, queued, settings) = (cx.now(), cx.queued(), &self.hub.node.settings);
        let mut host = Effects { cx, hub: &self.hub, seat: self.seat, outcome: Ok(()) };
        let mut step = Step { now, settings, host: &mut host };
        let output = input(&mut self.session, &mut step);
        self.session.check_queue(&mut step, queued);
        host.cx.set_deadline(self.session.deadline());
        host.outcome.map(|()| output)
    }
}

impl Handler for Connection {
    type Stage = Transport;
    type Event = Event;

    fn active(&mut self, cx: &mut Context<Self>) -> Result {
        cx.set_deadline(self.session.deadline());
        Ok(())
    }

    fn read(&mut self, cx: &mut Context<Self>, data: Cow<'_, [u8]>) -> Result {
        self.step(cx, |session, step| session.receive(step, &data))
    }

    fn event(&mut self, cx: &mut Context<Self>, event: Event) -> Result {
        match event {
            Event::Publications(batch) => {
                if self.session.is_subscribed(&batch.channel)
                    && let Some(frames) = batch.frames(cx.stage().format())
                {
                    cx.write(frames)?;
                }
                self.step(cx, |_, _| ())
            }
            Event::Members(_) | Event::Control(_) => Ok(()),
            Event::Answered(result) => self
                .step(cx, |session, step| session.answered(step, result.map_err(|error| *error))),
        }
    }

    fn timeout(&mut self, cx: &mut Context<Self>) -> Result {
        self.step(cx, Session::timeout)
    }

    fn drain(&mut self, cx: &mut Context<Self>) -> Result<Drain> {
        if self.is_behind() {
            self.session.stop_commands();
            return Ok(Drain::Busy);
        }
        Ok(if self.step(cx, Session::drain)? { Drain::Notified } else { Drain::Busy })
    }

    fn closed(&mut self, cx: &mut Context<Self>, _: &CloseReason) {
        // Ending writes nothing, and so cannot fail.
        let _ = self.step(cx, Session::end);
        self.hub.leave(self.seat);
    }
}

/// The session's [`Host`] for the length of one callback.
struct Effects<'a, 'cx> {
    cx: &'a mut Context<'cx, Connection>,
    hub: &'a Rc<Hub>,
    seat: Seat,
    /// An error from a write, which closes the connection when the callback returns.
    outcome: Result,
}

impl Effects<'_, '_> {
    fn write<'m>(&mut self, message: impl Into<Outbound<'m>>) {
        if let Err(error) = self.cx.write(message) {
            self.outcome = Err(error);
        }
    }
}

impl Host for Effects<'_, '_> {
    fn send(&mut self, reply: &Reply) {
        self.write(reply);
    }

    fn close(&mut self, disconnect: Disconnect) {
        self.write(&disconnect);
        self.cx.close();
    }

    fn call(&mut self, call: Call) {
        let hub = Rc::clone(self.hub);
        self.cx.wait(async move { Event::Answered(hub.call(call).await.map_err(Box::new)) });
    }

    fn attach(&mut self, channel: &str) -> Arc<str> {
        self.hub.attach(self.seat, channel)
    }

    fn detach(&mut self, channel: &Arc<str>) {
        self.hub.detach(self.seat, channel);
    }

    fn refused(&mut self, refusal: Refusal) {
        refusal.log(self.cx.now());
    }
}
