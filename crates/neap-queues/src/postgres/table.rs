//! Finds the table that a topic names.

use anyhow::{Context, Result};
use tokio_postgres::types::Type;

use super::connection::Connection;

#[derive(Debug)]
pub(super) struct Table {
    pub(super) oid: u32,
    pub(super) schema: String,
    pub(super) name: String,
}

impl Table {
    /// A topic is `table` or `schema.table`, in the exact case and without quotes.
    pub(super) async fn find(connection: &Connection, topic: &str) -> Result<Self> {
        let path = Vec::from_iter(topic.splitn(2, '.').map(quote)).join(".");
        let query = "SELECT c.oid, nspname::text, relname::text
            FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
            WHERE c.oid = to_regclass($1)";
        let row =
            connection.run(connection.client.query_typed_opt(query, &[(&path, Type::TEXT)])).await;
        let row = row?.with_context(|| format!("the table {path} does not exist"))?;
        Ok(Self { oid: row.try_get(0)?, schema: row.try_get(1)?, name: row.try_get(2)? })
    }

    /// Its name for a statement.
    pub(super) fn path(&self) -> String {
        self.sibling(&self.name)
    }

    /// The name for a statement of another table in the same schema.
    pub(super) fn sibling(&self, name: &str) -> String {
        format!("{}.{}", quote(&self.schema), quote(name))
    }
}

pub(super) fn quote(identifier: &str) -> String {
    format!("\"{}\"", identifier.replace('"', "\"\""))
}

/// A string constant, which means the same whatever `standard_conforming_strings` is.
pub(super) fn literal(text: &str) -> String {
    format!("E'{}'", text.replace('\\', "\\\\").replace('\'', "''"))
}
