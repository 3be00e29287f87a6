//! The messages between nodes. Each begins with a letter that says what it is.

use bytes::{Buf, Bytes};
use neap_protocol::{ClientInfo, Disconnect, Publication, StreamPosition};
use prost::Message;
use uuid::Uuid;

use crate::{
    Action, Busiest, ConnectionInfo, Denial, Marks, MemberChange, Position, PostedCommands,
    SubscriptionTerms, Target, TokenId, TraceLines, TraceQuery,
};

/// What a node sends itself, to see that its subscription works.
pub(super) const PROBE: &[u8] = b"B";

const CLIENT_ID_LENGTH: usize = 36;

pub(super) fn is_for_node(payload: &[u8]) -> bool {
    matches!(payload.first(), Some(b'R' | b'Q' | b'A'))
}

pub(super) fn is_posted(payload: &[u8]) -> bool {
    payload.starts_with(b"C")
}

#[derive(Debug, PartialEq)]
pub(super) enum News {
    Publication(Option<Position>, Publication, Marks),
    /// A channel has begun an epoch.
    Top(Position),
    Member(MemberChange, ClientInfo),
    /// A later connection of its device has replaced this one.
    Replaced {
        client: String,
        user: String,
    },
    Question(Question),
    Answer(Answer),
    Posted(PostedCommands),
}

impl News {
    pub(super) fn parse(mut payload: Bytes) -> Option<Self> {
        Some(match payload.try_get_u8().ok()? {
            b'P' => live_publication(Some(Position::take(&mut payload)?), payload)?,
            b'U' => live_publication(None, payload)?,
            b'T' => Self::Top(Position::take(&mut payload)?),
            b'J' => Self::Member(MemberChange::Join, ClientInfo::decode(payload).ok()?),
            b'L' => Self::Member(MemberChange::Leave, ClientInfo::decode(payload).ok()?),
            b'R' => {
                let (client, user) =
                    str::from_utf8(&payload).ok()?.split_at_checked(CLIENT_ID_LENGTH)?;
                Self::Replaced { client: client.into(), user: user.into() }
            }
            b'Q' => Self::Question(Question::decode(payload).ok()?),
            b'A' => Self::Answer(Answer::decode(payload).ok()?),
            b'C' => {
                let session = Uuid::from_u128(payload.try_get_u128().ok()?);
                Self::Posted(PostedCommands { session, commands: payload })
            }
            _ => return None,
        })
    }
}

pub(super) fn posted_to_bytes(posted: &PostedCommands) -> Vec<u8> {
    [b"C", &posted.session.as_bytes()[..], &posted.commands].concat()
}

/// A publication's [`Marks`]. They follow its own fields, whose tags are far below these.
#[derive(Clone, PartialEq, Message)]
struct MarkFields {
    #[prost(bytes = "vec", tag = "1001")]
    excluded: Vec<u8>,
    #[prost(bool, tag = "1002")]
    wants_confirmation: bool,
}

pub(super) fn marks_to_bytes(Marks { excluded, wants_confirmation }: Marks) -> Vec<u8> {
    MarkFields { excluded: excluded.map(Vec::from).unwrap_or_default(), wants_confirmation }
        .encode_to_vec()
}

fn live_publication(position: Option<Position>, body: Bytes) -> Option<News> {
    let MarkFields { excluded, wants_confirmation } = MarkFields::decode(&body[..]).ok()?;
    let marks = Marks { excluded: Uuid::from_slice(&excluded).ok(), wants_confirmation };
    Some(News::Publication(position, publication(body, position.map_or(0, |it| it.offset))?, marks))
}

pub(super) fn publication(body: Bytes, offset: u64) -> Option<Publication> {
    Some(Publication::decode(body).ok()?.offset(offset))
}

/// From one node to all, itself included.
#[derive(Clone, PartialEq, Message)]
pub(super) struct Question {
    #[prost(string, tag = "1")]
    pub(super) sender: String,
    #[prost(uint64, tag = "2")]
    pub(super) number: u64,
    #[prost(oneof = "Subject", tags = "3, 4, 5, 6, 9, 10")]
    pub(super) subject: Option<Subject>,
    /// A command's place in the log, which the script adds. It is 0 if the command is not logged.
    #[prost(fixed64, tag = "7")]
    pub(super) id: u64,
    /// The id of the command that was logged before this one.
    #[prost(fixed64, tag = "8")]
    pub(super) previous_id: u64,
}

#[derive(Clone, PartialEq, prost::Oneof)]
pub(super) enum Subject {
    #[prost(message, tag = "3")]
    Command(Box<Command>),
    /// Which channels match this pattern?
    #[prost(string, tag = "4")]
    Channels(String),
    #[prost(message, tag = "5")]
    Counts(()),
    /// Which connections does this user have?
    #[prost(string, tag = "6")]
    Connections(String),
    #[prost(message, tag = "9")]
    Trace(TraceQuery),
    #[prost(message, tag = "10")]
    Busiest(()),
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct Answer {
    #[prost(uint64, tag = "1")]
    pub(super) number: u64,
    #[prost(bool, tag = "2")]
    pub(super) is_refusal: bool,
    #[prost(btree_map = "string, uint64", tag = "3")]
    pub(super) channels: std::collections::BTreeMap<String, u64>,
    #[prost(message, optional, tag = "4")]
    pub(super) counts: Option<Counts>,
    #[prost(message, repeated, tag = "5")]
    pub(super) connections: Vec<ConnectionInfo>,
    /// The node that answers. An older one leaves it empty.
    #[prost(string, tag = "6")]
    pub(super) uid: String,
    /// The reason for a refusal is the size of the answer.
    #[prost(bool, tag = "7")]
    pub(super) is_too_large: bool,
    #[prost(message, optional, tag = "8")]
    pub(super) trace: Option<TraceLines>,
    #[prost(message, optional, tag = "9")]
    pub(super) busiest: Option<Busiest>,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct Counts {
    #[prost(string, tag = "1")]
    pub(super) uid: String,
    #[prost(string, tag = "2")]
    pub(super) name: String,
    #[prost(string, tag = "3")]
    pub(super) version: String,
    #[prost(uint64, tag = "4")]
    pub(super) uptime_seconds: u64,
    #[prost(uint64, tag = "5")]
    pub(super) clients: u64,
    #[prost(uint64, tag = "6")]
    pub(super) users: u64,
    #[prost(uint64, tag = "7")]
    pub(super) channels: u64,
    #[prost(uint64, tag = "8")]
    pub(super) subscriptions: u64,
    #[prost(string, tag = "9")]
    pub(super) settings_digest: String,
}

impl Question {
    pub(super) fn to_bytes(&self) -> Vec<u8> {
        [b"Q", &self.encode_to_vec()[..]].concat()
    }
}

impl Answer {
    pub(super) fn to_bytes(&self) -> Vec<u8> {
        [b"A", &self.encode_to_vec()[..]].concat()
    }
}

/// A [`Target`], and the fields that its kind of [`Action`] has.
#[derive(Clone, PartialEq, Message)]
pub(super) struct Command {
    #[prost(string, tag = "1")]
    user: String,
    #[prost(string, tag = "2")]
    client: String,
    #[prost(string, tag = "3")]
    device: String,
    #[prost(string, repeated, tag = "4")]
    whitelist: Vec<String>,
    #[prost(string, tag = "5")]
    action: String,
    #[prost(string, tag = "6")]
    channel: String,
    #[prost(uint64, optional, tag = "7")]
    expire_at: Option<u64>,
    #[prost(bytes = "bytes", tag = "8")]
    info: Bytes,
    #[prost(bytes = "bytes", tag = "9")]
    data: Bytes,
    #[prost(message, optional, tag = "10")]
    since: Option<StreamPosition>,
    #[prost(message, optional, tag = "11")]
    disconnect: Option<Disconnect>,
    #[prost(bool, tag = "12")]
    expired: bool,
    #[prost(bool, optional, tag = "13")]
    presence: Option<bool>,
    #[prost(bool, optional, tag = "14")]
    join_leave: Option<bool>,
    #[prost(bool, optional, tag = "15")]
    force_push_join_leave: Option<bool>,
    #[prost(bool, optional, tag = "16")]
    force_recovery: Option<bool>,
    #[prost(bool, optional, tag = "17")]
    force_positioning: Option<bool>,
    #[prost(bool, tag = "18")]
    is_everyone: bool,
    /// The users to watch, or the one user of a denial.
    #[prost(string, repeated, tag = "19")]
    users: Vec<String>,
    #[prost(uint64, tag = "20")]
    issued_before: u64,
}

impl Command {
    pub(super) fn new(
        Target { user, client, device, whitelist, is_everyone }: Target,
        action: Action,
    ) -> Self {
        let of = |action: &str| Self {
            user,
            client,
            device,
            whitelist,
            is_everyone,
            action: action.into(),
            ..Self::default()
        };
        match action {
            Action::Subscribe { channel, terms, since } => Self {
                channel,
                since,
                expire_at: terms.expire_at,
                info: terms.info,
                data: terms.data,
                presence: terms.presence,
                join_leave: terms.join_leave,
                force_push_join_leave: terms.force_push_join_leave,
                force_recovery: terms.force_recovery,
                force_positioning: terms.force_positioning,
                ..of("subscribe")
            },
            Action::Unsubscribe { channel } => Self { channel, ..of("unsubscribe") },
            Action::Disconnect(disconnect) => {
                Self { disconnect: Some(disconnect), ..of("disconnect") }
            }
            Action::Refresh { expired, expire_at, info } => {
                Self { expired, expire_at, info, ..of("refresh") }
            }
            Action::Watch(users) => Self { users, ..of("watch") },
            Action::UpdatePresence { channel, state } => {
                Self { channel, info: state, ..of("update_presence") }
            }
            Action::Deny(Denial::User(user)) => {
                Self { users: vec![user.to_string()], ..of("block_user") }
            }
            Action::Deny(Denial::Token(id)) => {
                Self { data: id.0.to_vec().into(), ..of("revoke_token") }
            }
            Action::Deny(Denial::TokensOf(user, issued_before)) => {
                Self { users: vec![user.to_string()], issued_before, ..of("revoke_tokens") }
            }
        }
    }

    /// `None` if this node does not know the action.
    pub(super) fn open(self) -> Option<(Target, Action)> {
        let Self { user, client, device, whitelist, channel, expire_at, info, data, since, .. } =
            self;
        let denied_user = self.users.first().map(|user| user.as_str().into());
        let action = match &*self.action {
            "subscribe" => {
                let terms = SubscriptionTerms {
                    expire_at,
                    info,
                    data,
                    presence: self.presence,
                    join_leave: self.join_leave,
                    force_push_join_leave: self.force_push_join_leave,
                    force_recovery: self.force_recovery,
                    force_positioning: self.force_positioning,
                };
                Action::Subscribe { channel, terms, since }
            }
            "unsubscribe" => Action::Unsubscribe { channel },
            "disconnect" => Action::Disconnect(self.disconnect?),
            "refresh" => Action::Refresh { expired: self.expired, expire_at, info },
            "watch" => Action::Watch(self.users),
            "update_presence" => Action::UpdatePresence { channel, state: info },
            "block_user" => Action::Deny(Denial::User(denied_user?)),
            "revoke_token" => Action::Deny(Denial::Token(TokenId(data[..].try_into().ok()?))),
            "revoke_tokens" => Action::Deny(Denial::TokensOf(denied_user?, self.issued_before)),
            _ => return None,
        };
        Some((Target { user, client, device, whitelist, is_everyone: self.is_everyone }, action))
    }
}

#[cfg(test)]
mod tests;
