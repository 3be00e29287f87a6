//! The tables of a consumer, and the statements on them.
//!
//! Rows can commit out of the order of their ids, so an id cannot be a sequence. Instead,
//! `neap_claims` has a row for each partition, with the ids that come next and the sequence of the
//! first. A claim is open while any of its rows is in the outbox, and is not replaced before.

use anyhow::{Context, Result, ensure};
use futures::future::try_join4;
use tokio_postgres::Statement;
use tokio_postgres::types::Type;

use super::connection::Connection;
use super::table::{Table, literal};
use crate::MAX_BATCH;

const MAX_BATCH_BYTES: usize = 8 << 20;

/// The most partitions in a batch. It is the server's default for locks per session.
pub(super) const MAX_PARTITIONS: usize = 64;

/// Up to here, rows are counted. A greater lag is estimated.
const MAX_COUNT: usize = 10_000;

/// A table that neap keeps in the outbox's schema.
struct SideTable {
    name: &'static str,
    columns: &'static str,
    rights: &'static [&'static str],
}

const CLAIMS: SideTable = SideTable {
    name: "neap_claims",
    columns: "outbox text, partition bigint, first_sequence bigint NOT NULL, ids bigint[] NOT NULL,
        claimed_at timestamptz NOT NULL, PRIMARY KEY (outbox, partition)",
    rights: &["SELECT", "INSERT", "UPDATE"],
};

const SET_ASIDE: SideTable = SideTable {
    name: "neap_set_aside",
    columns: "outbox text NOT NULL, id bigint NOT NULL, method text, payload text, partition bigint,
        created_at timestamptz, cause text NOT NULL, set_aside_at timestamptz NOT NULL DEFAULT now()",
    rights: &["INSERT"],
};

/// An outbox that was found fit for use.
pub(super) struct Outbox {
    table: Table,
    missing: Vec<SideTable>,
    pub(super) has_index: bool,
}

#[derive(Debug)]
pub(super) struct Statements {
    pub(super) lock: Statement,
    pub(super) claim: Statement,
    pub(super) read: Statement,
    pub(super) acknowledge: Statement,
    pub(super) lag: Statement,
}

impl Outbox {
    /// It changes nothing.
    pub(super) async fn inspect(connection: &Connection, topic: &str) -> Result<Self> {
        let (table, client) = (Table::find(connection, topic).await?, &connection.client);
        let path = table.path();
        check_rights(connection, &path, &["SELECT", "DELETE"]).await?;
        let columns = format!("SELECT id, method, payload, partition, created_at FROM {path}");
        connection
            .run(client.prepare(&columns))
            .await
            .with_context(|| format!("the outbox {path}"))?;

        let query = "SELECT p.attnotnull, has_schema_privilege($2, 'CREATE'), EXISTS (
                SELECT FROM pg_index WHERE indrelid = $1 AND indisvalid AND indpred IS NULL
                AND indkey[0] = p.attnum AND indkey[1] = i.attnum)
            FROM pg_attribute p JOIN pg_attribute i USING (attrelid)
            WHERE attrelid = $1 AND p.attname = 'partition' AND i.attname = 'id'";
        let facts =
            connection
                .run(client.query_typed_one(
                    query,
                    &[(&table.oid, Type::OID), (&table.schema, Type::TEXT)],
                ))
                .await?;
        let (is_not_null, may_create, has_index): (bool, bool, bool) =
            (facts.get(0), facts.get(1), facts.get(2));
        // A row without a partition would never be found.
        ensure!(is_not_null, "the column `partition` of {path} must be NOT NULL");

        let mut missing = Vec::new();
        for side in [CLAIMS, SET_ASIDE] {
            let path = table.sibling(side.name);
            let query = "SELECT to_regclass($1) IS NOT NULL";
            if connection.run(client.query_typed_one(query, &[(&path, Type::TEXT)])).await?.get(0) {
                check_rights(connection, &path, side.rights).await?;
            } else {
                ensure!(may_create, "the user may not create the table {path}; create it by hand");
                missing.push(side);
            }
        }
        Ok(Self { table, missing, has_index })
    }

    pub(super) async fn create_side_tables(&self, connection: &Connection) -> Result<()> {
        for SideTable { name, columns, .. } in &self.missing {
            let path = self.table.sibling(name);
            // `IF NOT EXISTS` alone can fail when two members start at once.
            let create = format!(
                "SELECT pg_advisory_xact_lock(hashtext('neap_claims'));
                CREATE TABLE IF NOT EXISTS {path} ({columns})"
            );
            let created = connection.run(connection.client.batch_execute(&create)).await;
            created.with_context(|| format!("cannot create the table {path}"))?;
        }
        Ok(())
    }

    pub(super) async fn prepare(&self, connection: &Connection) -> Result<Statements> {
        let prepare = async |text: String| connection.client.prepare(&text).await;
        let batch = try_join4(
            prepare(self.lock()),
            prepare(self.claim()),
            prepare(self.read()),
            prepare(self.acknowledge()),
        );
        let (lock, claim, read, acknowledge) = connection.run(batch).await?;
        Ok(Statements {
            lock,
            claim,
            read,
            acknowledge,
            lag: connection.run(prepare(self.lag())).await?,
        })
    }

    /// Steps through the index from the partition `$1` on, and locks each partition that is free,
    /// until they have enough rows for a batch. Gives each with its share of the batch.
    fn lock(&self) -> String {
        // The locks go by name, since a table that is made anew under running members has a new OID.
        let (outbox, key, last) = (self.table.path(), literal(&self.table.path()), i64::MAX);
        format!(
            "WITH RECURSIVE walk (next, partition, share, total, locks) AS (
                SELECT $1::bigint, NULL::bigint, NULL::bigint, 0::bigint, 0
                UNION ALL
                SELECT nullif(found.partition, {last}) + 1, found.partition, taken.share,
                    total + coalesce(taken.share, 0), locks + (taken.share IS NOT NULL)::int
                FROM walk,
                LATERAL (SELECT o.partition::bigint FROM {outbox} o WHERE o.partition >= walk.next
                    ORDER BY o.partition LIMIT 1) found,
                LATERAL (SELECT CASE WHEN pg_try_advisory_lock(hashtext({key}), hashint8(found.partition))
                    THEN (SELECT count(*) FROM (SELECT FROM {outbox} o
                        WHERE o.partition = found.partition LIMIT {MAX_BATCH} - walk.total) counted)
                    END AS share OFFSET 0) taken
                WHERE total < {MAX_BATCH} AND locks < {MAX_PARTITIONS}
            )
            SELECT partition, share FROM walk WHERE share IS NOT NULL"
        )
    }

    /// Makes a claim for each of the partitions `$1` that has no open one, with `$2` rows at most.
    ///
    /// A sequence is at least the time in microseconds, so that it still grows after the claims were
    /// lost or restored. `BETWEEN` keeps the planner from filtering the whole primary key instead.
    fn claim(&self) -> String {
        let (outbox, claims, name) = self.names();
        format!(
            "INSERT INTO {claims} AS c (outbox, partition, first_sequence, ids, claimed_at)
            SELECT {name}, s.partition, (extract(epoch FROM now()) * 1000000)::bigint,
                ARRAY(SELECT o.id FROM {outbox} o WHERE o.partition BETWEEN s.partition AND s.partition
                    ORDER BY o.partition, o.id LIMIT s.share),
                now()
            FROM unnest($1::bigint[], $2::bigint[]) s (partition, share)
            ON CONFLICT (outbox, partition) DO UPDATE
            SET first_sequence = greatest(excluded.first_sequence, c.first_sequence + cardinality(c.ids)),
                ids = excluded.ids, claimed_at = excluded.claimed_at
            WHERE NOT EXISTS (SELECT FROM {outbox} o WHERE o.id = ANY (c.ids))"
        )
    }

    /// Gives the first `$2` claimed rows of each of the partitions `$1`. The rows of `batch` are made
    /// on demand, so none is read after the one that fills the batch.
    fn read(&self) -> String {
        let (outbox, claims, name) = self.names();
        format!(
            "WITH batch AS MATERIALIZED (
                SELECT s.partition, c.first_sequence + r.n - 1 AS sequence, c.time, r.id,
                    r.method::text, r.payload::text
                FROM unnest($1::bigint[], $2::bigint[]) s (partition, share),
                LATERAL (SELECT first_sequence, ids, (extract(epoch FROM claimed_at) * 1000)::bigint AS time
                    FROM {claims} WHERE outbox = {name} AND partition = s.partition LIMIT 1) c,
                LATERAL (SELECT * FROM unnest(c.ids) WITH ORDINALITY claimed (id, n),
                    LATERAL (SELECT method, payload FROM {outbox} o WHERE o.id = claimed.id LIMIT 1) o
                    ORDER BY n LIMIT s.share) r
            )
            SELECT * FROM batch LIMIT (
                SELECT count FROM (
                    SELECT count(*) OVER earlier, sum(octet_length(payload)) OVER earlier AS bytes
                    FROM batch WINDOW earlier AS (ROWS UNBOUNDED PRECEDING)
                ) sums WHERE bytes >= {MAX_BATCH_BYTES} LIMIT 1
            )"
        )
    }

    /// Deletes the rows `$1`, and keeps those among them in `$2` with the causes `$3`. The claims of
    /// the partitions `$4` go on at the sequences `$5`.
    fn acknowledge(&self) -> String {
        let ((outbox, claims, name), set_aside) =
            (self.names(), self.table.sibling(SET_ASIDE.name));
        format!(
            "WITH deleted AS (DELETE FROM {outbox} WHERE id = ANY ($1::bigint[])),
            kept AS (
                INSERT INTO {set_aside} (outbox, id, method, payload, partition, created_at, cause)
                SELECT {name}, a.id, o.method, o.payload::text, o.partition, o.created_at, a.cause
                FROM unnest($2::bigint[], $3::text[]) a (id, cause),
                LATERAL (SELECT method, payload, partition, created_at FROM {outbox} o
                    WHERE o.id = a.id LIMIT 1) o
            )
            UPDATE {claims} c SET first_sequence = s.next, ids = c.ids[s.next - c.first_sequence + 1:]
            FROM unnest($4::bigint[], $5::bigint[]) s (partition, next)
            WHERE c.outbox = {name} AND c.partition = s.partition AND c.partition = ANY ($4)"
        )
    }

    fn lag(&self) -> String {
        let (outbox, name) = (self.table.path(), literal(&self.table.path()));
        format!(
            "SELECT CASE WHEN count(*) < {MAX_COUNT} THEN count(*)
                ELSE greatest(count(*), pg_stat_get_live_tuples({name}::regclass)) END
            FROM (SELECT FROM {outbox} LIMIT {MAX_COUNT}) counted"
        )
    }

    /// The outbox, the claims, and the constant that stands for the outbox in the side tables.
    fn names(&self) -> (String, String, String) {
        (self.table.path(), self.table.sibling(CLAIMS.name), literal(&self.table.name))
    }
}

async fn check_rights(connection: &Connection, path: &str, rights: &[&str]) -> Result<()> {
    let query = "SELECT string_agg(name, ', ') FROM unnest($2) name WHERE NOT has_table_privilege($1, name)";
    let row = connection
        .run(
            connection
                .client
                .query_typed_one(query, &[(&path, Type::TEXT), (&rights, Type::TEXT_ARRAY)]),
        )
        .await?;
    let lacking: Option<&str> = row.try_get(0)?;
    ensure!(lacking.is_none(), "the user lacks {} on {path}", lacking.unwrap_or_default());
    Ok(())
}
