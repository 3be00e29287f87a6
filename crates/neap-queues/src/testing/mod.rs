//! Real servers for tests and drills, each on loopback ports and ended when it is dropped.
//!
//! `cargo xtask ci queues` installs them. Everything here blocks, and panics when it fails.

#[cfg(feature = "kafka")]
pub mod kafka;
mod port;
#[cfg(feature = "postgres")]
mod postgres;
mod redis;
#[cfg(feature = "rocketmq")]
pub mod rocketmq;

use std::fmt::Debug;
use std::time::Duration;

pub use port::Port;

use crate::{Command, Kind, Record, Settings};

/// How many partitions a topic has, where the system has any.
pub const PARTITIONS: usize = 4;

/// A server, together with what a backend and an operator would do to it. It is used through the
/// system's own client, and never through the code under test. Several threads may share one.
pub trait Server: Debug + Send + Sync {
    fn settings(&self) -> Settings;

    /// Makes a topic for a consumer, and the group if the system needs that.
    fn create_commands(&self, topic: &str, group: &str);

    /// Makes a topic for a sink.
    fn create_records(&self, topic: &str);

    /// Appends the commands in order, and returns when they are stored. Those with the same key go
    /// to the same partition. It tries again while the server is starting.
    fn send(&self, topic: &str, commands: &[(String, Command)]);

    /// Appends a message that the system takes, and for which a source gives no command.
    fn send_malformed(&self, topic: &str, key: &str);

    /// All that a topic for a sink holds, in each key's order.
    fn records(&self, topic: &str) -> Vec<Record>;

    /// How many messages the group has set aside.
    fn count_set_aside(&self, topic: &str, group: &str) -> usize;

    /// Ends the server with SIGKILL.
    fn kill(&self);

    /// Starts it again with the same ports and data, and returns when it serves.
    fn revive(&self);

    /// For benchmarks: how long the bare client takes to read and acknowledge `count` commands.
    fn time_reading(&self, topic: &str, group: &str, count: usize) -> Duration;

    /// For benchmarks: how long the bare client takes to store `records` as durably as a sink does,
    /// with `in_flight` of them unanswered at most.
    fn time_writing(&self, topic: &str, records: &[Record], in_flight: usize) -> Duration;
}

pub fn start(kind: Kind) -> Box<dyn Server> {
    match kind {
        #[cfg(feature = "rocketmq")]
        Kind::Rocketmq => rocketmq::start(),
        #[cfg(feature = "kafka")]
        Kind::Kafka => kafka::start(),
        #[cfg(feature = "postgres")]
        Kind::Postgres => postgres::start(),
        Kind::Redis => redis::start(),
        #[allow(unreachable_patterns, reason = "a build may have every feature")]
        _ => panic!("this build lacks the cargo feature `{}`", kind.name()),
    }
}
