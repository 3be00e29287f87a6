//! Commands and questions while one node cannot reach Redis.

use std::thread;

use rustix::process::Signal;
use serde_json::{Value, json};

use super::proxy::Proxy;
use super::server::{Redis, engine_at};
use super::{ROOMS, attempt, call, log_in, next, signed_in};
use crate::harness::{Client, Gateway, data, eventually};

/// Node `b` has Ann's connection, which has no device and is subscribed to `news`.
struct Split {
    a: Gateway,
    b: Gateway,
    ann: Client,
    proxy: Proxy,
    redis: Redis,
}

impl Split {
    /// Returns when `b` has lost Redis.
    fn new() -> Self {
        let redis = Redis::start("");
        let proxy = Proxy::to(redis.address());
        let a = redis.node(&format!("node = 'a'\n{ROOMS}"));
        let mut b = Gateway::start(&format!("{}node = 'b'\n{ROOMS}", engine_at(proxy.address)));
        let (mut ann, _) = signed_in(&b, "ann", "");
        let options = json!({"presence": {"value": false}, "join_leave": {"value": false}});
        call(&a, "subscribe", json!({"user": "ann", "channel": "news", "override": options}));
        assert!(next(&mut ann)["push"]["subscribe"].is_object());
        proxy.cut();
        b.logged("lost Redis");
        Self { a, b, ann, proxy, redis }
    }

    /// Removes `b` from the list of nodes, as the others do after 10 s.
    fn count_b_as_dead(&self) {
        let nodes: Vec<String> = self.redis.ask("ZRANGE neap:1:nodes:{all} 0 -1");
        let b = nodes.iter().find(|node| node.len() == 37 && node.ends_with('b')).unwrap();
        self.redis.run(&format!("ZREM neap:1:nodes:{{all}} {b}"));
    }
}

fn close_code(client: &mut Client) -> u16 {
    client.next().expect_err("the client is still connected").0
}

fn names(nodes: &Value) -> Vec<&str> {
    nodes.as_array().into_iter().flatten().map(|node| node["name"].as_str().unwrap()).collect()
}

#[test]
fn a_command_that_a_node_has_not_confirmed_is_a_temporary_error() {
    let mut split = Split::new();
    let answer = attempt(&split.a, "disconnect", json!({"user": "ann", "block_for": 600}));
    assert_eq!(answer["error"]["code"], 100, "{answer}");
    assert!(answer["error"]["message"].as_str().unwrap().contains(r#""b""#), "{answer}");
    split.proxy.mend();
    assert_eq!(close_code(&mut split.ann), 3503);
}

#[test]
fn a_command_waits_for_a_node_that_is_soon_back() {
    let Split { a, b, mut ann, proxy, redis } = Split::new();
    let client = redis::Client::open(format!("redis://{}", redis.address())).unwrap();
    let mut connection = client.get_connection().unwrap();
    let mut watcher = connection.as_pubsub();
    watcher.psubscribe("*:nodes").unwrap();
    thread::scope(|scope| {
        scope.spawn(|| call(&a, "unsubscribe", json!({"user": "ann", "channel": "news"})));
        watcher.get_message().unwrap();
        proxy.mend();
    });
    assert_eq!(call(&b, "channels", json!({}))["channels"], json!({}));
    assert_eq!(next(&mut ann)["push"]["unsubscribe"]["code"], 2000);
}

#[test]
fn a_node_that_counted_as_dead_carries_out_what_it_missed_once_and_in_order() {
    let mut split = Split::new();
    split.count_b_as_dead();
    split.a.publish("news", json!("last"));
    call(&split.a, "unsubscribe", json!({"user": "ann", "channel": "news"}));
    call(&split.a, "refresh", json!({"user": "ann", "expire_at": 4_000_000_000_u64}));
    split.proxy.mend();
    assert_eq!(next(&mut split.ann)["push"]["pub"]["data"], "last");
    assert_eq!(next(&mut split.ann)["push"]["unsubscribe"]["code"], 2000);
    assert!(next(&mut split.ann)["push"]["refresh"].is_object());

    split.redis.run("CLIENT KILL TYPE pubsub");
    split.a.logged("connected to Redis");
    call(&split.a, "disconnect", json!({"user": "ann", "block_for": 600}));
    assert_eq!(close_code(&mut split.ann), 3503);
}

#[test]
fn a_node_that_has_missed_more_than_the_log_holds_makes_its_clients_log_in_again() {
    let mut split = Split::new();
    split.count_b_as_dead();
    call(&split.a, "disconnect", json!({"user": "ann", "block_for": 600}));
    let large = json!({"user": "bob", "channel": "c", "data": "x".repeat(200_000)});
    (0..50).for_each(|_| _ = call(&split.a, "subscribe", large.clone()));
    split.proxy.mend();
    assert_eq!(close_code(&mut split.ann), 3011);
    assert_eq!(log_in(&mut Client::open(&split.b), "ann", ""), Err(3503));
    assert!(split.redis.ask::<usize>("ZCARD neap:1:command-log:{all}") < 50);
}

#[test]
fn a_result_names_the_nodes_that_did_not_answer() {
    let split = Split::new();
    for method in ["connections", "channels", "info"] {
        let result = call(&split.a, method, json!({"user": "ann"}));
        assert_eq!(names(&result["missing_nodes"]), ["b"], "{method}: {result}");
    }
    split.proxy.mend();
    // A node subscribes to the others' questions only after it has connected.
    eventually(|| call(&split.a, "info", json!({})).get("missing_nodes").is_none());
    let whole = call(&split.a, "info", json!({}));
    assert_eq!((names(&whole["nodes"]), whole.get("missing_nodes")), (vec!["a", "b"], None));

    // A frozen node is still subscribed.
    split.b.signal(Signal::STOP);
    let missing = call(&split.a, "channels", json!({}))["missing_nodes"].take();
    assert_eq!(missing, json!([{"uid": whole["nodes"][1]["uid"], "name": "b"}]));
}

#[test]
fn a_drain_waits_for_an_acknowledged_publication_that_redis_has_yet_to_deliver() {
    let redis = Redis::start("");
    let proxy = Proxy::to(redis.address());
    let node = Gateway::start(&engine_at(proxy.address));
    let mut client = Client::open(&node).join("news");
    proxy.slow_down_messages();
    node.publish("news", json!("last"));
    node.signal(Signal::TERM);
    let (replies, (code, _)) = client.rest();
    assert_eq!((replies.iter().find_map(data), code), (Some(&json!("last")), 3001));
}
