//! What the engine is asked, and what it answers.

use std::fmt::{self, Write};
use std::num::NonZeroU64;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use bytes::{Buf, Bytes};
use neap_protocol::{ClientInfo, Publication, StreamPosition};
use uuid::Uuid;

/// Names one run of a channel's offsets. As text it is eight letters.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Epoch(NonZeroU64);

impl Epoch {
    pub fn random(rng: &mut fastrand::Rng) -> Self {
        let letters = std::array::from_fn(|_| rng.alphabetic() as u8);
        Self(NonZeroU64::new(u64::from_le_bytes(letters)).expect("no letter is zero"))
    }

    pub fn from_letters(letters: [u8; 8]) -> Option<Self> {
        let number = NonZeroU64::new(u64::from_le_bytes(letters));
        number.filter(|_| letters.iter().all(u8::is_ascii_alphabetic)).map(Self)
    }

    pub fn letters(self) -> [u8; 8] {
        self.0.get().to_le_bytes()
    }

    /// Whether a caller that names the epoch `text` means this one. An empty text means any.
    pub fn accepts(self, text: &str) -> bool {
        text.is_empty() || text.as_bytes() == self.letters()
    }
}

impl fmt::Display for Epoch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.letters().into_iter().try_for_each(|letter| f.write_char(letter.into()))
    }
}

/// A place in a channel's stream. No two publications of a channel ever have the same.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Position {
    pub epoch: Epoch,
    pub offset: u64,
}

impl Position {
    /// The epoch's letters and the big-endian offset, as the Redis script writes them.
    pub fn to_bytes(self) -> Vec<u8> {
        [self.epoch.letters(), self.offset.to_be_bytes()].concat()
    }

    /// Reads a position from the front of `bytes`.
    pub fn take(bytes: &mut impl Buf) -> Option<Self> {
        let epoch = Epoch::from_letters(bytes.try_get_u64().ok()?.to_be_bytes())?;
        Some(Self { epoch, offset: bytes.try_get_u64().ok()? })
    }
}

/// How many of a channel's publications are kept, and each for how long.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Retention {
    pub size: usize,
    pub ttl: Duration,
}

/// A publication and its terms. An empty text or a zero counts as absent.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Publish {
    pub publication: Publication,
    /// What the history keeps. With `None`, the publication gets no position, and its version is
    /// ignored.
    pub history: Option<Retention>,
    pub idempotency_key: String,
    pub version: u64,
    pub version_epoch: String,
    /// If it has been published from this place before, the call fails with [`Consumed::repeat`].
    pub consumed: Option<Consumed>,
    pub marks: Marks,
}

/// What goes with a publication when it is delivered live. History does not keep it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Marks {
    /// The client that does not get it.
    pub excluded: Option<Uuid>,
    /// Whether a connection that gets it is to confirm that.
    pub wants_confirmation: bool,
}

/// Where in a queue a publication comes from. The engine keeps the latest for each partition for
/// ever, and changes that together with the publication.
///
/// The caller must finish all steps of a message before it begins the partition's next one.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Consumed {
    /// Unique among all queues, topics and groups.
    pub partition: Arc<str>,
    /// It grows from each message to the next.
    pub sequence: u128,
    /// When the message was made. A message that is later than all before it is new whatever its
    /// `sequence`, which begins again in a topic that was made anew.
    pub time: u64,
    /// Tells the publications of one message apart. They may come in any order.
    pub step: u64,
}

impl Consumed {
    /// The error of a call that has been made before, and so changes nothing. No client ever gets it.
    pub fn repeat() -> neap_protocol::Error {
        neap_protocol::Error::new(199, "it has been consumed before")
    }
}

/// Which part of a channel's history to read.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct HistoryQuery {
    /// The position to read from, which is itself left out. Another epoch is error 112, and offset
    /// 0 in reverse is error 107.
    pub since: Option<StreamPosition>,
    /// The most publications to read. Zero reads only the top.
    pub limit: usize,
    /// Newest first.
    pub reverse: bool,
    /// A larger answer is error 106.
    pub max_bytes: usize,
    /// The user who asks, or `None` for the API. Reading a new channel gives it a position.
    pub user: Option<String>,
}

/// What a new subscriber wants from a channel's stream.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Recovery {
    pub retention: Retention,
    /// The subscriber's last position. With `None`, only the top is read.
    pub since: Option<StreamPosition>,
    /// More than this is not recovered.
    pub max_bytes: usize,
    /// The subscriber's user, who is charged if the channel has to be given a position.
    pub user: String,
    /// It is the user's personal channel. Nobody is charged for that, since each user has only one.
    pub is_personal: bool,
}

/// Where a subscription begins.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Subscribed {
    /// The channel's top. Every later publication is delivered, perhaps before this answer arrives.
    /// Some earlier ones may be delivered too.
    pub top: Option<Position>,
    /// Everything between the subscriber's position and the top, if all of it could be had.
    pub recovered: Option<Vec<Publication>>,
}

/// How a subscriber shows to the others.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Visibility {
    /// It is listed in the channel's presence.
    pub presence: bool,
    /// Subscribers are told when it joins and leaves.
    pub announce: bool,
    /// They are told only of its user's first join and last leave.
    pub by_user: bool,
}

/// One of this node's clients in one channel's presence.
#[derive(Debug, Clone)]
pub struct Member {
    pub channel: Arc<str>,
    pub info: ClientInfo,
    pub visibility: Visibility,
    /// What the API has put in place of the `chan_info`, or nothing.
    pub state: Bytes,
}

impl Member {
    pub fn new(channel: Arc<str>, info: ClientInfo, visibility: Visibility) -> Self {
        Self { channel, info, visibility, state: Bytes::new() }
    }
}

/// A change to a member. Subscribers are told only of a new `state`, by a repeat of the join.
#[derive(Debug, Clone, Default)]
pub struct MemberUpdate {
    pub channel: Arc<str>,
    pub info: ClientInfo,
    /// The new value of [`Visibility::presence`], if it changes.
    pub presence: Option<bool>,
    /// The new value of [`Visibility::announce`], if it changes.
    pub announce: Option<bool>,
    /// The value of [`Visibility::by_user`] that goes with a new `announce`.
    pub by_user: bool,
    /// The new [`Member::state`], unless it is empty.
    pub state: Bytes,
}

impl MemberUpdate {
    /// The member afterwards, given its visibility and its state before. A subscriber that has not
    /// joined does so if it has become visible.
    pub(crate) fn apply(self, before: Option<(Visibility, Bytes)>) -> Option<Member> {
        let Self { channel, info, presence, announce, by_user, state } = self;
        let has_joined = before.is_some();
        let (former, former_state) = before.unwrap_or_default();
        let visibility = Visibility {
            presence: presence.unwrap_or(former.presence),
            announce: announce.unwrap_or(former.announce),
            by_user: if announce.is_some() { by_user } else { former.by_user },
        };
        let state = if state.is_empty() { former_state } else { state };
        let is_member = has_joined || visibility.presence || visibility.announce;
        is_member.then_some(Member { channel, info, visibility, state })
    }
}

/// Why a member leaves.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum LeaveReason {
    ForGood,
    /// A drain has sent the client to another node, where it may join again without subscribers
    /// being told.
    Moving,
}

/// The size of a channel's presence.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct PresenceStats {
    pub clients: usize,
    pub users: usize,
}

/// A connection that has authenticated.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Login {
    pub user: String,
    /// Empty if there is none. An anonymous user's does not count.
    pub device: String,
    /// The client's real device, if `device` is a name that all of the user's connections share.
    /// A block of it refuses the login too.
    pub own_device: Option<String>,
    pub client: Uuid,
    /// When the socket was accepted. It is by the wall clock, since nodes compare it.
    pub accepted: SystemTime,
}

/// The answer to a [`Login`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum LoginResult {
    /// The client may stay. Any earlier connection of its device has been told to close with 3504.
    Admitted,
    /// Its device has a connection that was accepted later.
    Superseded,
    Blocked,
}

/// Tells one node from all others, also from those that had its name before.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct NodeId {
    /// It is new with every start, and stays through an upgrade in place.
    pub uid: Uuid,
    pub name: String,
}

/// What the nodes have answered to one question.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Gathered<T> {
    pub found: Vec<T>,
    /// The nodes that count as alive and have not answered.
    pub missing: Vec<NodeId>,
}

/// One node, for `info`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct NodeInfo {
    pub uid: Uuid,
    pub name: String,
    pub version: String,
    pub uptime: Duration,
    pub clients: usize,
    pub users: usize,
    pub channels: usize,
    pub subscriptions: usize,
    /// Empty if the node is too old to have one.
    pub settings_digest: String,
}

/// The bytes of a publication that its publisher chose.
pub fn chosen_bytes(publication: &Publication) -> usize {
    // Each tag also costs its quotes, colon and comma.
    let tags = publication.tags.iter().map(|(key, value)| key.len() + value.len() + 6);
    publication.data.len() + tags.sum::<usize>()
}

/// About what a publication takes in a reply. JSON's escapes are not counted.
pub fn publication_bytes(publication: &Publication) -> usize {
    const SYNTAX: usize = r#"{"data":,"offset":1234567890,"tags":{}},"#.len();
    SYNTAX + chosen_bytes(publication) + publication.info.as_ref().map_or(0, info_bytes)
}

/// About what a client's description takes in a reply.
pub fn info_bytes(info: &ClientInfo) -> usize {
    const SYNTAX: usize = r#""info":{"user":"","client":"","conn_info":,"chan_info":},"#.len();
    SYNTAX + info.user.len() + info.client.len() + info.conn_info.len() + info.chan_info.len()
}

/// About what a presence entry takes in a reply, where the client's id is also its key.
pub fn member_bytes(info: &ClientInfo) -> usize {
    info.client.len() + info_bytes(info)
}
