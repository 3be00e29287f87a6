//! The events that an HTTP backend gets, up to the exit.

use std::collections::BTreeSet;
use std::thread;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::backend::{PATIENT, connected, rpc};
use crate::harness::{Client, Gateway, eventually};
use crate::mock::Mock;
use crate::signing::{call, signed_in};
use crate::upgrade::Site;

#[test]
fn events_come_in_order_and_a_refused_batch_comes_again_unchanged() {
    let mock = Mock::start();
    let settings = "node = 'gw-1'\nbackend.secret = 'secret'\nbackend.max_in_flight = 1";
    let gateway = Gateway::start(&(mock.urls("connect events rpc") + PATIENT + settings));
    let mut client = Client::open(&gateway);
    client.send(json!({"id": 1, "connect": {}}));
    mock.expect("connect").allow(json!({"user": "ann", "device": "pad"}));
    let id = client.next().unwrap()["connect"]["client"].clone();

    // A batch that hangs takes no call's turn.
    let refused = mock.expect("events");
    client.send(r#"{"send":{"data":{"n": 1.50}}}"#);
    client.send(rpc(2, "m"));
    mock.expect("rpc").respond(r#"{"disconnect":{"code":4000,"reason":"bye"}}"#);
    client.rest();
    drop(client);
    let first = (refused.body.clone(), refused.headers["webhook-id"].clone());
    drop(refused);
    let again = mock.expect("events");
    assert_eq!((again.body.clone(), again.headers["webhook-id"].clone()), first);

    let mut events = again.accept();
    let batch = mock.expect("events");
    assert!(batch.body.contains(r#""data":{"n": 1.50}"#), "{}", batch.body);
    events.extend(batch.accept());
    if events.len() < 3 {
        events.extend(mock.expect("events").accept());
    }
    let mut ids = BTreeSet::new();
    let uid = call(&gateway, "info", json!({}))["nodes"][0]["uid"].take();
    let common = json!({
        "node": "gw-1",
        "node_uid": uid,
        "client": id,
        "user": "ann",
        "device": "pad",
        "ip": "127.0.0.1",
    });
    for event in events.iter_mut().map(|event| event.as_object_mut().unwrap()) {
        assert!(ids.insert(event.remove("id").unwrap().to_string()));
        assert!(event.remove("time").unwrap().as_u64().unwrap() > 1_700_000_000_000);
        for (key, value) in common.as_object().unwrap() {
            assert_eq!(event.remove(key).as_ref(), Some(value));
        }
    }
    let expected = json!([
        {"type": "connect"},
        {"type": "message", "data": {"n": 1.5}},
        {"type": "disconnect", "code": 4000, "reason": "bye"},
    ]);
    assert_eq!(Value::from(events), expected);
}

#[test]
fn a_drain_answers_every_executed_call_and_delivers_every_disconnect() {
    const CLIENTS: usize = 40;
    let mock = Mock::start();
    let drain = "[drain]\ngrace = '20s'\ndeadline = '120s'";
    let mut gateway = Gateway::start(&(mock.urls("rpc events") + PATIENT + drain));
    let mut ids = BTreeSet::new();
    let clients = [(); CLIENTS].map(|()| {
        let (mut client, id) = connected(Client::open(&gateway));
        ids.insert(id.to_string());
        // Keeps a call in flight, and another behind it, until the notice.
        thread::spawn(move || {
            let mut answered = Vec::new();
            client.send(rpc(2, "m"));
            loop {
                client.send(rpc(answered.len() + 3, "m"));
                match client.next() {
                    Ok(reply) => answered.push(format!("{id} {}", reply["rpc"]["data"])),
                    Err(close) => return (answered, close),
                }
            }
        })
    });

    // The first batch is held until the clients have gone, which leaves the rest to the last phase.
    let (batch, calls): (Vec<_>, Vec<_>) =
        (0..=CLIENTS).map(|_| mock.next()).partition(|request| request.path == "/events");
    gateway.signal(Signal::TERM);
    eventually(|| std::net::TcpStream::connect(gateway.address).is_err());
    let mut executed = BTreeSet::new();
    let mut calls = calls.into_iter();
    eventually(|| {
        while let Some(call) = calls.next().or_else(|| mock.waiting()) {
            let body = call.json();
            assert!(executed.insert(format!("{} {}", body["client"], body["data"])));
            call.allow(json!({"data": body["data"]}));
        }
        clients.iter().all(thread::JoinHandle::is_finished)
    });
    let mut answered = BTreeSet::new();
    for client in clients {
        let (answers, close) = client.join().unwrap();
        assert_eq!(close, (3001, "shutdown".into()));
        answered.extend(answers);
    }
    assert_eq!(answered, executed);

    // One refusal more, so that delivery needs a retry after the loops have stopped.
    drop(batch);
    let mut events = Vec::new();
    while events.len() < 2 * CLIENTS {
        events.extend(mock.expect("events").accept());
    }
    let left = events.iter().filter(|event| event["type"] == "disconnect" && event["code"] == 3001);
    assert_eq!(left.map(|event| event["client"].to_string()).collect::<BTreeSet<_>>(), ids);
    assert!(gateway.report().contains("0 forced"));
    assert!(mock.waiting().is_none());
}

#[test]
fn a_backend_that_takes_no_events_at_the_exit_is_reported() {
    // In the first the gateway's patience ends, and in the second the snapshot needs the time left.
    for settings in [
        "backend.timeout = '50ms'\ndrain.stop = '1s'",
        "backend.timeout = '1h'\ndrain.deadline = '4s'",
    ] {
        let mock = Mock::start();
        let mut gateway = Gateway::start(&(mock.urls("events") + settings));
        let (mut client, _) = connected(Client::open(&gateway));
        gateway.signal(Signal::TERM);
        client.rest();
        drop(client);
        let report = gateway.exit_with(1);
        let step = report.lines().find(|line| line.trim().starts_with("events")).unwrap();
        assert!(step.contains("did not accept the last 2 events"), "{report}");
        assert!(
            report.lines().any(|it| it.contains("snapshot") && it.ends_with("finished")),
            "{report}"
        );
    }
}

#[test]
fn a_node_keeps_its_id_through_an_upgrade_and_says_that_it_stands_alone() {
    let (mock, site) = (Mock::start(), Site::new());
    let settings = mock.urls("events") + PATIENT;
    let mut old = site.serve(&settings);
    old.logged("shares nothing with other nodes");
    let client = connected(Client::open(&old));
    let connect = mock.expect("events").accept().remove(0);
    let _new = site.replace(old, &settings, 1);
    drop(client);
    let disconnect = mock.expect("events").accept().remove(0);
    assert_eq!(disconnect["type"], "disconnect");
    assert_eq!(disconnect["node_uid"].as_str().unwrap(), connect["node_uid"]);
}

#[test]
fn a_client_that_floods_a_slow_backend_is_closed_and_costs_nobody_an_event() {
    let mock = Mock::start();
    let gateway = Gateway::start(&(mock.urls("events") + PATIENT + "clients.max_command_rate = 0"));
    let _first = signed_in(&gateway, "first", "");
    let held = mock.expect("events");
    let _ann = signed_in(&gateway, "ann", "");

    // More than the whole queue holds, from a user who comes back each time that it is closed.
    let message = json!({"send": {"data": "x".repeat(60_000)}}).to_string();
    let (mut flooder, mut closes) = (signed_in(&gateway, "flooder", "").0, 0);
    for _ in 0..1200 {
        flooder.send(format!("{message}\n{}", json!({"id": 2, "unsubscribe": {"channel": "a"}})));
        if let Err((code, _)) = flooder.next() {
            assert_eq!(code, 3013);
            closes += 1;
            if closes == 3 {
                break;
            }
            flooder = signed_in(&gateway, "flooder", "").0;
        }
    }
    assert_eq!(closes, 3);

    let (mut bob, _) = signed_in(&gateway, "bob", "");
    bob.send(message);
    let mut events = held.accept();
    while !events.last().is_some_and(|it| it["user"] == "bob" && it["type"] == "message") {
        events.extend(mock.expect("events").accept());
    }
    assert!(events.iter().any(|event| event["user"] == "ann"));
    assert!(events.iter().all(|event| event["type"] != "gap"));
}
