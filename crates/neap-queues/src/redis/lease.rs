//! The lease that makes one member of a group its only reader.

use std::time::Duration;

use anyhow::Result;
use redis::aio::MultiplexedConnection;
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::connection::{connect, explain};
use super::script::Member;
use crate::Settings;

const LEASE_MILLISECONDS: u64 = 10_000;
const RENEWAL_INTERVAL: Duration = Duration::from_secs(2);

#[derive(Debug)]
pub(super) struct Lease {
    settings: Settings,
    member: Member,
    /// It is not the reader's, where a command would wait behind a blocking read.
    connection: MultiplexedConnection,
    /// It has one task once the lease was taken, and ends that when it is dropped.
    renewal: JoinSet<()>,
}

impl Lease {
    pub(super) async fn new(settings: &Settings, member: Member) -> Result<Self> {
        let connection = connect(settings, Duration::ZERO).await?;
        Ok(Self { settings: settings.clone(), member, connection, renewal: JoinSet::new() })
    }

    /// Tells whether the lease was taken, now or earlier. Only the script knows if it still holds.
    pub(super) async fn take(&mut self) -> Result<bool> {
        if self.renewal.is_empty() {
            let mut set = redis::cmd("SET");
            set.arg(&self.member.lease_key).arg(&self.member.id);
            set.arg("NX").arg("PX").arg(LEASE_MILLISECONDS);
            if set.query_async(&mut self.connection).await.map_err(explain)? {
                self.renewal.spawn(renew(self.member.clone(), self.connection.clone()));
            }
        }
        Ok(!self.renewal.is_empty())
    }

    /// It always asks the server, since a `take` that was dropped may have succeeded there.
    pub(super) async fn release(mut self) -> Result<()> {
        self.renewal.abort_all();
        let release = async |connection: &mut MultiplexedConnection| {
            self.member.call::<()>(connection, "release", None::<u8>).await.map(drop)
        };
        if release(&mut self.connection).await.is_ok() {
            return Ok(());
        }
        // The lease outlives a broken connection, and would keep the next member waiting.
        release(&mut connect(&self.settings, Duration::ZERO).await?).await
    }
}

async fn renew(member: Member, mut connection: MultiplexedConnection) {
    loop {
        sleep(RENEWAL_INTERVAL).await;
        // After an error the lease may still hold. If it runs out, the reader's next step says so.
        if let Ok(None) = member.call::<()>(&mut connection, "renew", LEASE_MILLISECONDS).await {
            return;
        }
    }
}
