//! The channels of one session.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::mem;
use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use neap_engine::{Held, LeaveReason, Position};

use super::Step;
use super::identity::Identity;
use super::token_stamp::TokenStamp;
use crate::model::{EventKind, Overrides, View};
use crate::settings::{ChannelEvent, Namespace};

/// An id takes at most six digits in JSON, and three bytes in Protobuf.
const MAX_CHANNEL_ID: u32 = 999_999;

/// A session's subscriptions, sorted by channel. Each is attached to the hub while it is in this
/// list.
#[derive(Debug, Default)]
pub(super) struct Subscriptions(Box<[Subscription]>);

#[derive(Debug)]
pub(super) struct Subscription {
    pub(super) channel: Arc<str>,
    /// The last publication that the client has, if it is watched for gaps.
    pub(super) position: Option<Position>,
    /// Whether the client has been told of the subscription. Until then its batches are held back.
    pub(super) live: bool,
    pub(super) origin: Origin,
    /// Whether the client has joined the channel, and so has to leave it.
    pub(super) member: bool,
    pub(super) hears_members: bool,
    pub(super) followed: Followed,
    /// Whether the backend extends the subscription, in place of the client.
    pub(super) backend_renews: bool,
    pub(super) terms: Option<Box<Terms>>,
}

const _: () = assert!(size_of::<Subscription>() <= 48, "an idle client has several");

/// The values of the namespace's options that a subscription follows.
///
/// A field is `None` if the subscription overrides that option. An upgrade then leaves it alone.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Followed {
    pub(super) presence: Option<bool>,
    pub(super) join_leave: Option<bool>,
    pub(super) force_push_join_leave: Option<bool>,
}

/// The values that a subscription has in place of the namespace's.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Overridden {
    pub(super) presence: Option<bool>,
    pub(super) join_leave: Option<bool>,
}

impl Followed {
    pub(super) fn new(overrides: Overrides, options: &Namespace) -> Self {
        let unless = |own: Option<bool>, value| own.is_none().then_some(value);
        Self {
            presence: unless(overrides.presence, options.presence),
            join_leave: unless(overrides.join_leave, options.join_leave),
            force_push_join_leave: unless(
                overrides.force_push_join_leave,
                options.force_push_join_leave,
            ),
        }
    }
}

/// Who asked for a subscription.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Origin {
    Client,
    /// The connection token. The subscription lasts only as long as each refreshed token names it
    /// too.
    Token,
    /// The backend or the API.
    Server,
}

/// What has allowed a client's own subscription, if that can be taken back.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Basis {
    #[default]
    Other,
    Token(TokenStamp),
    Caps,
}

/// The fields that most subscriptions leave empty. They are boxed to keep an idle session small.
#[derive(Debug, Default)]
pub(super) struct Terms {
    expiry: Option<Instant>,
    info: Bytes,
    /// When to close the connection, after a gap. The subscription gets no more publications
    /// meanwhile.
    close_at: Option<Instant>,
    overridden: Overridden,
    view: Option<View>,
    /// The number that stands for the channel in pushes, or zero.
    channel_id: u32,
    basis: Basis,
    /// Whether it has a hold that keeps its channel occupied.
    occupies: bool,
}

impl Subscription {
    pub(super) fn expiry(&self) -> Option<Instant> {
        self.terms.as_ref()?.expiry
    }

    pub(super) fn info(&self) -> Bytes {
        self.terms.as_ref().map(|terms| terms.info.clone()).unwrap_or_default()
    }

    /// Sets the expiry, and the `info` unless it is empty.
    pub(super) fn extend(&mut self, expiry: Option<Instant>, info: &[u8]) {
        if self.terms.is_none() && expiry.is_none() && info.is_empty() {
            return;
        }
        let terms = self.terms.get_or_insert_default();
        terms.expiry = expiry;
        if !info.is_empty() {
            terms.info = Bytes::copy_from_slice(info);
        }
    }

    pub(super) fn overridden(&self) -> Overridden {
        self.terms.as_ref().map(|terms| terms.overridden).unwrap_or_default()
    }

    pub(super) fn set_overridden(&mut self, overridden: Overridden) {
        if overridden != self.overridden() {
            self.terms.get_or_insert_default().overridden = overridden;
        }
    }

    pub(super) fn view(&self) -> Option<&View> {
        self.terms.as_ref()?.view.as_ref()
    }

    pub(super) fn view_mut(&mut self) -> Option<&mut View> {
        self.terms.as_mut()?.view.as_mut()
    }

    pub(super) fn set_view(&mut self, view: Option<View>) {
        if view.is_some() {
            self.terms.get_or_insert_default().view = view;
        }
    }

    pub(super) fn channel_id(&self) -> u32 {
        self.terms.as_ref().map_or(0, |terms| terms.channel_id)
    }

    pub(super) fn set_channel_id(&mut self, id: u32) {
        if id > 0 {
            self.terms.get_or_insert_default().channel_id = id;
        }
    }

    pub(super) fn close_at(&self) -> Option<Instant> {
        self.terms.as_ref()?.close_at
    }

    pub(super) fn set_close_at(&mut self, time: Instant) {
        self.terms.get_or_insert_default().close_at = Some(time);
    }

    pub(super) fn basis(&self) -> Basis {
        self.terms.as_ref().map(|terms| terms.basis).unwrap_or_default()
    }

    pub(super) fn set_basis(&mut self, basis: Basis) {
        if basis != self.basis() {
            self.terms.get_or_insert_default().basis = basis;
        }
    }

    pub(super) fn occupies(&self) -> bool {
        self.terms.as_ref().is_some_and(|terms| terms.occupies)
    }

    pub(super) fn set_occupies(&mut self, occupies: bool) {
        if occupies != self.occupies() {
            self.terms.get_or_insert_default().occupies = occupies;
        }
    }

    fn release(&self, step: &mut Step, identity: &Identity, leave_reason: LeaveReason) {
        if self.member {
            step.host.leave(&self.channel, identity.client, leave_reason);
        }
        if self.occupies() {
            step.host.release(Held::Channel(Arc::clone(&self.channel)), identity.client);
        }
        if self.live
            && step.settings.channels.of(&self.channel).events.contains(&ChannelEvent::Unsubscribe)
        {
            identity.record(step, EventKind::Unsubscribe { channel: self.channel.to_string() });
        }
        step.host.detach(&self.channel);
    }
}

impl Subscriptions {
    pub(super) fn len(&self) -> usize {
        self.0.len()
    }

    pub(super) fn live(&self) -> impl Iterator<Item = &Subscription> {
        self.0.iter().filter(|subscription| subscription.live)
    }

    /// The channels of the live subscriptions that pass `test`.
    pub(super) fn names(&self, test: impl Fn(&Subscription) -> bool) -> Vec<Arc<str>> {
        self.live().filter(|it| test(it)).map(|it| Arc::clone(&it.channel)).collect()
    }

    pub(super) fn iter_mut(&mut self) -> impl Iterator<Item = &mut Subscription> {
        self.0.iter_mut()
    }

    pub(super) fn get(&self, channel: &str) -> Option<&Subscription> {
        self.find(channel).ok().map(|index| &self.0[index])
    }

    pub(super) fn get_mut(&mut self, channel: &str) -> Option<&mut Subscription> {
        self.find(channel).ok().map(|index| &mut self.0[index])
    }

    /// A number to stand for `channel`, or zero if another subscription has that number.
    ///
    /// It depends on the name alone, so that all subscribers can share one encoded push.
    pub(super) fn id_for(&self, channel: &str) -> u32 {
        let hash = BuildHasherDefault::<DefaultHasher>::new().hash_one(channel);
        let id = 1 + hash as u32 % MAX_CHANNEL_ID;
        if self.0.iter().any(|it| it.channel_id() == id) { 0 } else { id }
    }

    pub(super) fn insert(&mut self, subscription: Subscription) {
        let index = self.find(&subscription.channel).expect_err("a channel is held only once");
        self.edit(|list| {
            list.reserve_exact(1);
            list.insert(index, subscription);
        });
    }

    pub(super) fn remove(&mut self, step: &mut Step, identity: &Identity, channel: &str) {
        if let Ok(index) = self.find(channel) {
            self.edit(|list| list.remove(index)).release(step, identity, LeaveReason::ForGood);
        }
    }

    /// Removes the subscriptions that the client has not been told of.
    pub(super) fn abandon(&mut self, step: &mut Step, identity: &Identity) {
        for subscription in self.edit(|list| list.extract_if(.., |it| !it.live).collect::<Vec<_>>())
        {
            subscription.release(step, identity, LeaveReason::ForGood);
        }
    }

    pub(super) fn clear(
        &mut self,
        step: &mut Step,
        identity: &Identity,
        leave_reason: LeaveReason,
    ) {
        mem::take(&mut self.0)
            .iter()
            .for_each(|subscription| subscription.release(step, identity, leave_reason));
    }

    /// Changes the list. It keeps no spare capacity, since most clients have one or two
    /// subscriptions.
    fn edit<T>(&mut self, change: impl FnOnce(&mut Vec<Subscription>) -> T) -> T {
        let mut list = mem::take(&mut self.0).into_vec();
        let output = change(&mut list);
        self.0 = list.into();
        output
    }

    fn find(&self, channel: &str) -> Result<usize, usize> {
        self.0.binary_search_by(|subscription| (*subscription.channel).cmp(channel))
    }
}
