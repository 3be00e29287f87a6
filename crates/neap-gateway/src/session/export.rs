//! Exports a session to a successor process as Protobuf, and imports it there. Times are
//! milliseconds from the export.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Context;
use neap::Limiter;
use neap_engine::{Epoch, Position};
use neap_protocol::FilterNode;
use uuid::Uuid;

use super::contacts::Contacts;
use super::export_extras::ExportedExtras;
use super::extras::Extras;
use super::packed_time::PackedTime;
use super::subscriptions::{Basis, Followed, Origin, Overridden, Subscription, Subscriptions};
use super::token_stamp::TokenStamp;
use super::{Identity, Phase, Session, Step};
use crate::model::{Filter, Format, View};

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct ExportedSession {
    #[prost(bytes = "vec", tag = "1")]
    client: Vec<u8>,
    #[prost(string, tag = "2")]
    user: String,
    #[prost(string, tag = "3")]
    device: String,
    #[prost(bytes = "vec", tag = "4")]
    info: Vec<u8>,
    #[prost(bytes = "vec", tag = "5")]
    meta: Vec<u8>,
    #[prost(message, repeated, tag = "6")]
    headers: Vec<Header>,
    /// `None` if the client has not sent `connect` yet.
    #[prost(bool, optional, tag = "7")]
    is_signed_in: Option<bool>,
    #[prost(uint64, tag = "8")]
    due: u64,
    #[prost(bool, tag = "9")]
    awaiting_pong: bool,
    /// Negative if the credentials have expired and the client is in its grace period.
    #[prost(sint64, optional, tag = "10")]
    expiry: Option<i64>,
    #[prost(message, repeated, tag = "11")]
    subscriptions: Vec<ExportedSubscription>,
    #[prost(bool, tag = "12")]
    is_from_backend: bool,
    #[prost(bool, tag = "13")]
    reads_channel_ids: bool,
    #[prost(fixed64, tag = "14")]
    token: u64,
    #[prost(message, optional, tag = "15")]
    extras: Option<ExportedExtras>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct Header {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(string, tag = "2")]
    value: String,
}

#[derive(Clone, PartialEq, prost::Message)]
struct ExportedSubscription {
    #[prost(string, tag = "1")]
    channel: String,
    /// The epoch's letters, little-endian, or zero if the subscription has no position.
    #[prost(fixed64, tag = "2")]
    epoch: u64,
    #[prost(uint64, tag = "3")]
    offset: u64,
    #[prost(bool, tag = "4")]
    server_side: bool,
    #[prost(bool, tag = "5")]
    member: bool,
    #[prost(bool, tag = "6")]
    hears_members: bool,
    #[prost(bool, tag = "7")]
    backend_renews: bool,
    #[prost(sint64, optional, tag = "8")]
    expiry: Option<i64>,
    #[prost(bytes = "vec", tag = "9")]
    info: Vec<u8>,
    #[prost(sint64, optional, tag = "10")]
    close_at: Option<i64>,
    /// Whether the backend or the API made this server-side subscription. An older build omits the
    /// field, so its subscriptions count as the token's.
    #[prost(bool, tag = "11")]
    is_from_server: bool,
    #[prost(bool, optional, tag = "12")]
    followed_presence: Option<bool>,
    #[prost(bool, optional, tag = "13")]
    followed_join_leave: Option<bool>,
    #[prost(bool, optional, tag = "14")]
    followed_force_push_join_leave: Option<bool>,
    #[prost(bool, optional, tag = "15")]
    overridden_presence: Option<bool>,
    #[prost(bool, optional, tag = "16")]
    overridden_join_leave: Option<bool>,
    #[prost(message, optional, tag = "17")]
    filter: Option<FilterNode>,
    /// The base does not move, so the successor sends the next publication whole.
    #[prost(bool, tag = "18")]
    gets_deltas: bool,
    #[prost(uint32, tag = "19")]
    channel_id: u32,
    /// The subscription token that has allowed it.
    #[prost(fixed64, optional, tag = "20")]
    token: Option<u64>,
    #[prost(bool, tag = "21")]
    is_by_caps: bool,
}

impl Header {
    pub(crate) fn list(pairs: &[(String, String)]) -> Vec<Self> {
        pairs.iter().cloned().map(|(name, value)| Self { name, value }).collect()
    }

    pub(crate) fn pairs(list: Vec<Self>) -> Vec<(String, String)> {
        list.into_iter().map(|Self { name, value }| (name, value)).collect()
    }
}

fn millis(time: Instant, now: Instant) -> i64 {
    (time - now).as_millis() as i64 - (now - time).as_millis() as i64
}

fn instant(millis: i64, now: Instant) -> Instant {
    let distance =
        Duration::from_millis(millis.unsigned_abs()).min(Duration::from_hours(100 * 365 * 24));
    if millis < 0 { now.checked_sub(distance).unwrap_or(now) } else { now + distance }
}

fn import_extras(exported: ExportedExtras, now: Instant) -> Extras {
    let close_at = exported.close_at.map(|millis| instant(millis, now));
    let (mut extras, (caps, watched, confirmations)) = (Extras::default(), exported.into_parts());
    let fields = extras.get_or_insert();
    (fields.caps, fields.confirmations) = (caps, confirmations);
    fields.contacts = (!watched.is_empty()).then(|| Contacts::imported(watched, close_at));
    extras.shrink();
    extras
}

impl Session {
    /// Returns `None` if a command is in flight or the session is ending.
    pub(crate) fn export(&self, now: Instant) -> Option<ExportedSession> {
        let is_signed_in = match self.phase {
            _ if self.has_call() || self.draining => return None,
            _ if self.contacts().is_some_and(Contacts::is_reading) => return None,
            Phase::Identified | Phase::Closed => return None,
            Phase::Connecting => None,
            Phase::Refused => Some(false),
            Phase::Connected => Some(true),
        };
        let subscriptions = self.subscriptions.live().map(|it| ExportedSubscription {
            channel: it.channel.to_string(),
            epoch: it.position.map_or(0, |at| u64::from_le_bytes(at.epoch.letters())),
            offset: it.position.map_or(0, |at| at.offset),
            server_side: it.origin != Origin::Client,
            is_from_server: it.origin == Origin::Server,
            followed_presence: it.followed.presence,
            followed_join_leave: it.followed.join_leave,
            followed_force_push_join_leave: it.followed.force_push_join_leave,
            overridden_presence: it.overridden().presence,
            overridden_join_leave: it.overridden().join_leave,
            filter: match it.view() {
                Some(View::Filter(filter)) => Some(filter.tree.clone()),
                _ => None,
            },
            gets_deltas: matches!(it.view(), Some(View::Deltas { .. })),
            channel_id: it.channel_id(),
            token: match it.basis() {
                Basis::Token(token) => Some(token.to_bits()),
                _ => None,
            },
            is_by_caps: it.basis() == Basis::Caps,
            member: it.member,
            hears_members: it.hears_members,
            backend_renews: it.backend_renews,
            expiry: it.expiry().map(|time| millis(time, now)),
            info: it.info().into(),
            close_at: it.close_at().map(|time| millis(time, now)),
        });
        let (info, meta, headers) = self.identity.description();
        let close_at = self.contacts().and_then(|it| it.close_at).map(|time| millis(time, now));
        Some(ExportedSession {
            client: self.identity.client.into(),
            user: self.identity.user.to_string(),
            device: self.identity.device().into(),
            info: info.into(),
            meta: meta.into(),
            headers: Header::list(headers),
            is_signed_in,
            due: (self.due - now).as_millis() as u64,
            awaiting_pong: self.awaiting_pong,
            expiry: self.expiry.get().map(|time| millis(time, now)),
            subscriptions: subscriptions.collect(),
            is_from_backend: self.is_from_backend,
            reads_channel_ids: self.reads_channel_ids,
            token: self.token.to_bits(),
            extras: self.extras.get().map(|extras| ExportedExtras::new(extras, close_at)),
        })
    }

    /// `attach` is given each channel, its position and whether the client is a member, and returns
    /// the loop's shared copy of the name.
    pub(crate) fn import(
        exported: ExportedSession,
        format: Format,
        now: Instant,
        mut attach: impl FnMut(Uuid, &str, Option<Position>, bool) -> Arc<str>,
    ) -> anyhow::Result<Self> {
        let mut identity =
            Identity::new(Uuid::from_slice(&exported.client).context("a client's id")?);
        identity.sign_in(&exported.user, &exported.device);
        identity.describe(&exported.info, &exported.meta);
        identity.keep_headers(Header::pairs(exported.headers).into());
        let mut subscriptions = Subscriptions::default();
        for it in exported.subscriptions {
            anyhow::ensure!(
                subscriptions.get(&it.channel).is_none(),
                "a client has a channel twice"
            );
            let epoch = Epoch::from_letters(it.epoch.to_le_bytes());
            let position = epoch.map(|epoch| Position { epoch, offset: it.offset });
            let mut subscription = Subscription {
                channel: attach(identity.client, &it.channel, position, it.member),
                position,
                live: true,
                origin: match (it.server_side, it.is_from_server) {
                    (false, _) => Origin::Client,
                    (true, false) => Origin::Token,
                    (true, true) => Origin::Server,
                },
                followed: Followed {
                    presence: it.followed_presence,
                    join_leave: it.followed_join_leave,
                    force_push_join_leave: it.followed_force_push_join_leave,
                },
                member: it.member,
                hears_members: it.hears_members,
                backend_renews: it.backend_renews,
                terms: None,
            };
            subscription.extend(it.expiry.map(|millis| instant(millis, now)), &it.info);
            let (presence, join_leave) = (it.overridden_presence, it.overridden_join_leave);
            subscription.set_overridden(Overridden { presence, join_leave });
            let filter = it.filter.map(Filter::new).transpose().map_err(anyhow::Error::msg)?;
            let deltas = it.gets_deltas.then_some(View::Deltas { base: None });
            subscription.set_view(filter.map(|filter| View::Filter(filter.into())).or(deltas));
            subscription.set_channel_id(it.channel_id);
            subscription.set_basis(match it.token {
                Some(bits) => Basis::Token(TokenStamp::from_bits(bits)),
                None if it.is_by_caps => Basis::Caps,
                None => Basis::Other,
            });
            it.close_at
                .into_iter()
                .for_each(|millis| subscription.set_close_at(instant(millis, now)));
            subscriptions.insert(subscription);
        }
        Ok(Self {
            identity,
            format,
            phase: match exported.is_signed_in {
                None => Phase::Connecting,
                Some(false) => Phase::Refused,
                Some(true) => Phase::Connected,
            },
            draining: false,
            due: instant(exported.due.try_into()?, now),
            awaiting_pong: exported.awaiting_pong,
            ignores_late_pongs: false,
            expiry: PackedTime::new(exported.expiry.map(|millis| instant(millis, now))),
            token: TokenStamp::from_bits(exported.token),
            is_counted: false,
            is_from_backend: exported.is_from_backend,
            reads_channel_ids: exported.reads_channel_ids,
            commands: Limiter::default(),
            subscriptions,
            in_flight: None,
            extras: exported.extras.map(|extras| import_extras(extras, now)).unwrap_or_default(),
        })
    }

    /// The client's user, device and id, if it is signed in.
    pub(crate) fn login(&self) -> Option<(&str, &str, Uuid)> {
        let Identity { user, client, .. } = &self.identity;
        (self.phase == Phase::Connected).then(|| (&**user, self.identity.device(), *client))
    }

    /// Must be the first input after an import. It applies this process's settings, and allows for
    /// a pong that arrived during the pause.
    pub(crate) fn imported(&mut self, step: &mut Step) {
        self.identity.retain_headers(step.settings.backend.emulated_headers());
        self.set_caps(step, self.caps().into());
        self.contacts().inspect(|contacts| step.host.watch(&contacts.watched));
        self.follow_settings(step);
        self.allow_for_unread_pong(step);
    }
}
