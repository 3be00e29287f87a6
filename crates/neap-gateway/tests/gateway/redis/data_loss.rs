//! Redis loses writes: subscribers are told, and no offset is used twice in an epoch.

use std::collections::HashMap;

use serde_json::json;

use super::audit::{Audit, CHANNEL};
use super::proxy::Proxy;
use super::server::{Redis, engine_at};
use super::{attempt, call};
use crate::harness::{Gateway, eventually};

/// A subscriber on each node, who has had a publication from each. Also returns the epoch.
fn audited(nodes: &[Gateway]) -> (Audit, String) {
    let mut audit = Audit::default();
    nodes.iter().for_each(|node| audit.subscribe(node));
    let epoch = exchange(&mut audit, nodes);
    (audit, epoch)
}

/// Publishes through each node, sees it delivered, and returns the epoch.
#[track_caller]
fn exchange(audit: &mut Audit, nodes: &[Gateway]) -> String {
    let mut epochs: Vec<_> = nodes.iter().map(|node| audit.publish(node)).collect();
    audit.expect_delivery();
    epochs.dedup();
    assert_eq!(epochs.len(), 1);
    epochs.remove(0)
}

#[test]
fn redis_is_killed_and_comes_back_empty() {
    let mut redis = Redis::start("");
    let nodes = [redis.node(""), redis.node("")];
    let (mut audit, before) = audited(&nodes);
    redis.kill();
    redis.revive();
    audit.expect_loss();
    assert_ne!(exchange(&mut audit, &nodes), before);
}

#[test]
fn redis_is_restored_from_an_older_dump() {
    let mut redis = Redis::start("");
    let nodes = [redis.node(""), redis.node("")];
    let (mut audit, before) = audited(&nodes);
    redis.run("SAVE");
    exchange(&mut audit, &nodes);
    redis.kill();
    redis.revive();
    assert_ne!(redis.info("rdb_last_load_keys_loaded"), "0");
    audit.expect_loss();
    assert_ne!(exchange(&mut audit, &nodes), before);
}

#[test]
fn a_flush_is_noticed_without_a_further_publication() {
    let redis = Redis::start("");
    let nodes = [redis.node(""), redis.node("")];
    let (mut audit, before) = audited(&nodes);
    redis.run("FLUSHALL");
    audit.expect_loss();
    assert_ne!(exchange(&mut audit, &nodes), before);
}

#[test]
fn an_evicted_position_begins_an_epoch_without_the_old_history() {
    let redis = Redis::start("");
    let nodes = [redis.node(""), redis.node("")];
    let (mut audit, before) = audited(&nodes);
    assert_eq!(redis.ask::<u32>("DEL neap:1:top:{news}"), 1);
    assert_ne!(audit.publish(&nodes[0]), before);
    audit.expect_loss();
    let history = call(&nodes[1], "history", json!({"channel": CHANNEL, "limit": -1}));
    assert_eq!(history["publications"], json!([{"data": 3, "offset": 1}]));
    exchange(&mut audit, &nodes);
}

#[test]
fn an_evicted_history_concerns_only_those_who_needed_it() {
    let redis = Redis::start("");
    let proxy = Proxy::to(redis.address());
    let nodes = [redis.node(""), Gateway::start(&engine_at(proxy.address))];
    let (mut audit, before) = audited(&nodes);
    assert_eq!(redis.ask::<u32>("DEL neap:1:log:{news}"), 1);
    assert_eq!(exchange(&mut audit, &nodes), before);

    let mut cut_off = Audit::default();
    cut_off.subscribe(&nodes[1]);
    proxy.cut();
    cut_off.publish(&nodes[0]);
    redis.run("DEL neap:1:log:{news}");
    cut_off.publish(&nodes[0]);
    proxy.mend();
    cut_off.expect_loss();
    assert_eq!(exchange(&mut cut_off, &nodes), before);
}

#[test]
fn a_version_does_not_outlive_its_epoch() {
    let mut redis = Redis::start("");
    let node = redis.node("");
    let request = json!({"channel": CHANNEL, "data": 1, "version": 7});
    call(&node, "publish", request.clone());
    redis.run("SAVE");
    redis.kill();
    redis.revive();
    eventually(|| attempt(&node, "history", json!({"channel": CHANNEL}))["result"].is_object());
    assert_eq!(call(&node, "publish", request)["offset"], 1);
}

#[test]
fn sentinel_promotes_a_replica_that_was_behind_while_a_node_stays_with_the_old_master() {
    let master = Redis::start("user copier on >secret +@all");
    let port = master.address().port();
    let replica =
        Redis::start(&format!("replicaof 127.0.0.1 {port}\nmasteruser copier\nmasterauth secret"));
    eventually(|| replica.info("master_link_status") == "up");
    let sentinel = Redis::sentinel(&master);
    let proxy = Proxy::to(sentinel.address());
    let nodes = [sentinel.address(), proxy.address].map(|address| {
        let sentinel = format!("{{ master = 'main', addresses = ['{address}'] }}");
        Gateway::start(&format!("engine.kind = 'redis'\nengine.sentinel = {sentinel}"))
    });
    let [informed, misled] = &nodes;
    let (mut audit, first) = audited(&nodes[..1]);
    let copied = || replica.ask::<Option<u64>>("HGET neap:1:top:{news} offset");
    eventually(|| copied() == Some(1));

    // The replica falls behind, and the old master will never learn that it was deposed.
    master.run("ACL DELUSER copier");
    master.run("ACL SETUSER default -slaveof -replicaof");
    exchange(&mut audit, &nodes);
    assert_eq!(copied(), Some(1));
    proxy.cut();
    eventually(|| {
        let replicas: Vec<HashMap<String, String>> = sentinel.ask("SENTINEL REPLICAS main");
        replicas.iter().any(|it| it["flags"] == "slave" && !it["runid"].is_empty())
    });
    sentinel.run("SENTINEL FAILOVER main");
    audit.expect_loss();
    let second = exchange(&mut audit, &nodes[..1]);
    assert_ne!(second, first);

    // It is acknowledged and lost, and the subscriber already has the new master's epoch.
    assert_eq!(audit.publish(misled), first);
    let mut left_behind = Audit::default();
    left_behind.subscribe(misled);
    proxy.mend();
    audit.expect_loss();
    left_behind.expect_loss();
    let third = exchange(&mut audit, &nodes);
    assert!(third != first && third != second);
    assert_eq!(audit.publish(informed), replica.ask::<String>("HGET neap:1:top:{news} epoch"));
}
