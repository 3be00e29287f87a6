//! The effects and calls that a session asks its host for, and the answers that it gets.

use std::fmt::Display;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures::future::AbortHandle;
use neap_engine::{
    About, Held, HistoryQuery, Hold, LeaveReason, LoginResult, MemberUpdate, Position,
    PresenceStats, Publish, Recovery, Refusal, Retention, Subscribed, TokenFacts, TraceKind,
    Visibility,
};
use neap_protocol::{ClientInfo, Disconnect, Publication, Reply};
use uuid::Uuid;

use crate::auth::{SubscriptionToken, TokenError};
use crate::backend::{self, Approval, Caller, Credentials, Extension, Grant, Rejection};
use crate::metrics::Count;
use crate::model::{Batch, Contact, EventKind, Subject, Variant};
use crate::settings::{Settings, Topic};

/// What a session needs to handle one input.
pub(crate) struct Step<'a> {
    pub(crate) now: Instant,
    /// The bytes that wait for the client to read them.
    pub(crate) queued: usize,
    pub(crate) settings: &'a Settings,
    pub(crate) host: &'a mut dyn Host,
}

/// Carries out a session's effects. The host adds what it knows of the connection, such as its
/// address, to each [`Caller`], [`Subject`] and [`About`].
pub(crate) trait Host {
    /// Seconds since 1970.
    fn unix_time(&self) -> u64;

    fn backend_has(&self, call: backend::Call) -> bool;

    fn send(&mut self, reply: &Reply) -> Result<(), NotJson>;

    /// Sends all of a batch, in the encoded form that its subscribers share.
    fn forward(&mut self, batch: &Batch);

    /// The same for a subscriber who does not get the batch as it is.
    fn forward_variant(&mut self, batch: &Batch, variant: Variant<'_>);

    /// Tells the client why, after everything sent so far, and closes.
    fn close(&mut self, disconnect: Disconnect);

    /// Picks a time to close this connection, so that many clients are not closed at once.
    fn next_close_time(&mut self) -> Instant;

    /// Starts a call. Only during [`Call::Connect`] may further messages be received.
    fn call(&mut self, call: Call, about: About) -> AbortHandle;

    /// Starts a call for the overlapping command of `channel`. Messages may be received meanwhile.
    fn call_overlapping(&mut self, channel: String, call: Call, about: About) -> AbortHandle;

    /// Makes sure that a call does nothing further, unless it stores a publication in a queue.
    fn cancel(&mut self, call: AbortHandle);

    /// Asks the backend for more time, while commands go on.
    fn renew(&mut self, renewal: Renewal);

    /// Starts routing this user's commands to the session.
    fn identify(&mut self, user: &str);

    /// Undoes a [`Call::Login`], if there was one.
    fn logout(&mut self, user: &str, device: &str, client: Uuid);

    /// Starts routing a channel's batches to the session, and returns the loop's shared copy of its
    /// name.
    fn attach(&mut self, channel: &str) -> Arc<str>;

    fn detach(&mut self, channel: &Arc<str>);

    /// Undoes the join that an [`Activation::member`] asked for, if it took place.
    fn leave(&mut self, channel: &Arc<str>, client: Uuid, leave_reason: LeaveReason);

    fn update_member(&mut self, update: MemberUpdate);

    fn hold(&mut self, hold: Hold);

    fn release(&mut self, held: Held, client: Uuid);

    fn contact(&self, user: &str) -> Contact;

    /// Starts routing the changes of these users' statuses to the session.
    fn watch(&mut self, contacts: &[Contact]);

    fn unwatch(&mut self, contacts: &[Contact]);

    /// Gives the session a [`StatusesRead`] later, while commands go on.
    fn read_statuses(&mut self, generation: u32, users: Vec<String>);

    /// Tells the session later which of the `count` publications that end at `last` await confirmation.
    fn find_unconfirmed(&mut self, channel: &Arc<str>, last: Position, count: u64);

    fn confirm(&mut self, channel: Arc<str>, positions: Vec<Position>);

    /// Whether the queue of events takes a message of this length from this client.
    fn has_room_for_message(&self, user: &str, bytes: usize) -> bool;

    fn record(&mut self, subject: Subject<'_>, kind: EventKind);

    fn refused(&mut self, refusal: Refusal, about: About);

    /// Whether an operator traces this user or this channel.
    fn is_traced(&self, _about: &About) -> bool {
        false
    }

    fn trace(&mut self, _about: About, _kind: TraceKind, _detail: &dyn Display, _payload: &[u8]) {}

    fn count(&mut self, _count: Count) {}
}

/// A payload that a JSON client cannot be given. Nothing was sent.
#[derive(Debug)]
pub(crate) struct NotJson;

/// Work that a command waits for. Its [`Answer`] has the same name, or is `Rejected`.
#[derive(Debug, PartialEq)]
pub(crate) enum Call {
    ConnectionToken(String),
    /// Checks a connection token after the given delay. Its answer is `ConnectionToken`.
    RefreshToken(String, Duration),
    SubscriptionToken(String),

    // To the backend.
    Connect(backend::ConnectRequest),
    Authorize(backend::SubscribeRequest),
    Approve(backend::PublishRequest),
    Rpc(backend::RpcRequest),

    // To the engine.
    Login {
        user: String,
        device: String,
        client: Uuid,
        token: Option<TokenFacts>,
        /// The hold that must fit into the user's limit on connections, and that limit.
        counted: Option<Box<(Hold, usize)>>,
    },
    /// Counts a publication towards `publish_rate`. The host names an anonymous client by its address.
    TakeRate {
        whose: String,
        namespace: String,
        per_second: u32,
    },
    /// Subscribes to channels. Their recoveries go into one reply, and so share one `max_bytes`.
    Activate(Vec<Activation>),
    Publish {
        channel: Arc<str>,
        publish: Publish,
        /// The queue that must accept it first, and the client's device.
        store_in: Option<Box<(Topic, String)>>,
    },
    History {
        channel: Arc<str>,
        retention: Retention,
        query: HistoryQuery,
    },
    Presence {
        channel: Arc<str>,
        /// Zero asks for all members.
        limit: usize,
        max_bytes: usize,
    },
    PresenceStats {
        channel: Arc<str>,
    },
}

impl Call {
    /// Whether it is a step of a login, or the last of a subscribe. The memory engine answers these at
    /// once. A publish is left out, so that its reply can share a write with its own delivery.
    pub(crate) fn leads_to_subscription(&self) -> bool {
        matches!(self, Self::ConnectionToken(_) | Self::Login { .. } | Self::Activate(_))
    }

    /// The caller that the backend is told of, if this is a call to the backend.
    pub(crate) fn caller_mut(&mut self) -> Option<&mut Caller> {
        match self {
            Self::Connect(request) => Some(&mut request.caller),
            Self::Authorize(request) => Some(&mut request.caller),
            Self::Approve(request) => Some(&mut request.caller),
            Self::Rpc(request) => Some(&mut request.caller),
            _ => None,
        }
    }
}

/// The engine's part in subscribing to one attached channel.
#[derive(Debug, PartialEq)]
pub(crate) struct Activation {
    pub(crate) channel: Arc<str>,
    pub(crate) recovery: Option<Recovery>,
    /// How many of the newest publications to read, in place of those that the subscriber missed.
    pub(crate) newest: usize,
    /// The member to add to the channel. It joins after subscribing, so that it hears of its own
    /// join.
    pub(crate) member: Option<(ClientInfo, Visibility)>,
}

#[derive(Debug)]
pub(crate) enum Answer {
    ConnectionToken(Result<Credentials, TokenError>),
    SubscriptionToken(Result<SubscriptionToken, TokenError>),
    Connect(Option<Credentials>),
    Authorize(Grant),
    Approve(Approval),
    Rpc(Bytes),
    Login(LoginResult),
    TakeRate,
    /// One result for each [`Activation`], in order.
    Activate(Vec<Subscribed>),
    Publish,
    History(Vec<Publication>, Position),
    Presence(Vec<ClientInfo>),
    PresenceStats(PresenceStats),
    Rejected(Rejection),
}

/// A request to extend the subscription to `channel`, or without one, the connection.
#[derive(Debug, PartialEq)]
pub(crate) struct Renewal {
    pub(crate) caller: Caller,
    pub(crate) channel: Option<Arc<str>>,
}

/// The backend's answer to a [`Renewal`].
#[derive(Debug)]
pub(crate) struct Renewed {
    pub(crate) channel: Option<Arc<str>>,
    pub(crate) result: Result<Option<Extension>, Rejection>,
}

/// The answer to [`Host::read_statuses`].
#[derive(Debug)]
pub(crate) struct StatusesRead {
    pub(crate) generation: u32,
    /// The offset of the last change that the statuses include, and their message. It is `None` if
    /// the engine has failed.
    pub(crate) result: Option<(u64, Bytes)>,
}
