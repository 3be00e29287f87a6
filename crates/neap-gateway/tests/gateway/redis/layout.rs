//! What an earlier build has stored can still be read. A change that breaks this needs a new
//! `FORMAT`, and a sample of its own.

use std::fs;

use rustix::process::Signal;
use serde_json::json;

use super::server::Redis;
use super::{ROOMS, call, log_in, member, present};
use crate::harness::{Client, eventually};

const SAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/gateway/redis/format-1.rdb");

#[test]
fn the_sample_of_format_1_is_understood() {
    let mut redis = Redis::start("");
    redis.kill();
    fs::copy(SAMPLE, redis.dump()).unwrap();
    redis.revive();
    // As if this server had written it. Otherwise the channel would begin another epoch.
    redis.run(&format!("HSET neap:1:top:{{news}} replid {}", redis.info("master_replid")));
    let epoch: String = redis.ask("HGET neap:1:top:{news} epoch");
    let node = redis.node(ROOMS);

    let publications =
        json!([{"data": "one", "offset": 1, "tags": {"k": "v"}}, {"data": 2, "offset": 2}]);
    assert_eq!(
        call(&node, "history", json!({"channel": "news", "limit": -1})),
        json!({"epoch": epoch, "offset": 2, "publications": publications})
    );
    let offset = |request| call(&node, "publish", request)["offset"].take();
    assert_eq!(offset(json!({"channel": "news", "data": 0, "idempotency_key": "k"})), 1);
    assert_eq!(offset(json!({"channel": "news", "data": 0, "version": 4})), 2);
    assert_eq!(offset(json!({"channel": "news", "data": 3})), 3);
    assert_eq!(log_in(&mut Client::open(&node), "eve", "phone"), Err(3503));

    let members = call(&node, "presence", json!({"channel": "room:crashed"}))["presence"].take();
    let users: Vec<_> = members.as_object().unwrap().values().map(|it| &it["user"]).collect();
    assert_eq!(users, ["ann"]);
    eventually(|| present(&node, "room:drained").unwrap().is_empty());
}

#[test]
#[ignore = "it overwrites the sample"]
fn write_the_sample() {
    let redis = Redis::start("");
    let settings = format!("node = 'old'\n{ROOMS}");
    let [crashed, mut drained] = [redis.node(&settings), redis.node(&settings)];
    let first =
        json!({"channel": "news", "data": "one", "tags": {"k": "v"}, "idempotency_key": "k"});
    call(&crashed, "publish", first);
    call(&crashed, "publish", json!({"channel": "news", "data": 2, "version": 5}));
    call(&crashed, "disconnect", json!({"user": "eve", "block_for": 600}));
    let _ann = member(&crashed, "ann", "room:crashed");
    let (mut bob, _) = member(&drained, "bob", "room:drained");
    crashed.signal(Signal::KILL);
    drained.signal(Signal::TERM);
    bob.rest();
    drop(bob);
    drained.report();
    for key in redis.ask::<Vec<String>>("KEYS *") {
        redis.run(&format!("PERSIST {key}"));
    }
    // An entry begins with its expiry. Tabs keep the script one word.
    redis.run(
        "EVAL for\ti,entry\tin\tipairs(redis.call('LRANGE',KEYS[1],0,-1))do\t\
         redis.call('LSET',KEYS[1],i-1,struct.pack('>I8',2^50)..entry:sub(9))end 1 neap:1:log:{news}",
    );
    redis.run("SAVE");
    fs::copy(redis.dump(), SAMPLE).unwrap();
}
