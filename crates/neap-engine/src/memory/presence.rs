//! The members of each channel: those who are listed in its presence, or announced, or both.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use neap_protocol::{ClientInfo, Error};

use super::heap;
use crate::{Member, PresenceStats, Result, Visibility, member_bytes};

#[derive(Debug)]
pub(super) struct Entry {
    pub(super) info: Arc<ClientInfo>,
    pub(super) listed: bool,
    /// Subscribers have been told of its join, and so are owed its leave.
    pub(super) announced: bool,
}

#[derive(Debug, Default)]
struct ChannelPresence {
    /// The members by client id. A reply lists them in this order, and so needs no sorting.
    members: BTreeMap<Box<str>, Entry>,
    /// How many listed members each user has.
    users: HashMap<Box<str>, usize>,
    /// How many members are listed.
    listed: usize,
    /// The bytes that the listed members take in a reply.
    bytes: usize,
}

#[derive(Debug, Default)]
pub(super) struct PresenceTable(BTreeMap<Arc<str>, ChannelPresence>);

impl PresenceTable {
    /// Adds a member. The client must not be one already.
    pub(super) fn add(&mut self, channel: &Arc<str>, member: Entry) {
        let presence = self.0.entry(Arc::clone(channel)).or_default();
        if member.listed {
            *presence.users.entry(member.info.user.as_str().into()).or_default() += 1;
            presence.listed += 1;
            presence.bytes += member_bytes(&member.info);
        }
        presence.members.insert(member.info.client.as_str().into(), member);
    }

    /// Adds a member as if subscribers had been told of its join.
    pub(super) fn add_silently(&mut self, Member { channel, info, visibility }: Member) {
        let (info, Visibility { presence, announce }) =
            (Arc::new(heap::own_info(info)), visibility);
        self.add(&channel, Entry { info, listed: presence, announced: announce });
    }

    /// The member that was added with this very `info`, unless it has left.
    pub(super) fn find(&mut self, channel: &str, info: &Arc<ClientInfo>) -> Option<&mut Entry> {
        let member = self.0.get_mut(channel)?.members.get_mut(&*info.client);
        member.filter(|member| Arc::ptr_eq(&member.info, info))
    }

    pub(super) fn remove(&mut self, channel: &str, client: &str) -> Option<Entry> {
        let presence = self.0.get_mut(channel)?;
        let member = presence.members.remove(client)?;
        if member.listed {
            presence.listed -= 1;
            presence.bytes -= member_bytes(&member.info);
            match presence.users.get_mut(&*member.info.user) {
                Some(count) if *count > 1 => *count -= 1,
                _ => _ = presence.users.remove(&*member.info.user),
            }
        }
        if presence.members.is_empty() {
            self.0.remove(channel);
        } else if presence.users.len() < presence.users.capacity() / 8 {
            presence.users.shrink_to_fit();
        }
        Some(member)
    }

    pub(super) fn list(&self, channel: &str, max_bytes: usize) -> Result<Vec<Arc<ClientInfo>>> {
        let Some(presence) = self.0.get(channel) else { return Ok(Vec::new()) };
        if presence.bytes > max_bytes {
            return Err(Error::limit_exceeded());
        }
        let listed = presence.members.values().filter(|member| member.listed);
        Ok(listed.map(|member| Arc::clone(&member.info)).collect())
    }

    pub(super) fn members(&self) -> Vec<Member> {
        let all = self
            .0
            .iter()
            .flat_map(|(channel, presence)| presence.members.values().map(move |it| (channel, it)));
        let describe = |(channel, Entry { info, listed, announced }): (&Arc<str>, &Entry)| Member {
            channel: Arc::clone(channel),
            info: ClientInfo::clone(info),
            visibility: Visibility { presence: *listed, announce: *announced },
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
