//! API methods, on their way out of a queue.

use neap_engine::testing::Redis;
use neap_queues::Command;
use neap_queues::testing::Server;
use rustix::process::Signal;
use serde_json::{Value, json};

use super::{admin, await_queues, settings};
use crate::harness::{Client, Gateway, data, eventually};
use crate::signing::signed_in;
use crate::upgrade::Site;

/// All have one key, and so one partition.
fn command(method: &str, payload: Value) -> (String, Command) {
    ("key".into(), Command { method: method.into(), payload: payload.to_string().into() })
}

pub(super) fn publication(channel: &str, number: u64) -> (String, Command) {
    command("publish", json!({"channel": channel, "data": number}))
}

/// Makes the topic, and gives settings that consume it.
fn consuming(server: &dyn Server, topic: &str, more: &str) -> String {
    server.create_commands(topic, topic);
    settings(server, &format!("consumers = [{{ from = 'mq:{topic}', group = '{topic}' }}]\n{more}"))
}

#[track_caller]
fn expect(client: &mut Client, numbers: impl IntoIterator<Item = u64>) {
    for number in numbers {
        let next = client.next().unwrap();
        assert_eq!(data(&next), Some(&json!(number)), "{next}");
    }
}

pub(super) fn methods_run_in_order_and_one_that_never_can_is_set_aside(server: &dyn Server) {
    let gateway = Gateway::start(&consuming(server, "methods", ""));
    let (mut ann, _) = signed_in(&gateway, "ann", "");
    let keyed = |data| json!({"channel": "room", "data": data, "idempotency_key": "once"});
    let batch = json!({"commands": [{"publish": keyed(3)}, {"publish": keyed(0)}, {"publish": {"channel": "room", "data": 4}}]});
    server.send(
        "methods",
        &[
            command("subscribe", json!({"user": "ann", "channel": "room"})),
            publication("room", 1),
            publication("unknown:room", 0),
            command("info", json!({})),
            command("broadcast", json!({"channels": ["elsewhere", "room"], "data": 2})),
        ],
    );
    server.send_malformed("methods", "key");
    server
        .send("methods", &[command("batch", batch), command("disconnect", json!({"user": "ann"}))]);

    assert!(ann.next().unwrap()["push"]["subscribe"].is_object());
    expect(&mut ann, 1..=4);
    assert_eq!(ann.next().unwrap_err().0, 3503);
    eventually(|| server.count_set_aside("methods", "methods") == 3);
    let counted = r#"neap_consumer_messages_total{outcome="set_aside",topic="mq:methods"} 3"#;
    assert!(admin(&gateway, "/metrics").contains(counted));
}

pub(super) fn an_upgrade_and_a_restart_neither_lose_nor_repeat_anything(server: &dyn Server) {
    let (site, settings) = (Site::new(), consuming(server, "deploys", ""));
    let old = site.serve(&settings);
    let (mut ann, _) = signed_in(&old, "ann", "");
    // No progress is kept for a `refresh`, so the client would see one that ran twice.
    let pair = |number| [publication("#ann", number), command("refresh", json!({"user": "ann"}))];
    let expect_pairs = |ann: &mut Client, numbers: std::ops::Range<u64>| {
        for number in numbers {
            expect(ann, [number]);
            assert!(ann.next().unwrap()["push"]["refresh"].is_object(), "after {number}");
        }
    };
    server.send("deploys", &Vec::from_iter((0..500).flat_map(pair)));
    expect_pairs(&mut ann, 0..1);
    let mut new = site.replace(old, &settings, 1);
    server.send("deploys", &pair(500));
    expect_pairs(&mut ann, 1..501);

    drop(ann);
    new.signal(Signal::TERM);
    new.report();
    server.send("deploys", &[publication("#ann", 501)]);
    let restarted = site.serve(&settings);
    eventually(|| top(&restarted, "#ann") == 502);
}

fn top(gateway: &Gateway, channel: &str) -> u64 {
    let answer = gateway.call("history", json!({"channel": channel}).to_string()).send().unwrap();
    answer.json::<Value>().unwrap()["result"]["offset"].as_u64().unwrap_or_default()
}

pub(super) fn what_comes_again_after_a_crash_is_suppressed(server: &dyn Server) {
    let redis = Redis::start("");
    let engine = format!("engine = {{ kind = 'redis', url = '{}' }}", redis.address());
    let (watcher, consumer) =
        (Gateway::start(&settings(server, &engine)), consuming(server, "crash", &engine));
    let mut client = Client::open(&watcher).join("room");
    // A node that does not answer holds each `unsubscribe` up, so the node crashes before it acknowledges.
    let frozen = Gateway::start(&engine);
    frozen.signal(Signal::STOP);
    let unsubscribe = json!({"unsubscribe": {"user": "nobody", "channel": "room"}});
    let stuck = command("batch", json!({"commands": vec![unsubscribe; 10]}));
    let remove = command("history_remove", json!({"channel": "room"}));
    let twice = command("broadcast", json!({"channels": ["room", "room"], "data": 2}));
    server.send("crash", &[remove, publication("room", 1), twice, stuck, publication("room", 3)]);

    let crashing = Gateway::start(&consumer);
    expect(&mut client, [1, 2, 2]);
    drop(crashing);
    frozen.signal(Signal::CONT);
    let successor = Gateway::start(&consumer);
    expect(&mut client, [3]);
    await_queues(&successor, true);
    let history = successor.call("history", r#"{"channel":"room","limit":9}"#).send().unwrap();
    assert_eq!(
        history.json::<Value>().unwrap()["result"]["publications"].as_array().unwrap().len(),
        4
    );
}
