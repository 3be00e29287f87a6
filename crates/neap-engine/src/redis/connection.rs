//! Keeps a connection to the master, and sends it one batch after another.

use std::convert::Infallible;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use redis::aio::{AsyncPushSender, MultiplexedConnection};
use redis::{Script, ServerError, Value};
use tokio::sync::{Notify, oneshot};
use tokio::time::{Instant, sleep};
use uuid::Uuid;

use super::client::{Job, Jobs, Op, op};
use super::server::Address;
use super::{RedisStore, millis};
use crate::Epoch;

const PERMISSIONS: &str = include_str!("script/permissions.lua");

const SOURCE: &str = concat!(
    include_str!("script/prelude.lua"),
    include_str!("script/sizes.lua"),
    include_str!("script/streams.lua"),
    include_str!("script/presence.lua"),
    include_str!("script/roster.lua"),
    include_str!("script/peers.lua"),
    include_str!("script/events.lua"),
    include_str!("script/main.lua"),
);

static SCRIPT: LazyLock<Script> = LazyLock::new(|| Script::new(SOURCE));

/// A batch takes no further job once it has this many, or this many bytes. Redis does nothing else
/// while it runs one.
const BATCH_JOBS: usize = 256;
const BATCH_BYTES: usize = 1 << 20;

/// How many topics one command subscribes to.
const SUBSCRIBE_SLICE: usize = 1024;

/// The pause before another attempt doubles from the first to the second.
const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

/// Trouble that lasts is logged again this often.
const REMINDER: Duration = Duration::from_secs(10);

#[derive(Debug)]
pub(super) struct Connection {
    redis: MultiplexedConnection,
    address: Address,
    closed: Arc<Notify>,
}

#[derive(Default)]
struct Batch {
    ops: Vec<Op>,
    answers: Vec<oneshot::Sender<Value>>,
    reviews: Vec<Arc<str>>,
    bytes: usize,
}

impl Batch {
    /// Takes what has queued up, and never waits for more than one job.
    async fn gather(jobs: &mut Jobs) -> Self {
        let (mut batch, mut next) = (Self::default(), jobs.0.recv().await);
        while let Some(job) = next {
            match job {
                Job::Review(channel) => batch.reviews.push(channel),
                Job::Run(_, answer) if answer.is_closed() => {}
                Job::Run(op, answer) => {
                    batch.bytes += op.arguments.iter().map(Vec::len).sum::<usize>();
                    batch.ops.push(op);
                    batch.answers.push(answer);
                }
            }
            if batch.ops.len() + batch.reviews.len() >= BATCH_JOBS || batch.bytes >= BATCH_BYTES {
                break;
            }
            next = jobs.0.try_recv().ok();
        }
        batch
    }
}

impl RedisStore {
    pub(super) async fn stay_connected(&self, first: Option<Connection>, mut jobs: Jobs) {
        let mut connection = match first {
            Some(connection) => connection,
            None => self.redial(&mut jobs).await,
        };
        loop {
            let is_node = !*self.is_superseded.borrow();
            let (address, closed) = (connection.address.clone(), Arc::clone(&connection.closed));
            let cause = tokio::select! {
                Err(error) = self.serve(&mut connection, &mut jobs) => error,
                () = closed.notified() => anyhow!("the connection was closed"),
                () = self.inbox.silence(), if is_node => anyhow!("the subscription has gone silent"),
                () = self.superseded(), if is_node => {
                    // Other nodes count a topic's subscribers, so this one must be gone at once.
                    drop(connection);
                    connection = self.redial(&mut jobs).await;
                    continue;
                }
                () = self.server.deposed(&address) => anyhow!("Sentinel has named another master"),
            };
            self.client.set_connected(false);
            drop(connection);
            tracing::warn!("lost Redis at {address}: {cause}");
            connection = self.redial(&mut jobs).await;
            tracing::info!("connected to Redis at {}", connection.address);
            self.out_of_step.notify_one();
        }
    }

    pub(super) async fn superseded(&self) {
        drop(self.is_superseded.subscribe().wait_for(|&is_superseded| is_superseded).await);
    }

    async fn redial(&self, jobs: &mut Jobs) -> Connection {
        let (mut pause, mut reminder) = (FIRST_PAUSE, Instant::now());
        loop {
            // Their callers fail at once. The next connection subscribes afresh.
            while jobs.0.try_recv().is_ok() {}
            sleep(pause.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
            match self.dial().await {
                Ok(connection) => return connection,
                Err(error) if Instant::now() >= reminder => {
                    tracing::warn!("cannot use Redis: {error:#}");
                    reminder = Instant::now() + REMINDER;
                }
                Err(_) => {}
            }
            pause = LONGEST_PAUSE.min(pause * 2);
        }
    }

    pub(super) async fn open(&self, pushes: impl AsyncPushSender) -> Result<Connection> {
        let address = self.server.master().await?;
        let redis = self.server.connect(&address, pushes).await?;
        let mut connection = Connection { redis, address, closed: Arc::default() };
        self.check_permissions(&mut connection).await?;
        SCRIPT.load_async(&mut connection.redis).await?;
        // It fails on a replica.
        self.execute(&mut connection, &[]).await?;
        Ok(connection)
    }

    pub(super) async fn try_writing(&self, mut connection: Connection) -> Result<()> {
        let results = self.execute(&mut connection, &[op!("begin_writing")]).await?;
        Ok(Value::Array(results).extract_error().map(drop)?)
    }

    pub(super) async fn dial(&self) -> Result<Connection> {
        let closed = Arc::<Notify>::default();
        let opened = self.open(self.inbox.opening(Arc::clone(&closed))).await?;
        let mut connection = Connection { closed, ..opened };
        if *self.is_superseded.borrow() {
            self.client.set_connected(true);
            return Ok(connection);
        }
        // Ahead of the first message, which must wait for those that were missed.
        self.inbox.ask_to_catch_up();
        // Ahead of the lease, since other nodes wait for the answers of every node that has one.
        connection.redis.subscribe(self.names.own_topics()).await?;
        let rename = self.former_name.lock().as_ref().map(|name| op!("forget_name", name));
        let entry: Vec<_> = rename.into_iter().chain([op!("beat", &self.name, false)]).collect();
        Value::Array(self.execute(&mut connection, &entry).await?).extract_error()?;
        self.former_name.lock().take();

        let topics: Vec<_> =
            self.followed.lock().channels().map(|it| self.names.channel_topic(it)).collect();
        for slice in topics.chunks(SUBSCRIBE_SLICE) {
            connection.redis.subscribe(slice).await?;
        }
        self.connected.store(Instant::now());
        self.client.set_connected(true);
        Ok(connection)
    }

    /// A missing permission should fail the start, and not the first client who needs it.
    async fn check_permissions(&self, connection: &mut Connection) -> Result<()> {
        let script = Script::new(PERMISSIONS);
        let mut call = script.arg(format!("{}top:{{any}}", self.names.key_prefix));
        call.arg(self.names.channel_topic("any")).arg(&self.events_stream);
        Ok(call.invoke_async(&mut connection.redis).await?)
    }

    async fn serve(&self, connection: &mut Connection, jobs: &mut Jobs) -> Result<Infallible> {
        let mut next_log = Instant::now();
        loop {
            let Batch { ops, answers, reviews, .. } = Batch::gather(jobs).await;
            self.review(connection, reviews).await?;
            if ops.is_empty() {
                continue;
            }
            for (result, answer) in self.execute(connection, &ops).await?.into_iter().zip(answers) {
                match result {
                    Value::ServerError(error) if Instant::now() >= next_log => {
                        // Quoted, since it may repeat a channel's name.
                        tracing::warn!(cause = ?in_words(&error), "Redis refused an operation");
                        next_log = Instant::now() + REMINDER;
                    }
                    Value::ServerError(_) => {}
                    // It fails only if the caller has stopped waiting.
                    result => drop(answer.send(result)),
                }
            }
        }
    }

    async fn review(&self, connection: &mut Connection, channels: Vec<Arc<str>>) -> Result<()> {
        let (mut wanted, mut unwanted) = (Vec::new(), Vec::new());
        for channel in channels {
            let is_wanted = self.followed.lock().contains(&channel);
            let topics = if is_wanted { &mut wanted } else { &mut unwanted };
            topics.push(self.names.channel_topic(&channel));
        }
        if !wanted.is_empty() {
            connection.redis.subscribe(wanted).await?;
        }
        if !unwanted.is_empty() {
            connection.redis.unsubscribe(unwanted).await?;
        }
        Ok(())
    }

    /// Returns one result for each of `ops`.
    async fn execute(&self, connection: &mut Connection, ops: &[Op]) -> Result<Vec<Value>> {
        let mut results = self.call_script(connection, ops).await?;
        while results.len() < ops.len() {
            results.extend(self.call_script(connection, &ops[results.len()..]).await?);
        }
        Ok(results)
    }

    /// Returns the results of the first of `ops`, and of as many more as fit in a reply.
    async fn call_script(&self, connection: &mut Connection, ops: &[Op]) -> Result<Vec<Value>> {
        // The system's randomness, so that no two nodes or starts agree.
        let (high, low) = Uuid::new_v4().as_u64_pair();
        let epoch = Epoch::random(&mut fastrand::Rng::with_seed(high ^ low));
        let mut command = redis::cmd("EVALSHA");
        command.arg(SCRIPT.get_hash()).arg(0);
        command.arg(&self.names.key_prefix).arg(&self.names.topic_prefix);
        command
            .arg(self.names.uid.to_string())
            .arg(epoch.to_string())
            .arg(millis(self.blank_lease));
        for Op { name, arguments } in ops {
            command.arg(name).arg(arguments.len()).arg(arguments);
        }
        let reply = match connection.redis.send_packed_command(&command).await? {
            Value::ServerError(error) => bail!("{}", in_words(&error)),
            reply => reply.into_sequence().ok().and_then(|it| <[_; 2]>::try_from(it).ok()),
        };
        let Some([Value::BulkString(replid), Value::Array(results)]) = reply else {
            bail!("the script's reply is malformed");
        };
        if self.acknowledged.lock().note_master(replid) {
            self.out_of_step.notify_one();
        }
        Ok(results)
    }
}

/// The error as Redis wrote it. Its own `Display` shows the name of a Rust type.
fn in_words(error: &ServerError) -> String {
    format!("{} {}", error.code(), error.details().unwrap_or_default())
}
