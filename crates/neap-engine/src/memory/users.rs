//! Devices, blocks, denials and rates in memory.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use neap_protocol::{Disconnect, Error};
use tokio::time::Instant;
use uuid::Uuid;

use super::contents::MAX_BLOCKS;
use super::denials::{Denials, Record};
use super::expiring::Expiring;
use super::{MemoryStore, after};
use crate::digest::Digest;
use crate::{
    Action, BlockedUser, Denial, Item, Login, LoginResult, Page, PageQuery, Result, Standing,
    Target, TokenFacts, UserCommand, UserStore,
};

/// A login costs far more than the one lock of these tables does.
#[derive(Debug)]
pub(super) struct Users {
    /// The connection of each device, and when it was accepted.
    pub(super) devices: BTreeMap<Digest, (Uuid, SystemTime)>,
    /// By user and device.
    pub(super) blocks: Expiring<()>,
    pub(super) denials: Denials,
    /// An entry expires when its user may make a whole burst of uses again.
    rates: Expiring<()>,
}

impl Users {
    pub(super) fn is_blocked(&self, user: &str, device: &str) -> bool {
        let holds = |device| self.blocks.get(&Digest::of(user, device), Instant::now()).is_some();
        !self.blocks.is_empty() && (holds("") || holds(device))
    }

    pub(super) fn next_expiry(&self) -> Option<Instant> {
        [self.blocks.next_expiry(), self.denials.next_expiry(), self.rates.next_expiry()]
            .into_iter()
            .flatten()
            .min()
    }

    pub(super) fn expire_one(&mut self, now: Instant) -> bool {
        self.blocks.expire_one(now) || self.denials.expire_one(now) || self.rates.expire_one(now)
    }
}

impl Default for Users {
    fn default() -> Self {
        let (devices, denials, rates) = Default::default();
        Self { devices, blocks: Expiring::new(MAX_BLOCKS), denials, rates }
    }
}

#[async_trait]
impl UserStore for MemoryStore {
    async fn login(&self, login: Login) -> Result<LoginResult> {
        let Login { user, device, own_device, client, accepted } = login;
        let mut users = self.users.lock();
        if users.is_blocked(&user, &device)
            || own_device.is_some_and(|it| users.is_blocked(&user, &it))
        {
            return Ok(LoginResult::Blocked);
        }
        if user.is_empty() || device.is_empty() {
            return Ok(LoginResult::Admitted);
        }
        let holder = users.devices.entry(Digest::of(&user, &device)).or_insert((client, accepted));
        if holder.1 > accepted {
            return Ok(LoginResult::Superseded);
        }
        let (earlier, _) = std::mem::replace(holder, (client, accepted));
        drop(users);
        if earlier != client {
            let target = Target { user, client: earlier.to_string(), ..Target::default() };
            let (command, _) =
                UserCommand::new(target, Action::Disconnect(Disconnect::connection_limit()));
            self.fanout.push_to_all(Item::UserCommand(Arc::new(command)));
        }
        Ok(LoginResult::Admitted)
    }

    fn logout(&self, user: &str, device: &str, client: Uuid) {
        if let Entry::Occupied(holder) = self.users.lock().devices.entry(Digest::of(user, device))
            && holder.get().0 == client
        {
            holder.remove();
        }
    }

    async fn block(&self, user: &str, device: &str, duration: Duration) -> Result<()> {
        let (key, now) = (Digest::of(user, device), Instant::now());
        let blocks = &mut self.users.lock().blocks;
        if !blocks.make_room(&key, now) {
            let message = format!("{MAX_BLOCKS} blocks are in force already");
            return Err(Error::limit_exceeded().message(message));
        }
        blocks.insert(key, (), after(now, duration));
        self.alarm.advance(blocks.next_expiry());
        Ok(())
    }

    async fn deny(&self, denial: Denial, expire_at: Option<u64>) -> Result<()> {
        self.record_denial(Record::new(denial, expire_at)).await
    }

    async fn unblock(&self, user: &str) -> Result<()> {
        self.record_denial(Record::Unblock(user.into())).await
    }

    async fn blocked_users(&self, query: PageQuery) -> Result<Page<BlockedUser>> {
        self.users.lock().denials.blocked_users(&query)
    }

    fn may_have_denials(&self) -> bool {
        !self.users.lock().denials.is_empty()
    }

    async fn standing(&self, user: &str, token: Option<TokenFacts>) -> Result<Standing> {
        Ok(self.users.lock().denials.standing(user, token))
    }

    async fn take_rate(&self, whose: &str, namespace: &str, per_second: u32) -> Result<bool> {
        const SECOND: Duration = Duration::from_secs(1);
        let (key, now) = (Digest::of(whose, namespace), Instant::now());
        let rates = &mut self.users.lock().rates;
        let end = rates.entry(&key).map_or(now, |((), end)| end.max(now)) + SECOND / per_second;
        if end > now + SECOND {
            return Ok(false);
        }
        rates.insert(key, (), end);
        self.alarm.advance(Some(end));
        Ok(true)
    }
}
