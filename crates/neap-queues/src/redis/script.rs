//! Calls `source.lua`.

use std::sync::LazyLock;

use anyhow::Result;
use redis::aio::MultiplexedConnection;
use redis::{FromRedisValue, Script, ToRedisArgs};
use uuid::Uuid;

use super::connection::explain;
use crate::Subscription;

static SCRIPT: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("source.lua")));

/// The names with which one member calls the script.
#[derive(Debug, Clone)]
pub(super) struct Member {
    pub(super) stream: String,
    pub(super) group: String,
    pub(super) lease_key: String,
    /// What the lease's key holds while this member has the lease.
    pub(super) id: String,
}

impl Member {
    pub(super) fn new(Subscription { topic, group, .. }: &Subscription) -> Self {
        let (lease_key, id) = (format!("{topic}:lease:{group}"), Uuid::new_v4().to_string());
        Self { stream: topic.clone(), group: group.clone(), lease_key, id }
    }

    /// Gives `None` if the operation needs the lease, and this member does not have it.
    pub(super) async fn call<T: FromRedisValue>(
        &self,
        connection: &mut MultiplexedConnection,
        operation: &str,
        arguments: impl ToRedisArgs,
    ) -> Result<Option<T>> {
        let mut call = SCRIPT.key(&self.stream);
        call.key(&self.lease_key).key(format!("{}:set-aside", self.stream));
        call.arg(operation).arg(&self.group).arg(&self.id).arg(arguments);
        call.invoke_async(connection).await.map_err(explain)
    }
}
