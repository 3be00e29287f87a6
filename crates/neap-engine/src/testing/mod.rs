//! Real Redis servers for tests, each on a loopback port and ended when it is dropped.
//!
//! They run `redis-server` from `PATH`, or the program that `NEAP_TEST_REDIS` names, such as
//! `valkey-server`. Everything here panics when it fails.

mod cluster;
mod proxy;
mod server;

use std::thread;
use std::time::{Duration, Instant};

pub use cluster::Cluster;
pub use proxy::Proxy;
pub use server::{Port, Redis};

const TIMEOUT: Duration = Duration::from_secs(30);

#[track_caller]
fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < TIMEOUT, "timed out waiting until {what}");
        thread::sleep(Duration::from_millis(5));
    }
}
