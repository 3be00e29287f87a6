//! One suite for the gateway with each queue's real server. `cargo xtask ci queues` runs it.

mod consuming;
mod writing;

use neap_queues::Kind;
use neap_queues::testing::{self, Server};
use serde_json::Value;

use crate::harness::{Gateway, eventually, http};

/// A server takes seconds to start, so all cases share one, each with its own topics.
fn suite(kind: Kind) {
    let server = &*testing::start(kind);
    writing::a_publication_is_stored_before_it_is_delivered_and_events_keep_their_order(server);
    consuming::methods_run_in_order_and_one_that_never_can_is_set_aside(server);
    consuming::an_upgrade_and_a_restart_neither_lose_nor_repeat_anything(server);
    consuming::what_comes_again_after_a_crash_is_suppressed(server);
    writing::an_outage_gives_temporary_errors_and_ends_by_itself(server);
}

#[test]
fn kafka() {
    suite(Kind::Kafka);
}

#[test]
fn postgres() {
    suite(Kind::Postgres);
}

#[test]
fn redis() {
    suite(Kind::Redis);
}

#[test]
fn rocketmq() {
    suite(Kind::Rocketmq);
}

/// Settings in which `server` is the queue `mq`, followed by `more`.
fn settings(server: &dyn Server, more: &str) -> String {
    let neap_queues::Settings { kind, url, .. } = server.settings();
    let queue = format!("{{ kind = '{}', url = {url:?}, timeout = '10s' }}", kind.name());
    format!(
        "queues.mq = {queue}\nclients.ping_interval = '1h'\nchannels.default.join_leave = false\n{more}\n"
    )
}

fn admin(gateway: &Gateway, path: &str) -> String {
    let request = http().get(format!("http://{}{path}", gateway.api));
    request.header("X-API-Key", "neap-dev").send().unwrap().text().unwrap()
}

/// Waits until the status shows every producer and consumer as up, or every one as down.
fn await_queues(gateway: &Gateway, are_up: bool) {
    eventually(|| {
        let status: Value = serde_json::from_str(&admin(gateway, "/admin/status")).unwrap();
        status["queues"].as_array().unwrap().iter().all(|queue| queue["fault"].is_null() == are_up)
    });
}
