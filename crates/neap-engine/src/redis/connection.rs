//! The connection to one server.
//!
//! It has two sockets, which fail together: one for commands and one for subscriptions. One would
//! not do, since Valkey 9.0 and 9.1.0 garble a message of 16 kB that a client publishes to itself.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Result, anyhow};
use redis::aio::MultiplexedConnection;
use redis::{Cmd, FromRedisValue, Pipeline, PushInfo, PushKind, RedisResult, Value};
use tokio::sync::mpsc;

use super::server::{Address, Server, explain};

/// How many topics one command subscribes to.
const SUBSCRIBE_SLICE: usize = 1024;

/// No two connections of a process have the same.
pub(super) type ConnectionId = u64;

/// Gets the first cause for which a connection is of no more use. Dropping it ends the connection's
/// calls and messages.
pub(super) type Failure = mpsc::Receiver<anyhow::Error>;

#[derive(Debug, Clone)]
pub(super) struct Connection {
    pub(super) id: ConnectionId,
    commands: MultiplexedConnection,
    subscriber: MultiplexedConnection,
    failure: mpsc::Sender<anyhow::Error>,
}

impl Connection {
    pub(super) async fn open(
        server: &Server,
        address: &Address,
        on_push: impl Fn(ConnectionId, PushInfo) + Clone + Send + Sync + 'static,
    ) -> Result<(Self, Failure)> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let (id, (failure, failed)) = (NEXT_ID.fetch_add(1, Relaxed), mpsc::channel(1));
        let report = failure.clone();
        let pushes = move |push: PushInfo| {
            match push.kind {
                PushKind::Disconnection => {
                    _ = report.try_send(anyhow!("the connection was closed"))
                }
                _ if report.is_closed() => {}
                _ => on_push(id, push),
            }
            Ok::<_, ()>(())
        };
        let commands = server.connect(address, pushes.clone()).await?;
        let subscriber = server.connect(address, pushes).await?;
        Ok((Self { id, commands, subscriber, failure }, failed))
    }

    /// Has the connection replaced by a new one.
    pub(super) fn fail(&self, cause: anyhow::Error) {
        _ = self.failure.try_send(cause);
    }

    /// Returns `count` replies, among which may be errors of the server.
    pub(super) async fn send(&self, pipeline: &Pipeline, count: usize) -> Result<Vec<Value>> {
        self.watch(self.commands.clone().send_packed_commands(pipeline, 0, count)).await
    }

    pub(super) async fn query<T: FromRedisValue>(&self, command: &Cmd) -> Result<T> {
        let reply = self.watch(self.commands.clone().send_packed_command(command)).await?;
        Ok(T::from_redis_value(reply.extract_error().map_err(explain)?)?)
    }

    /// Returns when all messages that have been published so far have arrived. The ACL line allows
    /// no `PING`.
    pub(super) async fn round_trip(&self) -> Result<()> {
        self.watch(self.subscriber.clone().send_packed_command(&redis::cmd("TIME"))).await.map(drop)
    }

    pub(super) async fn subscribe(&self, topics: &[String]) -> Result<()> {
        for slice in topics.chunks(SUBSCRIBE_SLICE) {
            self.watch(self.subscriber.clone().subscribe(slice)).await?;
        }
        Ok(())
    }

    pub(super) async fn unsubscribe(&self, topics: &[String]) -> Result<()> {
        for slice in topics.chunks(SUBSCRIBE_SLICE) {
            self.watch(self.subscriber.clone().unsubscribe(slice)).await?;
        }
        Ok(())
    }

    /// Changes sharded subscriptions. Returns the reply for each of `wanted`, which may be an error.
    pub(super) async fn change_sharded(
        &self,
        wanted: &[String],
        unwanted: &[String],
    ) -> Result<Vec<Value>> {
        if wanted.is_empty() && unwanted.is_empty() {
            return Ok(Vec::new());
        }
        // One command for each topic, since the topics of a command must share a slot.
        let mut pipeline = Pipeline::new();
        for topic in unwanted {
            // It would be answered with a push or with MOVED, and the client counts only MOVED.
            pipeline.cmd("CLIENT").arg("REPLY").arg("SKIP").cmd("SUNSUBSCRIBE").arg(topic);
        }
        wanted.iter().for_each(|topic| _ = pipeline.cmd("SSUBSCRIBE").arg(topic));
        // The client cannot send a pipeline that has no reply.
        pipeline.cmd("TIME");
        self.watch(self.subscriber.clone().send_packed_commands(&pipeline, 0, wanted.len() + 1))
            .await
    }

    /// A call that fails, or times out, fails the connection.
    async fn watch<T>(&self, call: impl Future<Output = RedisResult<T>>) -> Result<T> {
        tokio::select! {
            biased;
            reply = call => reply.map_err(explain).inspect_err(|it| self.fail(anyhow!("{it}"))),
            () = self.failure.closed() => Err(anyhow!("the connection was given up")),
        }
    }
}
