//! Keeps Redis's copy of this node's holds current. The node's own table is the true one.
//!
//! Each operation states all that the node holds of one user or channel, and is queued under the
//! table's lock. So it is safe to repeat, and cannot undo a later change.

use std::time::Duration;

use futures::future::try_join_all;
use neap::Backoff;
use tokio::time::sleep;
use uuid::Uuid;

use super::client::op;
use super::heartbeat::INTERVAL;
use super::streams::SLICE;
use super::{RedisStore, millis};
use crate::holds::Holds;
use crate::{Held, Hold, Result, default_deadline};

impl RedisStore {
    pub(super) fn add_hold(&self, hold: Hold) {
        self.change_holds(&hold.held.clone(), |holds| holds.insert(hold));
    }

    pub(super) fn remove_hold(&self, held: &Held, client: Uuid) {
        self.change_holds(held, |holds| _ = holds.remove(held, client));
    }

    pub(super) async fn add_hold_within(&self, hold: Hold, limit: usize) -> Result<bool> {
        let admit = op!("admit", hold.held.to_key(), hold.name(), limit);
        let admitted = {
            let mut holds = self.holds.lock();
            holds.insert(hold);
            self.client.run(admit, default_deadline())
        };
        admitted.await
    }

    fn change_holds(&self, held: &Held, change: impl FnOnce(&mut Holds)) {
        let mut holds = self.holds.lock();
        let state = |holds: &Holds| holds.linger(held).map(|linger| (linger, holds.names(held)));
        let before = state(&holds);
        change(&mut holds);
        if state(&holds) == before {
            return;
        }
        let (sent, store) = (self.send_hold(&holds, held), self.this.clone());
        self.fanout.timer().0.spawn(async move {
            let (outcome, Some(store)) = (sent.await, store.upgrade()) else { return };
            match outcome {
                Ok(()) => store.tick_wanted.notify_one(),
                Err(_) => store.holds_out_of_step.notify_one(),
            }
        });
    }

    fn send_hold(&self, holds: &Holds, held: &Held) -> impl Future<Output = Result<()>> + use<> {
        let op = match holds.linger(held) {
            Some(linger) => op!("hold", held.to_key(), millis(linger)).with(holds.names(held)),
            None => op!("end_hold", held.to_key()),
        };
        self.client.run(op, default_deadline())
    }

    pub(super) async fn mend_holds(&self) {
        if self.is_successor {
            // The imported connections are still entering their holds.
            sleep(INTERVAL).await;
        }
        loop {
            self.holds_out_of_step.notified().await;
            let mut backoff = Backoff::new(Duration::from_millis(200), INTERVAL);
            while self.restate_holds().await.is_err() {
                sleep(backoff.next_delay()).await;
            }
        }
    }

    /// Enters every hold again, and then ends those that only Redis has.
    async fn restate_holds(&self) -> Result<()> {
        let mut last = None;
        loop {
            let sent: Vec<_> = {
                let holds = self.holds.lock();
                let slice: Vec<_> = holds.after(last.as_ref()).take(SLICE).collect();
                last = slice.last().copied().cloned();
                slice.into_iter().map(|held| self.send_hold(&holds, held)).collect()
            };
            if try_join_all(sent).await?.is_empty() {
                break;
            }
        }
        let mut cursor = 0;
        loop {
            let (next, keys): (u64, Vec<String>) =
                self.client.run(op!("own_holds", cursor), default_deadline()).await?;
            let sent: Vec<_> = {
                let holds = self.holds.lock();
                let entered = keys.iter().filter_map(|key| Held::from_key(key));
                entered
                    .filter(|it| holds.linger(it).is_none())
                    .map(|it| self.send_hold(&holds, &it))
                    .collect()
            };
            try_join_all(sent).await?;
            cursor = next;
            if cursor == 0 {
                return Ok(());
            }
        }
    }
}
