//! Clients' publications and events, on their way into a queue.

use neap_queues::testing::Server;
use rustix::process::Signal;
use serde_json::{Value, json};

use super::consuming::publication;
use super::{admin, await_queues, settings};
use crate::harness::{Client, Gateway, command, data, publish};
use crate::signing::member;

fn stored(server: &dyn Server, topic: &str) -> Vec<(String, Value)> {
    let records = server.records(topic).into_iter();
    records.map(|it| (it.key, serde_json::from_slice(&it.payload).unwrap())).collect()
}

pub(super) fn a_publication_is_stored_before_it_is_delivered_and_events_keep_their_order(
    server: &dyn Server,
) {
    ["chat", "events"].into_iter().for_each(|topic| server.create_records(topic));
    let settings = settings(
        server,
        "channels.default.publish_queue = 'mq:chat'\nbackend.events_queue = 'mq:events'",
    );
    let (mut check, _file) = command(&settings);
    assert!(check.args(["check", "--connect"]).status().unwrap().success());
    let mut gateway = Gateway::start(&settings);
    await_queues(&gateway, true);

    let (mut ann, id) = member(&gateway, "ann", "room");
    ann.send(publish(3, "room", json!({"text": "hello"})));
    ann.next().unwrap();
    let [(key, message)] = &stored(server, "chat")[..] else { panic!("one must be stored by now") };
    let fields = ["channel", "user", "device", "client", "data"].map(|name| &message[name]);
    assert_eq!(
        json!([key, fields]),
        json!(["room", ["room", "ann", "phone", id, {"text": "hello"}]])
    );
    assert!(message["id"].as_str().is_some_and(|id| id.len() == 36));

    // The API's publications are the backend's own, so they are not stored.
    gateway.publish("room", json!(1));
    (0..20).for_each(|number| ann.send(json!({"send": {"data": number}})));
    ann.send(json!({"id": 4, "presence_stats": {"channel": "room"}}));
    while ann.next().unwrap()["id"] != 4 {}
    gateway.signal(Signal::TERM);
    ann.rest();
    drop(ann);
    gateway.report();
    let events = stored(server, "events");
    assert!(events.iter().all(|(key, _)| *key == id) && stored(server, "chat").len() == 1);
    let seen = events.iter().map(|(_, event)| event.get("data").unwrap_or(&event["type"]).clone());
    let expected =
        [json!("connect")].into_iter().chain((0..20).map(Value::from)).chain([json!("disconnect")]);
    assert_eq!(Vec::from_iter(seen), Vec::from_iter(expected));
}

pub(super) fn an_outage_gives_temporary_errors_and_ends_by_itself(server: &dyn Server) {
    server.create_records("outage");
    server.create_commands("outage_in", "outage_in");
    let more = "channels.default.publish_queue = 'mq:outage'\nconsumers = [{ from = 'mq:outage_in', group = 'outage_in' }]";
    let gateway = Gateway::start(&settings(server, more));
    let (mut writer, mut reader) =
        (Client::open(&gateway).join("other"), Client::open(&gateway).join("room"));
    await_queues(&gateway, true);

    server.kill();
    writer.send(publish(3, "room", json!("lost")));
    assert_eq!(writer.next().unwrap()["error"]["temporary"], true);
    await_queues(&gateway, false);
    let metrics = admin(&gateway, "/metrics");
    assert!(metrics.contains("neap_consumer_up{topic=\"mq:outage_in\"} 0"), "{metrics}");

    server.revive();
    await_queues(&gateway, true);
    writer.send(publish(4, "room", json!("kept")));
    assert_eq!(writer.next().unwrap(), json!({"id": 4, "publish": {}}));
    server.send("outage_in", &[publication("room", 1)]);
    for expected in [json!("kept"), json!(1)] {
        assert_eq!(data(&reader.next().unwrap()), Some(&expected));
    }
}
