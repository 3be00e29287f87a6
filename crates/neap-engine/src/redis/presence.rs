//! Reads a channel's members.

use std::collections::BTreeMap;

use neap_protocol::{ClientInfo, Error};
use prost::Message;

use super::RedisStore;
use super::client::op;
use super::names::tag;
use crate::{Result, default_deadline, member_bytes};

impl RedisStore {
    /// Reads one page after the other. A member who joins or leaves meanwhile may be listed or not.
    pub(super) async fn members(&self, channel: &str, max_bytes: usize) -> Result<Vec<ClientInfo>> {
        let limit = max_bytes / member_bytes(&ClientInfo::default());
        let (mut members, mut room, mut cursor) = (BTreeMap::new(), max_bytes, 0_u64);
        loop {
            let op = op!("members", tag(channel), cursor, limit, max_bytes);
            let page: Option<(u64, Vec<_>)> = self.client.run(op, default_deadline()).await?;
            let (next, entries) = page.ok_or_else(Error::limit_exceeded)?;
            for (id, about) in entries {
                let info = ClientInfo::decode(&<[Vec<u8>]>::concat(&[id, about])[..])
                    .map_err(|_| Error::internal())?;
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
}
