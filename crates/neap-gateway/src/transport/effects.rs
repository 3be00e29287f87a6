//! Carries out what a session decides.

use std::borrow::Cow;
use std::fmt::Display;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Instant, SystemTime};

use futures::FutureExt;
use futures::future::{AbortHandle, abortable};
use neap::{Context, Handler, Result};
use neap_engine::{
    About, Feature, Held, Hold, LeaveReason, MemberUpdate, Position, Refusal, TraceKind,
};
use neap_protocol::{Disconnect, Reply};
use uuid::Uuid;

use super::addresses::network_of;
use super::calls;
use super::peer::Peer;
use super::stage::{Outbound, Transport};
use super::worker::{Shared, Worker};
use crate::backend;
use crate::hub::{ConnectionKey, Event};
use crate::metrics::Count;
use crate::model::{Batch, Contact, EventKind, Subject, Variant};
use crate::session::{Answer, Call, Host, NotJson, Renewal};

/// A login with a few subscriptions takes one round. A client with more lets the others have a turn.
const MAX_IMMEDIATE_ANSWERS: u8 = 8;

/// A connection's state apart from its session.
#[derive(Debug)]
pub(super) struct Client {
    pub(super) worker: Rc<Worker>,
    pub(super) hub_key: ConnectionKey,
    pub(super) peer: Peer,
    /// Whether it counts towards its address's limit on connections.
    is_counted: bool,
    /// How many calls in a row have been answered without a turn of the loop.
    pub(super) immediate_answers: u8,
}

impl Client {
    pub(super) fn new(worker: Rc<Worker>, hub_key: ConnectionKey, peer: Peer) -> Self {
        Self { worker, hub_key, peer, is_counted: false, immediate_answers: 0 }
    }

    /// Has the connection count towards its address's limit, if there is one. Returns false if
    /// it `may_be_refused` and is beyond the limit.
    pub(super) fn count_address(&mut self, may_be_refused: bool) -> bool {
        let limit = self.worker.settings.borrow_mut().load().clients.max_connections_per_ip;
        let Some(address) = self.peer.ip.filter(|_| limit > 0 && !self.is_counted) else {
            return true;
        };
        self.is_counted = self
            .worker
            .shared
            .addresses
            .add(address, if may_be_refused { limit } else { usize::MAX });
        self.is_counted
    }

    pub(super) fn uncount_address(&mut self) {
        if let Some(address) = self.peer.ip.filter(|_| std::mem::take(&mut self.is_counted)) {
            self.worker.shared.addresses.remove(address);
        }
    }

    /// Gives the future that makes a call, and the handle that cancels it.
    fn begin<F>(
        &self,
        mut call: Call,
        about: About,
        answered: F,
    ) -> (impl Future<Output = Event> + Unpin + use<F>, AbortHandle)
    where
        F: FnOnce(Answer) -> Event,
    {
        call.caller_mut().into_iter().for_each(|caller| self.peer.describe(caller));
        if let (Call::TakeRate { whose, .. }, Some(address)) = (&mut call, self.peer.ip)
            && whose.is_empty()
        {
            // The first character keeps an address apart from any real user's id.
            *whose = format!("\0{}", network_of(address));
        }
        // What a queue has accepted must be delivered, also if its client is closed meanwhile.
        let must_finish = matches!(call, Call::Publish { store_in: Some(_), .. });
        let example = self.worker.shared.example(About { address: self.peer.ip, ..about });
        // The future is large, and each wrapper would copy it.
        let answer = Box::pin(example.during_future(calls::answer(
            Rc::clone(&self.worker),
            self.peer.accepted.time(),
            call,
        )));
        let (answer, cancel) = abortable(answer);
        let event = answer.map(|it| it.map_or(Event::Finished, answered));
        (event, if must_finish { AbortHandle::new_pair().0 } else { cancel })
    }
}

/// The session's [`Host`] for the length of one callback.
pub(super) struct Effects<'a, 'cx, H: Handler> {
    pub(super) cx: &'a mut Context<'cx, H>,
    pub(super) client: &'a mut Client,
    /// An error from a write, which closes the connection when the callback returns.
    pub(super) outcome: Result,
    /// Where to leave the answer to a call that did not have to wait. Without it, every answer comes
    /// as an event.
    pub(super) answer: Option<&'a mut Option<Box<Answer>>>,
}

impl<H: Handler<Stage = Transport, Event = Event>> Effects<'_, '_, H> {
    fn shared(&self) -> &Shared {
        &self.client.worker.shared
    }

    fn write<'m>(&mut self, message: impl Into<Outbound<'m>>) {
        if let Err(error) = self.cx.write(message) {
            self.outcome = Err(error);
        }
    }
}

impl<H: Handler<Stage = Transport, Event = Event>> Host for Effects<'_, '_, H> {
    fn unix_time(&self) -> u64 {
        SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()
    }

    fn backend_has(&self, call: backend::Call) -> bool {
        self.shared().backend.has(call)
    }

    fn send(&mut self, reply: &Reply) -> Result<(), NotJson> {
        let mut reply = Cow::Borrowed(reply);
        if let (Some(terms), Some(session)) = (&reply.connect, self.client.peer.extras.session()) {
            let terms = terms.clone().session(session).node(self.shared().uid);
            reply.to_mut().connect = Some(terms);
        }
        let message = self.cx.stage().encode_reply(&reply).map_err(|_| NotJson)?;
        self.write(message);
        Ok(())
    }

    fn forward(&mut self, batch: &Batch) {
        let compresses = self.shared().settings.clients.compression;
        self.write(batch.frames(self.client.peer.format, compresses));
    }

    fn forward_variant(&mut self, batch: &Batch, variant: Variant<'_>) {
        let compresses = self.shared().settings.clients.compression;
        if let Some(frames) = batch.frames_of(variant, self.client.peer.format, compresses) {
            self.write(&*frames);
        }
    }

    fn close(&mut self, disconnect: Disconnect) {
        self.write(&disconnect);
        self.cx.close();
    }

    fn next_close_time(&mut self) -> Instant {
        self.shared().admission.next_close_time(self.cx.now())
    }

    fn call(&mut self, call: Call, about: About) -> AbortHandle {
        // Reading goes on during a connect call, so that a client that has left does not replace
        // its device's connection. Other calls pause reading, so that commands sent just before a
        // close still run.
        let keeps_reading = matches!(call, Call::Connect(_));
        let is_tried_at_once =
            call.leads_to_subscription() && self.client.immediate_answers < MAX_IMMEDIATE_ANSWERS;
        let (mut event, cancel) =
            self.client.begin(call, about, |answer| Event::Answered(answer.into()));
        if is_tried_at_once
            && let Some(place) = &mut self.answer
            && let Some(Event::Answered(answer)) = (&mut event).now_or_never()
        {
            self.client.immediate_answers += 1;
            **place = Some(answer);
        } else if keeps_reading {
            self.cx.spawn(event)
        } else {
            self.cx.wait(event)
        }
        cancel
    }

    fn call_overlapping(&mut self, channel: String, call: Call, about: About) -> AbortHandle {
        let answered = |answer| Event::OverlappingAnswered((channel, answer).into());
        let (event, cancel) = self.client.begin(call, about, answered);
        self.cx.spawn(event);
        cancel
    }

    fn cancel(&mut self, call: AbortHandle) {
        call.abort();
    }

    fn renew(&mut self, mut renewal: Renewal) {
        self.client.peer.describe(&mut renewal.caller);
        let renewed = calls::renew(self.shared().backend.clone(), renewal);
        self.cx.spawn(renewed.map(|renewed| Event::Renewed(renewed.into())));
    }

    fn identify(&mut self, user: &str) {
        self.client.worker.hub.identify(self.client.hub_key, user);
    }

    fn logout(&mut self, user: &str, device: &str, client: Uuid) {
        let device = self.shared().settings.clients.login_device(device);
        if !user.is_empty() && !device.is_empty() {
            let (user, device) = (user.to_owned(), device.to_owned());
            self.shared().engine.notify(move |it| it.users.logout(&user, &device, client));
        }
    }

    fn attach(&mut self, channel: &str) -> Arc<str> {
        self.client.worker.hub.attach(self.client.hub_key, channel)
    }

    fn detach(&mut self, channel: &Arc<str>) {
        self.client.worker.hub.detach(self.client.hub_key, channel);
    }

    fn leave(&mut self, channel: &Arc<str>, client: Uuid, leave_reason: LeaveReason) {
        let channel = Arc::clone(channel);
        self.shared().engine.notify(move |it| it.channels.leave(&channel, client, leave_reason));
    }

    fn update_member(&mut self, mut update: MemberUpdate) {
        // An older node that cleared up after this one would not count the user's leave.
        update.by_user = update.by_user && self.shared().engine.require(Feature::Chat).is_ok();
        self.shared().engine.notify(|it| it.channels.update_member(update));
    }

    fn hold(&mut self, hold: Hold) {
        self.shared().engine.notify(|it| it.status.hold(hold));
    }

    fn release(&mut self, held: Held, client: Uuid) {
        self.shared().engine.notify(move |it| it.status.release(&held, client));
    }

    fn contact(&self, user: &str) -> Contact {
        self.shared().contact_key.contact(user)
    }

    fn watch(&mut self, contacts: &[Contact]) {
        self.client.worker.hub.watch(self.client.hub_key, contacts);
    }

    fn unwatch(&mut self, contacts: &[Contact]) {
        self.client.worker.hub.unwatch(self.client.hub_key, contacts);
    }

    fn read_statuses(&mut self, generation: u32, users: Vec<String>) {
        let read = calls::read_statuses(Rc::clone(&self.client.worker), generation, users);
        self.cx.spawn(read.map(|read| Event::StatusesRead(read.into())));
    }

    fn find_unconfirmed(&mut self, channel: &Arc<str>, last: Position, count: u64) {
        let (engine, channel) = (self.shared().engine.clone(), Arc::clone(channel));
        self.cx.spawn(async move {
            let found = engine.call(|it| it.status.unconfirmed(channel, last, count)).await;
            Event::Unconfirmed(found.unwrap_or_default().into())
        });
    }

    fn confirm(&mut self, channel: Arc<str>, positions: Vec<Position>) {
        let engine = self.shared().engine.clone();
        self.cx.spawn(async move {
            // If it fails, the publications count as undelivered.
            _ = engine.call(|it| it.status.confirm(channel, positions)).await;
            Event::Finished
        });
    }

    fn has_room_for_message(&self, user: &str, bytes: usize) -> bool {
        let sender = Subject { user, ip: self.client.peer.ip, ..Subject::default() };
        self.shared().events.has_room_for_message(sender, bytes)
    }

    fn record(&mut self, subject: Subject<'_>, kind: EventKind) {
        self.shared().events.record(Subject { ip: self.client.peer.ip, ..subject }, kind);
    }

    fn refused(&mut self, refusal: Refusal, about: About) {
        let about = About { address: self.client.peer.ip, ..about };
        refusal.log_about(&about, self.shared().engine.tracer(), self.cx.now());
    }

    fn is_traced(&self, about: &About) -> bool {
        self.shared().engine.tracer().wants(about)
    }

    fn trace(&mut self, about: About, kind: TraceKind, detail: &dyn Display, payload: &[u8]) {
        let about = About { address: self.client.peer.ip, ..about };
        self.shared().engine.tracer().record(&about, kind, detail, payload);
    }

    fn count(&mut self, count: Count) {
        self.shared().metrics.count(count);
    }
}
