//! `/metrics` follows what clients, publishers and the backend do.

use std::collections::HashMap;

use http::StatusCode;
use rustix::process::Signal;
use serde_json::json;

use crate::backend::{PATIENT, assert_temporary, connected, rpc};
use crate::harness::*;
use crate::mock::Mock;

/// Each series by its name and labels, without the prefix.
pub(crate) fn scrape(gateway: &Gateway) -> HashMap<String, f64> {
    let page = http().get(format!("http://{}/metrics", gateway.api)).send().unwrap();
    assert_eq!(page.headers()["content-type"], "text/plain; version=0.0.4");
    let page = page.text().unwrap();
    let samples = page.lines().filter_map(|line| line.strip_prefix("neap_")?.rsplit_once(' '));
    samples.map(|(series, value)| (series.into(), value.parse().unwrap())).collect()
}

#[track_caller]
fn assert_series(gateway: &Gateway, expected: &[(&str, f64)]) {
    let metrics = scrape(gateway);
    let found: Vec<_> = expected.iter().map(|&(series, _)| (series, metrics[series])).collect();
    assert_eq!(found, expected);
}

#[test]
fn messages_and_recoveries_are_counted() {
    let gateway = Gateway::start("");
    let mut clients = [(); 2].map(|()| Client::open(&gateway).join("news"));
    for number in 0..3 {
        gateway.publish("news", json!(number));
        clients.iter_mut().for_each(|client| assert!(data(&client.next().unwrap()).is_some()));
    }
    let (mut late, _) = connected(Client::open(&gateway));
    let since = |epoch| json!({"channel": "news", "recover": true, "offset": 1, "epoch": epoch});
    late.send(json!({"id": 2, "subscribe": since(json!("another"))}));
    let epoch = late.next().unwrap()["subscribe"]["epoch"].clone();
    let (mut later, _) = connected(Client::open(&gateway));
    later.send(json!({"id": 2, "subscribe": since(epoch)}));
    assert_eq!(later.next().unwrap()["subscribe"]["recovered"], true);

    assert_series(
        &gateway,
        &[
            ("connections", 4.0),
            ("connections_opened_total", 4.0),
            ("commands_total", 8.0),
            ("publications_total", 3.0),
            ("deliveries_total", 6.0),
            (r#"recoveries_total{outcome="gap"}"#, 1.0),
            (r#"recoveries_total{outcome="recovered"}"#, 1.0),
            ("engine_up", 1.0),
            ("engine_pending_requests", 0.0),
        ],
    );
    let metrics = scrape(&gateway);
    assert!(metrics["engine_request_duration_seconds_count"] >= 7.0);
    assert!(metrics["received_bytes_total"] > 0.0 && metrics["sent_bytes_total"] > 0.0);
}

#[test]
fn close_reasons_are_counted_under_a_fixed_set_of_labels() {
    let mock = Mock::start();
    let gateway = Gateway::start(&(mock.urls("rpc") + PATIENT));
    let series = scrape(&gateway).len();

    let mut babbler = Client::open(&gateway);
    babbler.send("nonsense");
    assert_eq!(babbler.rest().1.0, 3501);
    let (mut expelled, _) = connected(Client::open(&gateway));
    expelled.send(rpc(2, "leave"));
    mock.expect("rpc").respond(json!({"disconnect": {"code": 4321, "reason": "x"}}).to_string());
    assert_eq!(expelled.rest().1.0, 4321);
    drop((babbler, expelled));
    eventually(|| scrape(&gateway)["connections"] == 0.0);

    assert_series(
        &gateway,
        &[
            (r#"disconnects_total{reason="bad_request"}"#, 1.0),
            (r#"disconnects_total{reason="other"}"#, 1.0),
            (r#"disconnects_total{reason="connection_closed"}"#, 0.0),
        ],
    );
    assert_eq!(scrape(&gateway).len(), series);
}

#[test]
fn a_backend_in_trouble_shows() {
    let mock = Mock::start();
    let gateway = Gateway::start(&(mock.urls("rpc events") + PATIENT));
    let (mut client, _) = connected(Client::open(&gateway));
    let events = mock.expect("events");
    client.send(rpc(2, "fail"));
    mock.expect("rpc").respond(StatusCode::BAD_GATEWAY);
    assert_temporary(&mut client, 100);
    assert_series(
        &gateway,
        &[
            (r#"backend_failures_total{call="rpc"}"#, 1.0),
            (r#"backend_call_duration_seconds_count{call="rpc"}"#, 1.0),
            ("queued_events", 1.0),
        ],
    );
    events.accept();
    eventually(|| scrape(&gateway)["queued_events"] == 0.0);
}

#[test]
fn output_for_a_client_that_does_not_read_shows_until_it_leaves() {
    let gateway = Gateway::start("");
    let idler = Client::narrow(&gateway).join("news");
    (0..8).for_each(|_| gateway.publish("news", json!("x".repeat(100_000))));
    eventually(|| scrape(&gateway)["queued_bytes"] > 0.0);
    drop(idler);
    eventually(|| scrape(&gateway)["queued_bytes"] == 0.0);
}

#[test]
fn rebuilds_and_a_drain_show() {
    let settings = "threads = 2\ndrain = { announce = '1m', deadline = '10m', rate = 10 }";
    let gateway = Gateway::start(settings);
    let mut client = Client::open(&gateway).join("news");
    let rebuild = || gateway.post("/admin/rebuild-selectors", "");
    assert_eq!(rebuild().send().unwrap().status(), 401);
    assert_eq!(rebuild().header("X-API-Key", "neap-dev").send().unwrap().status(), 200);
    gateway.publish("news", json!(1));
    assert_eq!(data(&client.next().unwrap()), Some(&json!(1)));

    gateway.signal(Signal::TERM);
    eventually(|| scrape(&gateway)[r#"drain_phase{phase="announce"}"#] == 1.0);
    assert_series(
        &gateway,
        &[
            (r#"selector_rebuilds_total{loop="0"}"#, 1.0),
            (r#"selector_rebuilds_total{loop="1"}"#, 1.0),
            (r#"drain_phase{phase="serving"}"#, 0.0),
            // The waits take 67 of the 600 seconds.
            ("drain_capacity_connections", 5330.0),
        ],
    );
}
