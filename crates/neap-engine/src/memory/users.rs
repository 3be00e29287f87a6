//! Devices and blocks in memory.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use neap_protocol::{Disconnect, Error};
use tokio::time::Instant;
use uuid::Uuid;

use super::contents::MAX_BLOCKS;
use super::expiring::{Digest, Expiring};
use super::{MemoryStore, after};
use crate::{Action, Item, Login, LoginResult, Result, Target, UserCommand, UserStore};

/// Both tables are by user and device. A login costs far more than their one lock does.
#[derive(Debug)]
pub(super) struct Users {
    /// The connection of each device, and when it was accepted.
    pub(super) devices: BTreeMap<Digest, (Uuid, SystemTime)>,
    pub(super) blocks: Expiring<()>,
}

impl Users {
    pub(super) fn is_blocked(&self, user: &str, device: &str) -> bool {
        let holds = |device| self.blocks.get(Digest::of(user, device), Instant::now()).is_some();
        !self.blocks.is_empty() && (holds("") || holds(device))
    }
}

impl Default for Users {
    fn default() -> Self {
        Self { devices: BTreeMap::new(), blocks: Expiring::new(MAX_BLOCKS) }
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
        if !blocks.make_room(key, now) {
            let message = format!("{MAX_BLOCKS} blocks are in force already");
            return Err(Error::limit_exceeded().message(message));
        }
        blocks.insert(key, (), after(now, duration));
        self.alarm.advance(blocks.next_expiry());
        Ok(())
    }
}
