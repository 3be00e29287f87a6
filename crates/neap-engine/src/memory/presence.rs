//! The members of each channel: those who are listed in its presence, or announced, or both.

use std::collections::{BTreeMap, HashMap};
use std::ops::Bound;
use std::sync::Arc;

use bytes::Bytes;
use neap_protocol::{ClientInfo, Error};

use super::heap;
use crate::{Member, Page, PageQuery, PresenceStats, Result, Visibility, member_bytes};

#[derive(Debug)]
pub(super) struct Entry {
    /// Its `chan_info` is the `state`, if there is one.
    pub(super) info: Arc<ClientInfo>,
    /// `announce` is set once subscribers have been told of the join, and so are owed the leave.
    pub(super) visibility: Visibility,
    pub(super) state: Bytes,
}

impl Entry {
    pub(super) fn new(info: ClientInfo, visibility: Visibility, state: &[u8]) -> Self {
        let (info, state) = (heap::own_info(info), Bytes::copy_from_slice(state));
        let info = if state.is_empty() { info } else { info.chan_info(state.clone()) };
        Self { info: info.into(), visibility, state }
    }

    fn is_announced_by_user(&self) -> bool {
        self.visibility.announce && self.visibility.by_user
    }
}

#[derive(Debug, Default)]
struct ChannelPresence {
    /// The members by client id. A reply lists them in this order, and so needs no sorting.
    members: BTreeMap<Arc<str>, Entry>,
    /// Each user's listed members by client id. Their info is here too, so that a page of users needs
    /// no search for each.
    users: BTreeMap<Box<str>, BTreeMap<Arc<str>, Arc<ClientInfo>>>,
    /// How many of each user's members are announced by user.
    announced: HashMap<Box<str>, usize>,
    /// How many members are listed.
    listed: usize,
    /// The bytes that the listed members take in a reply.
    bytes: usize,
}

#[derive(Debug, Default)]
pub(super) struct PresenceTable(BTreeMap<Arc<str>, ChannelPresence>);

impl PresenceTable {
    /// Adds a member, which must not be one already. Returns whether its join is news to subscribers.
    pub(super) fn add(&mut self, channel: &Arc<str>, member: Entry) -> bool {
        let presence = self.0.entry(Arc::clone(channel)).or_default();
        let (client, user) = (Arc::from(&*member.info.client), &*member.info.user);
        if member.visibility.presence {
            presence
                .users
                .entry(user.into())
                .or_default()
                .insert(Arc::clone(&client), Arc::clone(&member.info));
            presence.listed += 1;
            presence.bytes += member_bytes(&member.info);
        }
        let mut is_news = member.visibility.announce;
        if member.is_announced_by_user() {
            let count = presence.announced.entry(user.into()).or_default();
            *count += 1;
            is_news = *count == 1;
        }
        presence.members.insert(client, member);
        is_news
    }

    /// Adds a member as if subscribers had been told of its join.
    pub(super) fn add_silently(&mut self, Member { channel, info, visibility, state }: Member) {
        self.add(&channel, Entry::new(info, visibility, &state));
    }

    pub(super) fn get(&self, channel: &str, client: &str) -> Option<&Entry> {
        self.0.get(channel)?.members.get(client)
    }

    /// Also returns whether the member's leave is news to subscribers.
    pub(super) fn remove(&mut self, channel: &str, client: &str) -> Option<(Entry, bool)> {
        let presence = self.0.get_mut(channel)?;
        let member = presence.members.remove(client)?;
        let user = &*member.info.user;
        if member.visibility.presence {
            presence.listed -= 1;
            presence.bytes -= member_bytes(&member.info);
            if presence
                .users
                .get_mut(user)
                .is_some_and(|it| it.remove(client).is_some() && it.is_empty())
            {
                presence.users.remove(user);
            }
        }
        let mut is_news = member.visibility.announce;
        if member.is_announced_by_user() {
            match presence.announced.get_mut(user) {
                Some(count) if *count > 1 => (*count, is_news) = (*count - 1, false),
                _ => _ = presence.announced.remove(user),
            }
        }
        if presence.members.is_empty() {
            self.0.remove(channel);
        } else if presence.announced.len() < presence.announced.capacity() / 8 {
            presence.announced.shrink_to_fit();
        }
        Some((member, is_news))
    }

    pub(super) fn list(&self, channel: &str, max_bytes: usize) -> Result<Vec<Arc<ClientInfo>>> {
        let Some(presence) = self.0.get(channel) else { return Ok(Vec::new()) };
        if presence.bytes > max_bytes {
            return Err(Error::limit_exceeded());
        }
        let listed = presence.members.values().filter(|member| member.visibility.presence);
        Ok(listed.map(|member| Arc::clone(&member.info)).collect())
    }

    pub(super) fn page(&self, channel: &str, query: &PageQuery) -> Result<Page<Arc<ClientInfo>>> {
        let last = query.last_key()?;
        let rest =
            self.0.get(channel).into_iter().flat_map(|it| it.members.range::<str, _>(after(&last)));
        let listed = rest.filter(|(_, member)| member.visibility.presence);
        let items =
            listed.map(|(client, it)| (&**client, member_bytes(&it.info), Arc::clone(&it.info)));
        Ok(Page::take(items, query.limit))
    }

    pub(super) fn page_of_users(
        &self,
        channel: &str,
        query: &PageQuery,
    ) -> Result<Page<(Arc<ClientInfo>, usize)>> {
        let last = query.last_key()?;
        let items = self.0.get(channel).into_iter().flat_map(|presence| {
            presence.users.range::<str, _>(after(&last)).filter_map(|(user, clients)| {
                let (_, info) = clients.first_key_value()?;
                Some((&**user, member_bytes(info), (Arc::clone(info), clients.len())))
            })
        });
        Ok(Page::take(items, query.limit))
    }

    pub(super) fn members(&self) -> Vec<Member> {
        let all = self
            .0
            .iter()
            .flat_map(|(channel, presence)| presence.members.values().map(move |it| (channel, it)));
        let describe = |(channel, Entry { info, visibility, state }): (&Arc<str>, &Entry)| Member {
            channel: Arc::clone(channel),
            info: ClientInfo::clone(info),
            visibility: *visibility,
            state: state.clone(),
        };
        all.map(describe).collect()
    }

    pub(super) fn stats(&self, channel: &str) -> PresenceStats {
        let stats = |presence: &ChannelPresence| PresenceStats {
            clients: presence.listed,
            users: presence.users.len(),
        };
        self.0.get(channel).map(stats).unwrap_or_default()
    }

    #[cfg(test)]
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

fn after(last: &Option<String>) -> (Bound<&str>, Bound<&str>) {
    (last.as_deref().map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded)
}
