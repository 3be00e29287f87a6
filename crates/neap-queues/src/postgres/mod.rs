//! PostgreSQL: a table that takes records, and an outbox that gives commands.

mod config;
mod connection;
mod outbox;
mod sink;
mod source;
mod table;

pub(crate) use sink::sink;
pub(crate) use source::{check_source, source};
