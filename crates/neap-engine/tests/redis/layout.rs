//! What an earlier build has stored on a lone Redis and on a Cluster can still be read. A change
//! that breaks this needs a new `FORMAT`, and samples of its own.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use bytes::Bytes;
use futures::executor::block_on;
use neap_engine::testing::{Cluster, Redis};
use neap_engine::{
    FinalState, HistoryQuery, LeaveReason, NodeId, Publish, ResumedClients, Retention,
};
use neap_protocol::Error;
use uuid::Uuid;

use crate::node::{Event, Node, command, publication};
use crate::{NO_FAILOVER, eventually};

/// Its size is so large that the size of every publication is recorded.
const CENTURY: Retention = Retention { size: 100_000, ttl: Duration::from_hours(100 * 365 * 24) };

/// The final state of a predecessor that has carried out no command.
const BEFORE_ALL_COMMANDS: &[u8] = b"\x01\x09\0\0\0\0\0\0\0\0";

pub(crate) fn sample(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/redis/samples").join(name)
}

pub(crate) fn load(redis: &mut Redis, name: &str) {
    redis.kill();
    fs::copy(sample(name), redis.dump()).unwrap();
    redis.revive();
}

fn only_key(redis: &Redis, kind: &str) -> String {
    let [key] = redis.ask::<Vec<String>>(&format!("KEYS neap:1:{kind}:*")).try_into().unwrap();
    key
}

fn assert_is_understood(redis: &Redis) {
    let reader = Node::start(redis.address());
    reader.expect_presence("crashed", &["ann"]);
    reader.expect_presence("drained", &[]);
    redis.run("CONFIG RESETSTAT");
    let (since, limit, max_bytes) = (None, usize::MAX, 1);
    let query = HistoryQuery { since, limit, reverse: false, max_bytes, user: None };
    let read = reader.engine.call(|it| it.channels.history("news".into(), CENTURY, query));
    assert_eq!(block_on(read), Err(Error::limit_exceeded()));
    assert_eq!(redis.info("cmdstat_lrange"), "", "it was not refused from the sizes");
    assert_eq!(reader.history("news").unwrap().0, [1001, 1002]);
    assert_eq!(reader.publish("news", 1003).unwrap().offset, 3);

    // A successor without clients carries out the logged command, and releases the whole roster.
    let uid = only_key(redis, "roster").split(['{', '}']).nth(1).unwrap().parse().unwrap();
    let id = NodeId { uid, name: "n".into() };
    let successor = Node::connect(redis.address(), id, Some(Bytes::new()));
    let state = FinalState { redis: BEFORE_ALL_COMMANDS.into(), ..FinalState::default() };
    let resuming = successor.engine.resume(state, ResumedClients::default()).unwrap();
    successor.runtime.block_on(successor.engine.start(Some(resuming))).unwrap();
    assert!(matches!(successor.next(), Event::Command(user, _) if user == "eve"));
    reader.expect_presence("crashed", &[]);
    eventually(|| (!redis.ask::<bool>("EXISTS neap:1:device:{ann}phone")).then_some(()));
}

#[test]
fn the_sample_of_a_lone_redis_is_understood() {
    let mut redis = Redis::start("");
    load(&mut redis, "lone-1.rdb");
    // As if this server had written it. Otherwise the channel would begin another epoch.
    redis.run(&format!("HSET neap:1:top:{{news}} replid {}", redis.info("master_replid")));
    assert_is_understood(&redis);
}

#[test]
fn the_sample_of_a_cluster_is_understood() {
    let mut cluster = Cluster::start(1, false, NO_FAILOVER);
    load(&mut cluster.nodes[0], "cluster-1.rdb");
    cluster.wait_until_healthy();
    // As if the channel had migrated here. It keeps its epoch only if the sightings show that.
    let (redis, replid) = (&cluster.nodes[0], cluster.nodes[0].info("master_replid"));
    let sightings: Vec<u8> = redis.ask(&format!("GET {}", only_key(redis, "sightings")));
    let key = format!("neap:1:sightings:{{{replid}}}");
    redis.query::<()>(&redis::Cmd::set(key, sightings)).unwrap();
    let firsts = "neap:1:first-sightings:{all}";
    let [first] = redis.ask::<Vec<Vec<u8>>>(&format!("HVALS {firsts}")).try_into().unwrap();
    redis.query::<()>(&redis::Cmd::hset(firsts, &replid[..12], first)).unwrap();
    redis.run(&format!("HSET neap:1:top:{{news}} replid {replid}-other"));
    // The sample's master had this channel's slot when it was first seen, long after 1970.
    redis.run(&format!("HSET neap:1:top:{{old}} epoch abcdefgh offset 7 since 1 replid {replid}"));
    assert_is_understood(redis);
    assert_eq!(Node::start(redis.address()).history("old").unwrap().1.offset, 0);
}

fn write(redis: &Redis, crashing: Node, name: &str) {
    eventually(|| crashing.history("news").ok());
    for number in [1001, 1002] {
        let publish = Publish { history: Some(CENTURY), ..publication(number, true) };
        block_on(crashing.engine.publish("news".into(), publish)).unwrap();
    }
    crashing.login("ann", Uuid::new_v4()).unwrap();
    crashing.join("crashed", "ann");
    block_on(command(&crashing.engine, "eve")).unwrap();
    let draining = Node::start(redis.address());
    draining.leave("drained", draining.join("drained", "bob"), LeaveReason::Moving);
    draining.runtime.block_on(draining.engine.stop()).unwrap();
    drop((crashing, draining));
    for key in redis.ask::<Vec<String>>("KEYS *") {
        redis.run(&format!("PERSIST {key}"));
    }
    redis.run("SAVE");
    fs::copy(redis.dump(), sample(name)).unwrap();
}

#[test]
#[ignore = "it overwrites the samples"]
fn write_the_samples() {
    let lone = Redis::start("");
    write(&lone, Node::start(lone.address()), "lone-1.rdb");

    let cluster = Cluster::start(1, false, NO_FAILOVER);
    let (master, slot) = (&cluster.nodes[0], cluster.slot("news"));
    master.run(&format!("CLUSTER DELSLOTS {slot}"));
    let witness = Node::start(master.address());
    master.run(&format!("CLUSTER ADDSLOTS {slot}"));
    write(master, witness, "cluster-1.rdb");
}
