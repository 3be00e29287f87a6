//! What every system's sink and source must do, against its real server.
//!
//! `cargo xtask ci queues` installs the servers and runs this.

#[cfg(feature = "kafka")]
mod kafka;
mod pki;
#[cfg(feature = "postgres")]
mod postgres;
mod queue;
mod redis;
#[cfg(feature = "rocketmq")]
mod rocketmq;
mod sinks;
mod sources;

use neap_queues::{Kind, testing};

/// A server takes seconds to start, so all cases share one, each with its own topic.
fn suite(kind: Kind) {
    let server = testing::start(kind);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    sinks::all(&*server, &runtime);
    sources::all(&*server, &runtime);
}

/// CI picks the tests that need a server by this name.
mod real_queues {
    use super::*;

    #[cfg(feature = "kafka")]
    #[test]
    fn kafka() {
        suite(Kind::Kafka);
    }

    #[cfg(feature = "postgres")]
    #[test]
    fn postgres() {
        suite(Kind::Postgres);
    }

    #[test]
    fn redis() {
        suite(Kind::Redis);
    }

    #[cfg(feature = "rocketmq")]
    #[test]
    fn rocketmq() {
        suite(Kind::Rocketmq);
    }
}
