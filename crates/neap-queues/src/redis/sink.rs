//! Adds records to a stream.

use std::time::Duration;

use anyhow::{Context, Result};
use async_trait::async_trait;
use redis::RedisResult;
use redis::aio::MultiplexedConnection;

use super::connection::{check_type, connect, explain};
use crate::{Record, Settings, Sink, WriteError};

#[derive(Debug)]
struct StreamSink {
    connection: MultiplexedConnection,
    stream: String,
}

pub(crate) async fn sink(settings: &Settings, stream: &str) -> Result<Box<dyn Sink>> {
    let mut connection = connect(settings, Duration::ZERO).await?;
    check_type(&mut connection, stream).await?;
    // No entry can have this id. Redis says so only when it would otherwise have allowed the write.
    let mut trial = redis::cmd("XADD");
    match trial.arg(stream).arg(&["0-0", "key", ""]).exec_async(&mut connection).await {
        Err(error) if !error.detail().is_some_and(|it| it.contains("greater than 0-0")) => {
            Err(explain(error)).with_context(|| format!("cannot add to the stream `{stream}`"))
        }
        _ => Ok(Box::new(StreamSink { connection, stream: stream.into() })),
    }
}

#[async_trait]
impl Sink for StreamSink {
    async fn write(&mut self, records: &[Record]) -> Vec<Result<(), WriteError>> {
        let mut pipeline = redis::Pipeline::with_capacity(records.len());
        for Record { key, payload } in records {
            pipeline.cmd("XADD").arg(&self.stream).arg("*");
            pipeline.arg("key").arg(key).arg("payload").arg(&payload[..]);
        }
        // Redis takes any bytes, so no error is the fault of a record.
        let unavailable = |error| WriteError::Unavailable(explain(error).to_string());
        let replies: RedisResult<Vec<RedisResult<()>>> =
            pipeline.ignore_errors().query_async(&mut self.connection).await;
        match replies {
            Ok(replies) => replies.into_iter().map(|reply| reply.map_err(unavailable)).collect(),
            Err(error) => vec![Err(unavailable(error)); records.len()],
        }
    }

    async fn check(&mut self) -> Result<()> {
        check_type(&mut self.connection, &self.stream).await
    }
}
