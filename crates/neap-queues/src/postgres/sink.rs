//! Inserts records into a table. It keeps no state in the session, so any pooler will do.

use anyhow::{Context, Result};
use async_trait::async_trait;
use futures::future::{join3, try_join3};
use tokio_postgres::Error;
use tokio_postgres::types::{ToSql, Type};

use super::connection::Connection;
use super::table::{Table, literal};
use crate::{Record, Settings, Sink, WriteError};

/// The classes of errors that a row's content causes: bad data, a violated constraint, an exceeded
/// limit, and an exception that a trigger raises.
const REFUSALS: [&str; 4] = ["22", "23", "54", "P0"];

/// The errors in those classes that would refuse every row: a further column that needs a value,
/// and a sequence that has run out.
const FAULTS_OF_TABLE: &str = "'23502', '2200H'";

#[derive(Debug)]
struct TableSink {
    connection: Connection,
    is_jsonb: bool,
    /// It takes an array of keys and one of payloads.
    insert: String,
    insert_each: String,
}

pub(crate) async fn sink(settings: &Settings, topic: &str) -> Result<Box<dyn Sink>> {
    let connection = Connection::open(settings, settings.timeout).await?;
    let table = Table::find(&connection, topic).await?;
    let query = "SELECT atttypid FROM pg_attribute WHERE attrelid = $1 AND attname = 'payload'";
    let column = connection
        .run(connection.client.query_typed_opt(query, &[(&table.oid, Type::OID)]))
        .await?;
    let cast = match column.and_then(|row| Type::from_oid(row.get(0))) {
        Some(Type::JSONB) => "jsonb",
        Some(Type::JSON) => "json",
        _ => "text",
    };
    let insert = |keys: &str, payloads: &str| {
        format!(
            "INSERT INTO {} (key, payload) SELECT k, p::{cast}
            FROM unnest({keys}, {payloads}) WITH ORDINALITY AS batch (k, p, n) ORDER BY n",
            table.path()
        )
    };
    let insert_each = insert_each(&insert("keys[low:high]", "payloads[low:high]"));
    let (is_jsonb, insert) = (cast == "jsonb", insert("$1", "$2"));
    let mut sink = TableSink { connection, is_jsonb, insert, insert_each };
    sink.check().await.with_context(|| format!("cannot insert into {}", table.path()))?;
    Ok(Box::new(sink))
}

/// A block that inserts all rows but the refused ones, in order. It runs in the server, so that any
/// number of refusals take one round trip and one commit. A block has neither parameters nor a
/// result, so both pass through settings that last for the transaction.
fn insert_each(insert: &str) -> String {
    let refusals = REFUSALS.map(|class| format!("SQLSTATE '{class}000'")).join(" OR ");
    let block = format!(
        "DECLARE
            keys text[] := current_setting('neap.keys');
            payloads text[] := current_setting('neap.payloads');
            causes text[] := array_fill(NULL::text, ARRAY[cardinality(keys)]);
            low int := 1;
            high int := 1;
            violated text;
        BEGIN
            SET CONSTRAINTS ALL IMMEDIATE;
            WHILE low <= cardinality(keys) LOOP
                BEGIN
                    {insert};
                    -- The slices double while they succeed.
                    SELECT high + 1, high + 2 * (high - low + 1) INTO low, high;
                EXCEPTION WHEN {refusals} THEN
                    GET STACKED DIAGNOSTICS violated = CONSTRAINT_NAME;
                    -- A failed check without a constraint means that the table lacks a partition.
                    IF SQLSTATE IN ({FAULTS_OF_TABLE}) OR SQLSTATE = '23514' AND violated = '' THEN
                        RAISE;
                    END IF;
                    IF low = high THEN
                        causes[low] := SQLERRM;
                        low := low + 1;
                    END IF;
                    high := low;
                END;
            END LOOP;
            PERFORM set_config('neap.causes', causes::text, true);
        END"
    );
    format!("DO {}", literal(&block))
}

impl TableSink {
    /// Sends `work` in a transaction, all in one round trip. After an error, `COMMIT` rolls back.
    async fn transact<T>(&self, work: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
        // Otherwise each abandoned statement that waits for a lock would keep a session.
        let limit = self.connection.limit.as_millis();
        let begin = format!("BEGIN; SET LOCAL statement_timeout = {limit}");
        let client = &self.connection.client;
        let (begun, result, committed) =
            join3(client.batch_execute(&begin), work, client.batch_execute("COMMIT")).await;
        begun.and(result).and_then(|value| committed.map(|()| value))
    }

    /// Returns the cause for each row that was refused. It is empty if none was.
    async fn store(&self, keys: &[&str], payloads: &[&str]) -> Result<Vec<Option<String>>, Error> {
        let (client, rows) = (&self.connection.client, parameters(&keys, &payloads));
        match self.transact(client.execute_typed(&self.insert, &rows)).await {
            Err(error) if error.code().is_some_and(|it| REFUSALS.contains(&&it.code()[..2])) => {}
            result => return result.map(|_| Vec::new()),
        }
        let pass = "SELECT FROM set_config('neap.keys', $1::text, true) k,
            set_config('neap.payloads', $2::text, true) p";
        let steps = try_join3(
            client.execute_typed(pass, &rows),
            client.batch_execute(&self.insert_each),
            client.query_typed_one("SELECT current_setting('neap.causes')::text[]", &[]),
        );
        self.transact(steps).await?.2.try_get(0)
    }

    /// Finds the refusals that need no server.
    fn texts<'a>(&self, record: &'a Record) -> Result<(&'a str, &'a str), &'static str> {
        let payload = str::from_utf8(&record.payload).map_err(|_| "the payload is not UTF-8")?;
        if record.key.contains('\0')
            || payload.contains('\0')
            || (self.is_jsonb && escapes_nul(payload))
        {
            return Err("PostgreSQL cannot store the character U+0000");
        }
        Ok((&record.key, payload))
    }
}

fn parameters<'a>(keys: &'a &[&str], payloads: &'a &[&str]) -> [(&'a (dyn ToSql + Sync), Type); 2] {
    [(keys, Type::TEXT_ARRAY), (payloads, Type::TEXT_ARRAY)]
}

fn escapes_nul(json: &str) -> bool {
    // After an odd number of backslashes, the next one is itself escaped.
    let is_escape =
        |at: usize| json[..at].bytes().rev().take_while(|&it| it == b'\\').count() % 2 == 0;
    json.match_indices("\\u0000").any(|(at, _)| is_escape(at))
}

#[async_trait]
impl Sink for TableSink {
    async fn write(&mut self, records: &[Record]) -> Vec<Result<(), WriteError>> {
        let texts = Vec::from_iter(records.iter().map(|record| self.texts(record)));
        let (keys, payloads): (Vec<_>, Vec<_>) = texts.iter().flatten().copied().unzip();
        let stored = self.connection.run(self.store(&keys, &payloads)).await;
        let mut causes = stored.map(Vec::into_iter).map_err(|error| format!("{error:#}"));
        let results = texts.iter().map(|text| match (text, &mut causes) {
            (Err(cause), _) => Err(WriteError::Refused((*cause).into())),
            (Ok(_), Err(fault)) => Err(WriteError::Unavailable(fault.clone())),
            (Ok(_), Ok(causes)) => {
                causes.next().flatten().map(WriteError::Refused).map_or(Ok(()), Err)
            }
        });
        results.collect()
    }

    /// Planning the statement checks the table, its columns and the right to insert.
    async fn check(&mut self) -> Result<()> {
        let (explain, none) = (format!("EXPLAIN {}", self.insert), &[][..]);
        let rows = parameters(&none, &none);
        let planning = self.transact(self.connection.client.execute_typed(&explain, &rows));
        self.connection.run(planning).await.map(drop)
    }
}
