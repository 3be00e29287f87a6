//! Reads a stream through a consumer group, while this member has the group's lease.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use async_trait::async_trait;
use bytes::Bytes;
use redis::aio::MultiplexedConnection;
use tokio::time::{Instant, sleep};

use super::connection::{check_type, connect, explain};
use super::lease::Lease;
use super::script::Member;
use crate::{Command, MAX_BATCH, Message, Outcome, Settings, Source, Subscription};

const MAX_BATCH_BYTES: usize = 8 << 20;
const MAX_WAIT: Duration = Duration::from_secs(1);
/// How often a member without the lease tries to take it.
const TAKE_INTERVAL: Duration = Duration::from_millis(150);
const LOST: &str = "this consumer's lease on the stream has run out";

/// An id, a method and a payload.
type Entry = (String, Option<Bytes>, Option<Bytes>);

#[derive(Debug)]
struct StreamSource {
    connection: MultiplexedConnection,
    member: Member,
    lease: Lease,
    /// A stream is a single partition.
    partition: Arc<str>,
    batch: Vec<Entry>,
}

pub(crate) async fn check_source(settings: &Settings, what: &Subscription) -> Result<()> {
    connect_checked(settings, &Member::new(what)).await.map(drop)
}

pub(crate) async fn source(settings: &Settings, what: &Subscription) -> Result<Box<dyn Source>> {
    let member = Member::new(what);
    let mut connection = connect_checked(settings, &member).await?;
    let mut create = redis::cmd("XGROUP");
    create.arg("CREATE").arg(&member.stream).arg(&member.group).arg(0).arg("MKSTREAM");
    if let Err(error) = create.exec_async(&mut connection).await
        && error.code() != Some("BUSYGROUP")
    {
        return Err(explain(error).context("cannot create the consumer group"));
    }
    let lease = Lease::new(settings, member.clone()).await?;
    Ok(Box::new(StreamSource { connection, member, lease, partition: "0".into(), batch: vec![] }))
}

async fn connect_checked(settings: &Settings, member: &Member) -> Result<MultiplexedConnection> {
    let mut connection = connect(settings, MAX_WAIT).await?;
    check_type(&mut connection, &member.stream).await?;
    let forbidden = member.call::<String>(&mut connection, "check", None::<u8>).await;
    if let Some(command) = forbidden.context("cannot run a script, which needs Redis 7 or later")? {
        bail!("the user may not run {command} on the keys that begin with `{}`", member.stream);
    }
    Ok(connection)
}

impl StreamSource {
    /// Waits for an entry after `id`. It reads outside the group, because a script cannot block, and
    /// so could not check the lease at the moment when the entry comes.
    async fn wait_after(&mut self, id: &str, deadline: Instant) -> Result<()> {
        // To Redis, 0 would mean for ever.
        let milliseconds = (deadline - Instant::now()).as_millis() as u64 + 1;
        let mut read = redis::cmd("XREAD");
        read.arg("COUNT").arg(1).arg("BLOCK").arg(milliseconds.min(MAX_WAIT.as_millis() as u64));
        read.arg("STREAMS").arg(&self.member.stream).arg(id);
        read.exec_async(&mut self.connection).await.map_err(explain)
    }

    fn message(&self, (id, method, payload): &Entry) -> Result<Message> {
        let (time, number) = id.split_once('-').context("an entry's id has no dash")?;
        let (time, number): (u64, u64) = (time.parse()?, number.parse()?);
        let command = match (method.as_deref().map(str::from_utf8), payload) {
            (Some(Ok(method)), Some(payload)) if !method.is_empty() => {
                Ok(Command { method: method.into(), payload: payload.clone() })
            }
            _ => Err("expected an entry with the fields `method` and `payload`".into()),
        };
        let sequence = u128::from(time) << 64 | u128::from(number);
        Ok(Message { partition: Arc::clone(&self.partition), sequence, time, command })
    }
}

#[async_trait]
impl Source for StreamSource {
    async fn receive(&mut self) -> Result<Vec<Message>> {
        let deadline = Instant::now() + MAX_WAIT;
        while Instant::now() < deadline {
            if !self.lease.take().await? {
                sleep(TAKE_INTERVAL).await;
                continue;
            }
            let read = self.member.call(&mut self.connection, "read", (MAX_BATCH, MAX_BATCH_BYTES));
            let (batch, newest): (Vec<Entry>, Option<String>) = read.await?.context(LOST)?;
            if !batch.is_empty() {
                self.batch = batch;
                return self.batch.iter().map(|entry| self.message(entry)).collect();
            }
            if let Some(newest) = newest {
                self.wait_after(&newest, deadline).await?;
            }
        }
        Ok(Vec::new())
    }

    async fn acknowledge(&mut self, outcomes: &[Outcome]) -> Result<()> {
        let batch = std::mem::take(&mut self.batch);
        ensure!(outcomes.len() == batch.len(), "the outcomes do not match the batch");
        let (mut ids, mut set_aside) = (Vec::new(), Vec::new());
        for ((id, method, payload), outcome) in batch.iter().zip(outcomes) {
            match outcome {
                Outcome::NotRun => break,
                Outcome::Done => {}
                Outcome::SetAside(cause) => {
                    let [method, payload] =
                        [method, payload].map(|it| it.as_deref().unwrap_or(b""));
                    set_aside.push((id, cause, method, payload));
                }
            }
            ids.push(id);
        }
        if ids.is_empty() {
            return Ok(());
        }
        let arguments = (ids.len(), ids, set_aside);
        self.member.call(&mut self.connection, "acknowledge", arguments).await?.context(LOST)
    }

    async fn lag(&mut self) -> Result<Option<u64>> {
        let mut info = redis::cmd("XINFO");
        let groups = info.arg("GROUPS").arg(&self.member.stream).query_async(&mut self.connection);
        let groups: Vec<HashMap<String, Option<String>>> = groups.await.map_err(explain)?;
        let is_own = |it: &&HashMap<_, _>| it.get("name") == Some(&Some(self.member.group.clone()));
        let group = groups.iter().find(is_own).context("the consumer group was deleted")?;
        // Redis gives no lag while a deleted entry lies among the unread ones.
        let count = |name: &str| group.get(name)?.as_ref()?.parse::<u64>().ok();
        Ok(count("lag").zip(count("pending")).map(|(unread, pending)| unread + pending))
    }

    async fn leave(self: Box<Self>) -> Result<()> {
        self.lease.release().await
    }
}
