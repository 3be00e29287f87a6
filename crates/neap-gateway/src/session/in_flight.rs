//! A command that waits for a call, and the ways in which a command can end.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use bytes::Bytes;
use futures::future::AbortHandle;
use neap_engine::UserCommand;
use neap_protocol::{Disconnect, Error, PublishRequest, Reply, SubscribeRequest, SubscribeResult};

use super::backfill::Backfill;
use super::host::Call;
use crate::channel::Denied;
use crate::model::{Batch, BatchKind, Grant};

/// The command that waits for a [`Call`], and the input that is queued behind it.
#[derive(Debug)]
pub(super) struct InFlight {
    /// The command's id. It is zero for a user command, which gets no reply.
    pub(super) id: u32,
    /// The channel that the command names, if any.
    pub(super) channel: String,
    pub(super) waiting: Waiting,
    pub(super) call: Option<AbortHandle>,
    /// The client's later commands, still encoded.
    pub(super) held: Bytes,
    pub(super) user_commands: VecDeque<Arc<UserCommand>>,
    pub(super) backlog: Backlog,
    /// The client's info has changed since the call began, so a join in that call has the old one.
    pub(super) has_stale_info: bool,
    /// The settings have been reloaded since the call began.
    pub(super) has_stale_settings: bool,
}

impl InFlight {
    pub(super) fn new(
        id: u32,
        channel: String,
        waiting: Waiting,
        call: Option<AbortHandle>,
    ) -> Box<Self> {
        let (held, user_commands, backlog, has_stale_info, has_stale_settings) = Default::default();
        Box::new(Self {
            id,
            channel,
            waiting,
            call,
            held,
            user_commands,
            backlog,
            has_stale_info,
            has_stale_settings,
        })
    }
}

/// What a command will need once its call is answered.
#[derive(Debug)]
pub(super) enum Waiting {
    Credentials(Positions),
    Login(PendingConnect),
    Grant(SubscribeRequest),
    Activate(Vec<PendingSubscription>, Purpose),
    Rate {
        request: PublishRequest,
        is_proxied: bool,
    },
    Approval(PublishRequest),
    Refresh,
    SubRefresh(String),
    /// The answer is all that the reply needs.
    Result,
    /// There is no call. The next command waits for one that overlaps.
    Turn,
}

/// How a command ends, short of failing.
#[expect(clippy::large_enum_variant, reason = "it is returned and matched, and never stored")]
pub(super) enum Outcome {
    /// A reply, whose id is filled in when it is sent.
    Reply(Reply),
    Wait(Waiting, Call),
    NoReply,
}

pub(super) enum CommandError {
    Reply(Denied),
    Close(Disconnect),
}

impl<T: Into<Denied>> From<T> for CommandError {
    fn from(denied: T) -> Self {
        Self::Reply(denied.into())
    }
}

impl From<Disconnect> for CommandError {
    fn from(disconnect: Disconnect) -> Self {
        Self::Close(disconnect)
    }
}

/// A command that names no channel is malformed.
pub(super) fn named(channel: &str) -> Result<&str, Disconnect> {
    if channel.is_empty() { Err(Disconnect::bad_request()) } else { Ok(channel) }
}

/// The client's positions in the server-side subscriptions of its previous connection.
pub(super) type Positions = BTreeMap<String, SubscribeRequest>;

/// What a client is given once it is connected.
#[derive(Debug)]
pub(super) struct Greeting {
    pub(super) data: Bytes,
    pub(super) watch: Option<Vec<String>>,
}

/// What the reply to `connect` is made from.
#[derive(Debug)]
pub(super) struct PendingConnect {
    pub(super) greeting: Greeting,
    pub(super) grants: BTreeMap<String, Grant>,
    /// The channels that the connection token names.
    pub(super) in_token: BTreeSet<String>,
    pub(super) positions: Positions,
}

/// A subscription that waits for the engine, with the part of its result that is already known.
#[derive(Debug)]
pub(super) struct PendingSubscription {
    pub(super) channel: Arc<str>,
    pub(super) result: SubscribeResult,
    pub(super) backfill: Backfill,
}

/// What asked for the subscriptions, which decides how the client is told of them.
#[derive(Debug)]
pub(super) enum Purpose {
    Connect(Greeting),
    Command {
        must_recover: bool,
    },
    /// The API call returns only when the command is dropped, so the command is held here.
    UserCommand {
        _command: Arc<UserCommand>,
    },
}

/// The batches that came for subscriptions of which the client has not been told yet.
#[derive(Debug, Default)]
pub(super) struct Backlog {
    pub(super) batches: Vec<(BatchKind, Arc<Batch>)>,
    bytes: usize,
    overflowed: bool,
}

impl Backlog {
    pub(super) fn hold(&mut self, kind: BatchKind, batch: &Arc<Batch>, max_bytes: usize) {
        self.bytes += batch.bytes().max(size_of::<Batch>());
        self.overflowed = self.bytes > max_bytes;
        if self.overflowed {
            self.batches.clear();
        } else {
            self.batches.push((kind, Arc::clone(batch)));
        }
    }

    /// Fails with a temporary error if the backlog overflowed, so that the client subscribes again.
    pub(super) fn check(&self) -> Result<(), CommandError> {
        if !self.overflowed {
            return Ok(());
        }
        let cause = "more was published during a subscribe than a client's queue holds";
        Err(Denied::by("clients.max_queue", cause, Error::too_many_requests()).into())
    }
}
