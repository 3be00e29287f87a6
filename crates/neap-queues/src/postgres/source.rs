//! Consumes an outbox. A member has its partitions for one batch, through advisory locks that end
//! with its session. It acknowledges in that same session, so it cannot do so without them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use async_trait::async_trait;
use bytes::Bytes;
use futures::future::try_join;
use tokio::time::{Instant, timeout_at};
use tokio_postgres::Row;
use tokio_postgres::types::ToSql;

use super::connection::Connection;
use super::outbox::{MAX_PARTITIONS, Outbox, Statements};
use super::table::quote;
use crate::{Command, MAX_BATCH, MAX_BATCH_TIME, Message, Outcome, Settings, Source, Subscription};

const MAX_WAIT: Duration = Duration::from_secs(1);
const POLL_INTERVAL: Duration = Duration::from_millis(300);
/// A statement may take this long, even if the settings' timeout is shorter.
const MIN_STATEMENT_TIME: Duration = Duration::from_secs(10);
const UNLOCK: &str = "SELECT pg_advisory_unlock_all()";

#[derive(Debug)]
struct OutboxSource {
    connection: Connection,
    statements: Statements,
    /// Where the search for partitions goes on, so that each gets its turn.
    next_partition: i64,
    batch: Vec<Place>,
}

#[derive(Debug)]
struct Place {
    partition: i64,
    sequence: i64,
    id: i64,
}

pub(crate) async fn check_source(settings: &Settings, what: &Subscription) -> Result<()> {
    Outbox::inspect(&connect(settings).await?, &what.topic).await.map(drop)
}

pub(crate) async fn source(settings: &Settings, what: &Subscription) -> Result<Box<dyn Source>> {
    let connection = connect(settings).await?;
    let outbox = Outbox::inspect(&connection, &what.topic).await?;
    if !outbox.has_index {
        tracing::warn!(
            table = what.topic,
            "the outbox is slow without an index on (partition, id)"
        );
    }
    outbox.create_side_tables(&connection).await?;
    let statements = outbox.prepare(&connection).await?;
    if !what.listen.is_empty() {
        let listen = format!("LISTEN {}", quote(&what.listen));
        connection.run(connection.client.batch_execute(&listen)).await?;
    }
    Ok(Box::new(OutboxSource { connection, statements, next_partition: i64::MIN, batch: vec![] }))
}

async fn connect(settings: &Settings) -> Result<Connection> {
    let connection = Connection::open(settings, settings.timeout.max(MIN_STATEMENT_TIME)).await?;
    let (statement, idle) = (connection.limit.as_millis(), (2 * MAX_BATCH_TIME).as_millis());
    // The join leaves out the settings that an older server does not have.
    let configure = format!(
        "SELECT set_config(name, value, false) FROM pg_settings JOIN (VALUES
            -- The locks of a host that has vanished end after 30 seconds.
            ('tcp_keepalives_idle', '15'), ('tcp_keepalives_interval', '5'),
            ('tcp_keepalives_count', '3'), ('tcp_user_timeout', '30000'),
            -- So do, later, those of a process that hangs while its host still answers.
            ('idle_session_timeout', '{idle}'), ('statement_timeout', '{statement}'),
            ('default_transaction_isolation', 'read committed'),
            -- An outbox is mostly empty when it is analyzed, and its plans must suit a full one.
            ('enable_seqscan', 'off'), ('enable_bitmapscan', 'off'), ('jit', 'off'),
            ('plan_cache_mode', 'force_generic_plan')
        ) wanted (name, value) USING (name)"
    );
    connection.run(connection.client.batch_execute(&configure)).await?;
    Ok(connection)
}

impl OutboxSource {
    /// Locks some partitions from `next_partition` on, and returns their claimed rows.
    async fn claim(&mut self) -> Result<Vec<Row>> {
        let Self { connection, statements, next_partition, .. } = self;
        let (client, from) = (&connection.client, std::mem::replace(next_partition, i64::MIN));
        // It is a statement of its own, so that the next ones see all that the last holder did.
        let locked = connection.run(client.query(&statements.lock, &[&from])).await?;
        if locked.is_empty() {
            return Ok(Vec::new());
        }
        let column =
            |index: usize| Vec::from_iter(locked.iter().map(|row| row.get::<_, i64>(index)));
        let (partitions, shares) = (column(0), column(1));
        let wanted: [&(dyn ToSql + Sync); 2] = [&partitions, &shares];
        let claiming = client.execute(&statements.claim, &wanted);
        let (_, rows) =
            connection.run(try_join(claiming, client.query(&statements.read, &wanted))).await?;

        let has_all = rows.len() as i64 == shares.iter().sum::<i64>();
        if !has_all || rows.len() == MAX_BATCH || partitions.len() == MAX_PARTITIONS {
            let last = rows.last().map_or(partitions[0], |row| row.get("partition"));
            *next_partition = last.wrapping_add(1);
        }
        if rows.is_empty() {
            connection.run(client.batch_execute(UNLOCK)).await?;
        }
        Ok(rows)
    }

    fn remember(&mut self, rows: &[Row]) -> Result<Vec<Message>> {
        self.batch.clear();
        let mut messages = Vec::<Message>::with_capacity(rows.len());
        for row in rows {
            let place = Place {
                partition: row.try_get(0)?,
                sequence: row.try_get(1)?,
                id: row.try_get(3)?,
            };
            let partition = match self.batch.last().zip(messages.last()) {
                Some((last, message)) if last.partition == place.partition => {
                    Arc::clone(&message.partition)
                }
                _ => place.partition.to_string().into(),
            };
            let (method, payload): (Option<String>, Option<String>) =
                (row.try_get(4)?, row.try_get(5)?);
            let command = method.filter(|it| !it.is_empty()).zip(payload);
            let command =
                command.map(|(method, payload)| Command { method, payload: Bytes::from(payload) });
            let command =
                command.ok_or_else(|| "expected a row with a `method` and a `payload`".into());
            let (sequence, time) =
                (place.sequence.try_into()?, row.try_get::<_, i64>(2)?.try_into()?);
            messages.push(Message { partition, sequence, time, command });
            self.batch.push(place);
        }
        Ok(messages)
    }
}

#[async_trait]
impl Source for OutboxSource {
    async fn receive(&mut self) -> Result<Vec<Message>> {
        let deadline = Instant::now() + MAX_WAIT;
        while Instant::now() < deadline {
            let searches_all = self.next_partition == i64::MIN;
            let rows = self.claim().await?;
            if !rows.is_empty() {
                return self.remember(&rows);
            }
            if searches_all {
                let next_poll = deadline.min(Instant::now() + POLL_INTERVAL);
                _ = timeout_at(next_poll, self.connection.notified()).await;
            }
        }
        Ok(Vec::new())
    }

    async fn acknowledge(&mut self, outcomes: &[Outcome]) -> Result<()> {
        let batch = std::mem::take(&mut self.batch);
        ensure!(outcomes.len() == batch.len(), "the outcomes do not match the batch");
        let (mut ids, mut set_aside, mut causes) = (Vec::new(), Vec::new(), Vec::new());
        let mut next_sequences = BTreeMap::new();
        for (place, outcome) in batch.iter().zip(outcomes) {
            match outcome {
                Outcome::NotRun => continue,
                Outcome::Done => {}
                Outcome::SetAside(cause) => {
                    set_aside.push(place.id);
                    // A cause may quote the payload, and PostgreSQL would refuse this character.
                    causes.push(cause.replace('\0', "\u{fffd}"));
                }
            }
            ids.push(place.id);
            next_sequences.insert(place.partition, place.sequence + 1);
        }
        let (partitions, sequences): (Vec<_>, Vec<_>) = next_sequences.into_iter().unzip();
        let done: [&(dyn ToSql + Sync); 5] = [&ids, &set_aside, &causes, &partitions, &sequences];
        let client = &self.connection.client;
        // The server commits the first request before it begins the second.
        let both = try_join(
            client.execute(&self.statements.acknowledge, &done),
            client.batch_execute(UNLOCK),
        );
        self.connection.run(both).await.map(drop)
    }

    async fn lag(&mut self) -> Result<Option<u64>> {
        let row = self
            .connection
            .run(self.connection.client.query_one(&self.statements.lag, &[]))
            .await?;
        Ok(Some(row.try_get::<_, i64>(0)?.try_into()?))
    }

    async fn leave(self: Box<Self>) -> Result<()> {
        // Closing would end the locks too, but only some time after this has returned.
        self.connection.run(self.connection.client.batch_execute(UNLOCK)).await
    }
}
