//! A session in a rig that plays the world and the clock.

mod commands;
mod confirmation;
mod contacts;
mod overlap;
mod recovery;
mod time;
mod user_commands;

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::future::AbortHandle;
use neap_engine::Refusal;
use neap_engine::{
    About, Epoch, Held, Hold, LeaveReason, LoginResult, MemberUpdate, Position, PresenceStats,
    Subscribed,
};
use neap_protocol::{Disconnect, Encoding, Publication, Push, Reply};
use serde_json::{Value, json};
use uuid::Uuid;

use super::{Answer, Call, Host, NotJson, Renewal, Session, Step};
use crate::backend::{self, Credentials};
use crate::model::{Batch, BatchKind};
use crate::model::{Contact, EventKind, Format, Subject, Variant};
use crate::settings::Settings;

/// When the rig starts, in seconds since 1970.
const START: u64 = 1_000_000;

/// Records a session's effects.
#[derive(Default)]
struct Recorder {
    elapsed: Duration,
    backend: Vec<backend::Call>,
    replies: Vec<Reply>,
    closed: Option<u32>,
    call: Option<Call>,
    overlapping: std::collections::BTreeMap<String, Call>,
    renewals: Vec<Renewal>,
    attached: Vec<Arc<str>>,
    left: Vec<Arc<str>>,
    leave_reason: Option<LeaveReason>,
    updates: Vec<MemberUpdate>,
    turn: Option<Instant>,
    logouts: usize,
    events: Vec<EventKind>,
    holds: std::collections::BTreeSet<Held>,
    watched: Vec<Contact>,
    status_reads: Vec<u32>,
    confirmed: Vec<u64>,
}

impl Host for Recorder {
    fn unix_time(&self) -> u64 {
        START + self.elapsed.as_secs()
    }

    fn backend_has(&self, call: backend::Call) -> bool {
        self.backend.contains(&call)
    }

    fn send(&mut self, reply: &Reply) -> Result<(), NotJson> {
        assert_eq!(self.closed, None);
        Encoding::Json.encode(reply, &mut Vec::new()).map_err(|_| NotJson)?;
        self.replies.push(reply.clone());
        Ok(())
    }

    fn forward(&mut self, batch: &Batch) {
        for publication in batch.publications() {
            let push = Push::default().r#pub(Publication::clone(publication));
            self.send(&Reply::default().push(push)).unwrap();
        }
    }

    fn forward_variant(&mut self, batch: &Batch, variant: Variant<'_>) {
        for push in batch.pushes(variant, Encoding::Json) {
            self.send(&Reply::default().push(push)).unwrap();
        }
    }

    fn close(&mut self, disconnect: Disconnect) {
        assert_eq!(self.closed.replace(disconnect.code), None);
    }

    fn next_close_time(&mut self) -> Instant {
        self.turn.take().expect("a connection takes one turn")
    }

    fn call_overlapping(&mut self, channel: String, call: Call, _: About) -> AbortHandle {
        assert_eq!(self.overlapping.insert(channel, call), None);
        AbortHandle::new_pair().0
    }

    fn call(&mut self, call: Call, _: About) -> AbortHandle {
        assert_eq!((self.closed, self.call.replace(call)), (None, None));
        AbortHandle::new_pair().0
    }

    fn cancel(&mut self, _: AbortHandle) {
        self.call.take().unwrap();
    }

    fn renew(&mut self, renewal: Renewal) {
        self.renewals.push(renewal);
    }

    fn identify(&mut self, _user: &str) {}

    fn logout(&mut self, _user: &str, _device: &str, _client: Uuid) {
        self.logouts += 1;
    }

    fn attach(&mut self, channel: &str) -> Arc<str> {
        assert!(!self.attached.contains(&channel.into()));
        self.attached.push(channel.into());
        channel.into()
    }

    fn detach(&mut self, channel: &Arc<str>) {
        self.attached.remove(self.attached.iter().position(|other| other == channel).unwrap());
    }

    fn leave(&mut self, channel: &Arc<str>, _client: Uuid, leave_reason: LeaveReason) {
        self.left.push(Arc::clone(channel));
        self.leave_reason = Some(leave_reason);
    }

    fn update_member(&mut self, update: MemberUpdate) {
        self.updates.push(update);
    }

    fn hold(&mut self, hold: Hold) {
        self.holds.insert(hold.held);
    }

    fn release(&mut self, held: Held, _client: Uuid) {
        assert!(self.holds.remove(&held));
    }

    fn contact(&self, user: &str) -> Contact {
        Contact(user.parse().unwrap())
    }

    fn watch(&mut self, contacts: &[Contact]) {
        self.watched.extend(contacts);
    }

    fn unwatch(&mut self, contacts: &[Contact]) {
        self.watched.retain(|it| !contacts.contains(it));
    }

    fn read_statuses(&mut self, generation: u32, _users: Vec<String>) {
        self.status_reads.push(generation);
    }

    fn find_unconfirmed(&mut self, _channel: &Arc<str>, _last: Position, _count: u64) {}

    fn confirm(&mut self, _channel: Arc<str>, positions: Vec<Position>) {
        self.confirmed.extend(positions.iter().map(|it| it.offset));
    }

    fn has_room_for_message(&self, _user: &str, _bytes: usize) -> bool {
        true
    }

    fn record(&mut self, _subject: Subject<'_>, kind: EventKind) {
        self.events.push(kind);
    }

    fn refused(&mut self, _refusal: Refusal, _: About) {}
}

struct Rig {
    session: Session,
    host: Recorder,
    settings: Settings,
    start: Instant,
    queued: usize,
}

impl Rig {
    /// `file` adds to the settings of `--dev`.
    fn new(file: &str) -> Self {
        let (settings, start) = (Settings::for_test(file), Instant::now());
        let session = Session::new(Uuid::from_u128(0x8000), Format::Json, start, &settings);
        Self { session, host: Recorder::default(), settings, start, queued: 0 }
    }

    fn anonymous(file: &str) -> Self {
        let mut rig = Self::new(file);
        assert_eq!(rig.code(json!({"id": 1, "connect": {}})), 0);
        rig
    }

    fn ann(file: &str) -> Self {
        let mut rig = Self::new(file);
        rig.sign_in(Credentials::new("ann"));
        rig
    }

    fn sign_in(&mut self, credentials: Credentials) -> Value {
        self.receive(json!({"id": 1, "connect": {"token": "t"}}));
        self.answer(Answer::ConnectionToken(Ok(credentials)));
        self.settle();
        self.last()["connect"].take()
    }

    fn step<T>(&mut self, input: impl FnOnce(&mut Session, &mut Step) -> T) -> T {
        let Self { session, host, settings, start, queued } = self;
        input(session, &mut Step { now: *start + host.elapsed, queued: *queued, settings, host })
    }

    fn receive(&mut self, message: impl ToString) {
        self.step(|session, step| session.receive(step, message.to_string().as_bytes()));
    }

    fn answer(&mut self, answer: Answer) {
        self.host.call.take().expect("a call is in flight");
        self.step(|session, step| session.answered(step, answer));
    }

    /// Answers as an engine with empty channels would. Returns whether it was asked.
    fn answer_as_engine(&mut self) -> bool {
        let answer = match &self.host.call {
            Some(Call::Login { .. }) => Answer::Login(LoginResult::Admitted),
            Some(Call::Activate(activations)) => {
                Answer::Activate(vec![start(0, None); activations.len()])
            }
            Some(Call::Publish { .. }) => Answer::Publish,
            Some(Call::History { .. }) => Answer::History(Vec::new(), position(0)),
            Some(Call::Presence { .. }) => Answer::Presence(Vec::new()),
            Some(Call::PresenceStats { .. }) => Answer::PresenceStats(PresenceStats::default()),
            _ => return false,
        };
        self.answer(answer);
        true
    }

    fn settle(&mut self) {
        while self.answer_as_engine() {}
    }

    fn deliver(&mut self, channel: &str, offsets: impl IntoIterator<Item = u64>) {
        let batch = Batch::of(channel.into(), Some(epoch(1)), publications(offsets));
        self.step(|session, step| session.deliver(step, BatchKind::Publications, &Arc::new(batch)));
    }

    /// Runs a command to its end, and gives its [outcome](Self::outcome).
    fn code(&mut self, command: impl ToString) -> u32 {
        self.receive(command);
        self.settle();
        self.outcome()
    }

    /// The close code, or else the last reply's error code, or 0.
    fn outcome(&mut self) -> u32 {
        let error = || self.host.replies.pop().unwrap().error.map_or(0, |error| error.code);
        self.host.closed.unwrap_or_else(error)
    }

    fn last(&mut self) -> Value {
        json!(self.host.replies.pop().unwrap())
    }

    /// Jumps to the deadline, and says how far that was.
    fn wait(&mut self) -> Duration {
        let deadline = self.step(|session, step| session.deadline(step)).unwrap();
        let before = std::mem::replace(&mut self.host.elapsed, deadline - self.start);
        self.step(Session::timeout);
        self.host.elapsed - before
    }

    fn answered_ids(&self) -> Vec<u32> {
        self.host.replies.iter().map(|reply| reply.id).collect()
    }

    /// Takes the replies, and gives the offsets of the publications among them.
    fn offsets(&mut self) -> Vec<u64> {
        let publications = self.host.replies.drain(..).flat_map(|reply| {
            let recovered = reply.subscribe.into_iter().flat_map(|result| result.publications);
            recovered.chain(reply.push.and_then(|push| push.r#pub))
        });
        publications.map(|publication| publication.offset).collect()
    }
}

fn epoch(seed: u64) -> Epoch {
    Epoch::random(&mut fastrand::Rng::with_seed(seed))
}

fn position(offset: u64) -> Position {
    Position { epoch: epoch(1), offset }
}

fn start(top: u64, recovered: Option<Vec<Publication>>) -> Subscribed {
    Subscribed { top: Some(position(top)), recovered }
}

fn publications(offsets: impl IntoIterator<Item = u64>) -> Vec<Publication> {
    let publication = |offset| Publication::default().data("1").offset(offset);
    offsets.into_iter().map(publication).collect()
}

fn command(name: &str, channel: &str) -> Value {
    json!({"id": 2, name: {"channel": channel}})
}

fn subscribe(channel: &str) -> Value {
    command("subscribe", channel)
}

fn publish(channel: &str) -> Value {
    json!({"id": 2, "publish": {"channel": channel, "data": 1}})
}

/// One message, with the ids from `first` on.
fn together(first: u32, commands: impl IntoIterator<Item = Value>) -> String {
    let lines = commands.into_iter().zip(first..).map(|(mut command, id)| {
        command["id"] = id.into();
        command.to_string()
    });
    lines.collect::<Vec<_>>().join("\n")
}
