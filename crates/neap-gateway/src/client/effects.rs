//! Carries out what a session decides.

use std::rc::Rc;
use std::sync::Arc;
use std::time::{Instant, SystemTime};

use futures::FutureExt;
use futures::future::abortable;
use neap::{Context, Result};
use neap_protocol::{Disconnect, Reply, json};
use uuid::Uuid;

use super::connection::{Connection, Place};
use super::transport::Outbound;
use super::{Batch, Event, calls};
use crate::backend;
use crate::events::{EventKind, Subject};
use crate::node::Node;
use crate::session::{Call, Count, Host, NotJson, Renewal};
use neap_engine::Refusal;
use neap_engine::{LeaveReason, MemberUpdate};

/// The session's [`Host`] for the length of one callback.
pub(super) struct Effects<'a, 'cx> {
    pub(super) cx: &'a mut Context<'cx, Connection>,
    pub(super) place: &'a mut Place,
    /// An error from a write, which closes the connection when the callback returns.
    pub(super) outcome: Result,
}

impl Effects<'_, '_> {
    fn node(&self) -> &Node {
        &self.place.hub.node
    }

    fn write<'m>(&mut self, message: impl Into<Outbound<'m>>) -> Result<(), NotJson> {
        match self.cx.write(message) {
            Err(error) if error.is::<json::Error>() => return Err(NotJson),
            Err(error) => self.outcome = Err(error),
            Ok(()) => {}
        }
        Ok(())
    }
}

impl Host for Effects<'_, '_> {
    fn unix_time(&self) -> u64 {
        SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()
    }

    fn backend_has(&self, call: backend::Call) -> bool {
        self.node().backend.has(call)
    }

    fn send(&mut self, reply: &Reply) -> Result<(), NotJson> {
        self.write(reply)
    }

    fn forward(&mut self, batch: &Batch) {
        self.write(batch.frames(self.place.arrival.format)).expect("frames are encoded already");
    }

    fn close(&mut self, disconnect: Disconnect) {
        self.write(&disconnect).expect("a disconnect has no payload");
        self.cx.close();
    }

    fn turn_to_close(&mut self) -> Instant {
        self.node().admission.turn_to_close(self.cx.now())
    }

    fn call(&mut self, mut call: Call) {
        let Place { hub, arrival, .. } = &*self.place;
        if let Some(caller) = call.caller_mut() {
            arrival.describe(caller);
        }
        // A client that gives up meanwhile must be noticed, or it would replace its device's
        // connection. At other times, what a client sent before it closed is still carried out.
        let keeps_reading = matches!(call, Call::Connect(_));
        let (answer, cancel) =
            abortable(calls::answer(Rc::clone(hub), arrival.accepted.time(), call));
        let event = answer.map(|it| it.map_or(Event::Cancelled, |it| Event::Answered(it.into())));
        self.place.call = Some(cancel);
        if keeps_reading { self.cx.spawn(event) } else { self.cx.wait(event) }
    }

    fn cancel(&mut self) {
        if let Some(call) = self.place.call.take() {
            call.abort();
        }
    }

    fn renew(&mut self, mut renewal: Renewal) {
        self.place.arrival.describe(&mut renewal.caller);
        let renewed = calls::renew(self.node().backend.clone(), renewal);
        self.cx.spawn(renewed.map(|renewed| Event::Renewed(renewed.into())));
    }

    fn identify(&mut self, user: &str) {
        self.place.hub.identify(self.place.seat, user);
    }

    fn logout(&mut self, user: &str, device: &str, client: Uuid) {
        if !device.is_empty() {
            let (user, device) = (user.to_owned(), device.to_owned());
            self.node().engine.notify(move |it| it.users.logout(&user, &device, client));
        }
    }

    fn attach(&mut self, channel: &str) -> Arc<str> {
        self.place.hub.attach(self.place.seat, channel)
    }

    fn detach(&mut self, channel: &Arc<str>) {
        self.place.hub.detach(self.place.seat, channel);
    }

    fn leave(&mut self, channel: &Arc<str>, client: Uuid, leave_reason: LeaveReason) {
        let channel = Arc::clone(channel);
        self.node().engine.notify(move |it| it.channels.leave(&channel, client, leave_reason));
    }

    fn update_member(&mut self, update: MemberUpdate) {
        self.node().engine.notify(|it| it.channels.update_member(update));
    }

    fn has_room_for_message(&self, user: &str, bytes: usize) -> bool {
        let sender = Subject { user, ip: self.place.arrival.ip, ..Subject::default() };
        self.node().events.has_room_for_message(sender, bytes)
    }

    fn record(&mut self, subject: Subject<'_>, kind: EventKind) {
        self.node().events.record(Subject { ip: self.place.arrival.ip, ..subject }, kind);
    }

    fn refused(&mut self, refusal: Refusal) {
        refusal.log(self.cx.now());
    }

    fn count(&mut self, count: Count) {
        self.node().metrics.count(count);
    }
}
