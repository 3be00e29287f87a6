//! The Redis engine against real servers: a Cluster's changes, cut links, and upgrades.

#![cfg(feature = "redis-tests")]

mod blocks;
mod catch_up;
mod failover;
mod layout;
mod migration;
mod node;
mod slots;
mod upgrade;
mod users;

use std::thread;
use std::time::{Duration, Instant};

/// Only a test that fails waits this long.
const TIMEOUT: Duration = Duration::from_secs(40);

/// No master is declared failed just because the machine is busy.
const NO_FAILOVER: &str = "cluster-node-timeout 30000";

/// Tries until `attempt` returns something.
#[track_caller]
fn eventually<T>(mut attempt: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(result) = attempt() {
            return result;
        }
        assert!(start.elapsed() < TIMEOUT, "it never happened");
        thread::sleep(Duration::from_millis(5));
    }
}

/// A channel whose slot the master with the index `owner` has, and is not the nodes' shared one.
fn channel_on(cluster: &neap_engine::testing::Cluster, owner: usize, prefix: &str) -> String {
    let is_on_it = |name: &String| cluster.owner(cluster.slot(name)) == owner;
    let names = (0..).map(|number| format!("{prefix}{number}"));
    names.filter(is_on_it).find(|name| cluster.slot(name) != cluster.slot("all")).unwrap()
}
