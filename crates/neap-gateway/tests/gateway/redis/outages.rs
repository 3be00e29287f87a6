//! Redis is out of reach for a while, and loses nothing.

use rustix::process::Signal;
use serde_json::{Value, json};

use super::audit::{Audit, CHANNEL};
use super::proxy::Proxy;
use super::server::{Port, Redis, engine_at};
use super::{ROOMS, attempt, call, log_in, member, next, signed_in};
use crate::harness::{Client, Gateway, data, eventually, http, publish};

/// Whatever needs Redis is refused with a code after which SDKs try again, and both probes pass.
fn assert_refuses_retryably(node: &Gateway, audit: &mut Audit, client: &mut Client) {
    assert_eq!(audit.try_publish(node), Err(100));
    for command in [publish(3, "other", json!(0)), json!({"id": 4, "subscribe": {"channel": "b"}})]
    {
        client.send(command);
        assert_eq!(next(client)["error"]["temporary"], true);
    }
    let refusal = log_in(&mut Client::open(node), "ann", "phone").unwrap_err();
    assert!(matches!(refusal, 100 | 3000..3500), "{refusal}");
    assert_eq!([node.get(node.api, "/healthz"), node.get(node.api, "/readyz")], [200, 200]);
    let status = http().get(format!("http://{}/admin/status?api_key=neap-dev", node.api));
    let status: Value = status.send().unwrap().json().unwrap();
    assert_eq!(status["engine"], json!({"kind": "redis", "reachable": false}));
}

#[test]
fn what_a_node_missed_while_it_was_cut_off_is_filled_from_history() {
    let redis = Redis::start("");
    let proxy = Proxy::to(redis.address());
    let (publisher, node) = (redis.node(""), Gateway::start(&engine_at(proxy.address)));
    let (mut audit, mut client) = (Audit::default(), Client::open(&node).join("a"));
    audit.subscribe(&node);
    proxy.cut();
    assert_refuses_retryably(&node, &mut audit, &mut client);
    for _ in 0..100 {
        audit.publish(&publisher);
    }
    proxy.mend();
    audit.expect_delivery();
    audit.publish(&node);
    audit.expect_delivery();
}

#[test]
fn a_silent_subscription_is_redialled_and_its_last_message_is_filled_in() {
    let redis = Redis::start("");
    let proxy = Proxy::to(redis.address());
    let (mut node, mut audit) = (Gateway::start(&engine_at(proxy.address)), Audit::default());
    audit.subscribe(&node);
    proxy.deafen();
    audit.publish(&node);
    audit.expect_delivery();
    assert!(node.logged("lost Redis").contains("silent"));
}

#[test]
fn connections_killed_amid_publications_cost_subscribers_nothing() {
    let redis = Redis::start("");
    let (nodes, mut audit) = ([redis.node(""), redis.node("")], Audit::default());
    nodes.iter().for_each(|node| audit.subscribe(node));
    for round in 0..10 {
        redis.run(if round == 5 { "SCRIPT FLUSH" } else { "CLIENT KILL TYPE pubsub" });
        for _ in 0..20 {
            audit.publish(&nodes[round % 2]);
        }
    }
    audit.expect_delivery();
}

#[test]
fn thousands_of_channels_are_subscribed_again_and_filled() {
    const CHANNELS: usize = 2100;
    let redis = Redis::start("");
    let proxy = Proxy::to(redis.address());
    let limits = format!("clients.max_channels = {CHANNELS}\nclients.max_command_rate = 0");
    let (publisher, node) = (redis.node(""), Gateway::start(&(engine_at(proxy.address) + &limits)));
    let mut channels: Vec<_> = (0..CHANNELS).map(|n| format!("c{n}")).collect();
    let mut client = Client::open(&node).join(&channels[0]);
    for channel in &channels[1..] {
        client.send(json!({"id": 3, "subscribe": {"channel": channel}}));
        assert!(next(&mut client)["subscribe"].is_object());
    }
    proxy.cut();
    call(&publisher, "broadcast", json!({"channels": channels, "data": 1}));
    proxy.mend();
    let channel = |_| next(&mut client)["push"]["channel"].as_str().unwrap().to_owned();
    let mut filled: Vec<_> = (0..CHANNELS).map(channel).collect();
    filled.sort();
    channels.sort();
    assert_eq!(filled, channels);
}

#[test]
fn a_gap_that_is_larger_than_redis_lets_wait_for_a_subscriber_is_filled() {
    let redis = Redis::start("client-output-buffer-limit pubsub 8mb 0 0");
    let proxy = Proxy::to(redis.address());
    let (publisher, node) = (redis.node(""), Gateway::start(&engine_at(proxy.address)));
    let channels: Vec<_> = (0..60).map(|n| format!("c{n}")).collect();
    let clients: Vec<_> =
        channels.iter().map(|channel| Client::open(&node).join(channel)).collect();
    proxy.cut();
    let large = json!("x".repeat(200_000));
    channels.iter().for_each(|channel| publisher.publish(channel, large.clone()));
    proxy.mend();
    for mut client in clients {
        assert_eq!(data(&next(&mut client)), Some(&large));
    }
}

#[test]
fn a_device_that_was_replaced_while_its_node_was_cut_off_is_closed() {
    let redis = Redis::start("");
    let proxy = Proxy::to(redis.address());
    let (other, mut node) = (redis.node(""), Gateway::start(&engine_at(proxy.address)));
    let (mut replaced, _) = signed_in(&node, "ann", "phone");
    proxy.cut();
    node.logged("lost Redis");
    let _latest = signed_in(&other, "ann", "phone");
    proxy.mend();
    assert_eq!(replaced.rest().1.0, 3504);
}

#[test]
fn a_master_that_has_become_a_replica_is_redialled_until_it_is_master_again() {
    let (redis, nobody) = (Redis::start(""), Port::reserve());
    let (mut node, mut audit) = (redis.node(""), Audit::default());
    audit.subscribe(&node);
    redis.run(&format!("REPLICAOF 127.0.0.1 {}", nobody.address.port()));
    assert_eq!(audit.try_publish(&node), Err(100));
    for line in [node.logged("lost Redis"), node.logged("cannot use Redis")] {
        assert!(line.contains("replica"), "{line}");
    }
    redis.run("REPLICAOF NO ONE");
    audit.expect_loss();
    audit.publish(&node);
    audit.expect_delivery();
}

#[test]
fn while_redis_is_frozen_connections_stay_and_afterwards_all_recovers() {
    let redis = Redis::start("");
    let (node, mut audit) = (redis.node(""), Audit::default());
    let mut client = Client::open(&node).join("a");
    audit.subscribe(&node);
    let before = audit.publish(&node);
    redis.signal(Signal::STOP);
    assert_refuses_retryably(&node, &mut audit, &mut client);
    redis.signal(Signal::CONT);
    assert_eq!(audit.publish(&node), before);
    audit.expect_delivery();
    node.publish("a", json!(1));
    assert_eq!(data(&next(&mut client)), Some(&json!(1)));
}

#[test]
fn a_redis_without_free_memory_acknowledges_nothing_and_leaves_no_hole() {
    let redis = Redis::start("");
    let no_members = "channels.default = { presence = false, join_leave = false }";
    let (mut node, mut audit) = (redis.node(no_members), Audit::default());
    audit.subscribe(&node);
    let before = audit.publish(&node);
    redis.run("CONFIG SET maxmemory 1");
    assert_eq!(audit.try_publish(&node), Err(100));
    // The node keeps its lease, and can even dial again and take subscribers.
    redis.run("CLIENT KILL TYPE pubsub");
    node.logged("connected to Redis");
    audit.subscribe(&node);
    assert_eq!(audit.try_publish(&node), Err(100));
    redis.run("CONFIG SET maxmemory 0");
    assert_eq!(audit.publish(&node), before);
    audit.expect_delivery();
    eventually(|| attempt(&node, "history", json!({"channel": CHANNEL}))["result"]["offset"] == 2);
}

#[test]
fn a_publication_whose_receipt_redis_refuses_is_not_delivered() {
    let redis = Redis::start("");
    let node = redis.node(ROOMS);
    let (mut client, _) = member(&node, "ann", "room:1");
    let request = |data| json!({"channel": "room:1", "data": data, "idempotency_key": "once"});
    redis.run("CONFIG SET maxmemory 1");
    assert_eq!(attempt(&node, "publish", request("refused"))["error"]["code"], 100);
    assert_eq!(crate::metrics::scrape(&node)["engine_failures_total"], 1.0);
    redis.run("CONFIG SET maxmemory 0");
    call(&node, "publish", request("accepted"));
    let mut publications = std::iter::repeat_with(|| data(&next(&mut client)).cloned()).flatten();
    assert_eq!(publications.next().unwrap(), "accepted");
}

#[test]
fn a_redis_that_refuses_all_writes_keeps_its_nodes() {
    let redis = Redis::start("");
    let node = redis.node(ROOMS);
    let (mut client, _) = member(&node, "ann", "room:1");
    redis.run("CONFIG SET min-replicas-to-write 1");
    redis.run("CONFIG RESETSTAT");
    // Each beat is a PUBLISH, and a node that hears none redials.
    eventually(|| redis.ask::<String>("INFO commandstats").contains("cmdstat_publish"));
    node.publish("room:1", json!(1));
    while data(&next(&mut client)).is_none() {}
}

#[test]
fn a_drain_ends_while_redis_is_frozen() {
    let redis = Redis::start("");
    let mut node = redis.node(&format!("drain.deadline = '10s'\n{ROOMS}"));
    let (mut idle, _) = member(&node, "ann", "room:1");
    let mut busy = Client::open(&node).join("a");
    redis.signal(Signal::STOP);
    busy.send(publish(3, "a", json!(1)));
    node.signal(Signal::TERM);
    assert_eq!(idle.rest().1.0, 3001);
    let (replies, (code, _)) = busy.rest();
    assert!(replies.iter().all(|reply| reply["error"]["temporary"] == true), "{replies:?}");
    assert_eq!(code, 3001);
    drop((idle, busy));
    // Its leaves never reached Redis, which is a step that did not finish.
    let report = node.exit_with(1);
    assert!(report.contains("2 notified"), "{report}");
}
