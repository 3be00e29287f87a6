//! Reads a channel's members.

use std::collections::BTreeMap;

use neap_protocol::{ClientInfo, Error};
use prost::Message;

use super::RedisStore;
use super::client::op;
use super::names::tag;
use super::scan::Entry;
use super::streams::SLICE;
use crate::{Page, PageQuery, Result, default_deadline, member_bytes};

impl RedisStore {
    /// Reads one page after the other. A member who joins or leaves meanwhile may be listed or not.
    pub(super) async fn all_members(
        &self,
        channel: &str,
        max_bytes: usize,
    ) -> Result<Vec<ClientInfo>> {
        let limit = max_bytes / member_bytes(&ClientInfo::default());
        let (mut members, mut room, mut cursor) = (BTreeMap::new(), max_bytes, 0_u64);
        loop {
            let op = op!("members", tag(channel), cursor, limit, max_bytes);
            let page: Option<(u64, Vec<Entry>)> = self.client.run(op, default_deadline()).await?;
            let (next, entries) = page.ok_or_else(Error::limit_exceeded)?;
            for (id, about) in entries {
                let info = decode(&[id, about].concat())?;
                let bytes = member_bytes(&info);
                // A scan may return a member twice.
                if members.insert(info.client.clone(), info).is_none() {
                    room = room.checked_sub(bytes).ok_or_else(Error::limit_exceeded)?;
                }
            }
            if next == 0 {
                return Ok(members.into_values().collect());
            }
            cursor = next;
        }
    }

    pub(super) async fn page_of_members(
        &self,
        channel: &str,
        query: PageQuery,
    ) -> Result<Page<ClientInfo>> {
        let Page { items, cursor } = self.scan("members", &tag(channel), query).await?;
        let items = items.into_iter().map(|(id, about)| decode(&[id, about].concat()));
        Ok(Page { items: items.collect::<Result<_>>()?, cursor })
    }

    pub(super) async fn page_of_users(
        &self,
        channel: &str,
        query: PageQuery,
    ) -> Result<Page<(ClientInfo, usize)>> {
        let Page { items: users, cursor } = self.scan("users", &tag(channel), query).await?;
        let mut items = Vec::new();
        for slice in users.chunks(SLICE) {
            let read =
                op!("members_of_users", tag(channel)).with(slice.iter().map(|(user, _)| &user[..]));
            let members: Vec<Vec<u8>> = self.client.run(read, default_deadline()).await?;
            for ((user, count), member) in slice.iter().zip(members) {
                let count =
                    String::from_utf8_lossy(count).parse().map_err(|_| Error::internal())?;
                items.push((decode(&member)?.user(String::from_utf8_lossy(user)), count));
            }
        }
        Ok(Page { items, cursor })
    }
}

fn decode(member: &[u8]) -> Result<ClientInfo> {
    ClientInfo::decode(member).map_err(|_| Error::internal())
}
