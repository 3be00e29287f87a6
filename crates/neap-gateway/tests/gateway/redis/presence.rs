//! Members outlive a drain and a loss of data, but not their node.

use rustix::process::Signal;
use serde_json::json;

use super::proxy::Proxy;
use super::server::{Redis, engine_at};
use super::{ROOMS, call, member, next, present, signed_in, sorted};
use crate::harness::{Client, Gateway, data, eventually};

const ROOM: &str = "room:1";

#[track_caller]
fn expect(witness: &mut Client, change: &str, id: &str) {
    let message = next(witness);
    assert_eq!(message["push"][change]["info"]["client"], id, "{message}");
}

/// A member who has heard of its own join.
fn witness(node: &Gateway) -> (Client, String) {
    let (mut client, id) = member(node, "witness", ROOM);
    expect(&mut client, "join", &id);
    (client, id)
}

#[test]
fn a_crashed_nodes_members_leave_and_the_backend_is_told() {
    let redis = Redis::start("");
    let node =
        |name| redis.node(&format!("node = '{name}'\nbackend.events_stream = 'events'\n{ROOMS}"));
    let [a, b] = ["a", "b"].map(node);
    let (mut witness, witness_id) = witness(&a);
    let (_ann, ann_id) = member(&b, "ann", ROOM);
    expect(&mut witness, "join", &ann_id);
    eventually(|| redis.events().iter().any(|event| event["user"] == "ann"));
    b.signal(Signal::KILL);
    let restarted = node("b");
    let _bob = signed_in(&restarted, "bob", "");
    expect(&mut witness, "leave", &ann_id);
    assert_eq!(present(&a, ROOM).unwrap(), [witness_id]);
    let deaths = || redis.events().into_iter().filter(|event| event["type"] == "node_down");
    eventually(|| deaths().count() > 0);
    assert_eq!(deaths().map(|event| event["node"].clone()).collect::<Vec<_>>(), ["b"]);

    // Only the id tells which of the two processes named `b` has died.
    let uid_in = |user: &str| {
        let event = redis.events().into_iter().find(|event| event["user"] == user);
        event.unwrap()["node_uid"].as_str().unwrap().to_owned()
    };
    assert_eq!(deaths().next().unwrap()["node_uid"], uid_in("ann"));
    let nodes = call(&a, "info", json!({}))["nodes"].take();
    assert_eq!(nodes[1]["uid"], uid_in("bob"));
    assert_ne!(uid_in("ann"), uid_in("bob"));
    assert_eq!(redis.ask::<Vec<String>>("KEYS *{ann}*"), [""; 0]);
}

#[test]
fn a_drain_causes_a_leave_only_for_the_client_that_stays_away() {
    let redis = Redis::start("");
    let [a, mut b] = [redis.node(ROOMS), redis.node(ROOMS)];
    let (mut witness, witness_id) = witness(&a);
    let [(ann, ann_id), (bob, bob_id)] = ["ann", "bob"].map(|user| {
        let (client, id) = member(&b, user, ROOM);
        expect(&mut witness, "join", &id);
        (client, id)
    });
    b.signal(Signal::TERM);
    // Like an SDK, it comes back as soon as it has the notice.
    let [mut ann, mut bob] = [ann, bob];
    assert_eq!(ann.rest().1.0, 3001);
    let (moved, _) = member(&a, "ann", ROOM);
    assert_eq!(bob.rest().1.0, 3001);
    drop((ann, bob));
    b.report();
    assert_eq!(present(&a, ROOM).unwrap(), sorted([&witness_id, &ann_id, &bob_id]));

    expect(&mut witness, "leave", &bob_id);
    assert_eq!(present(&a, ROOM).unwrap(), sorted([&witness_id, &ann_id]));
    drop(moved);
    expect(&mut witness, "leave", &ann_id);
    let stats = call(&a, "presence_stats", json!({"channel": ROOM}));
    assert_eq!(stats, json!({"num_clients": 1, "num_users": 1}));
}

#[test]
fn members_and_devices_are_entered_again_after_a_flush() {
    let redis = Redis::start("");
    let [a, b] = [redis.node(ROOMS), redis.node(ROOMS)];
    let ((mut ann, ann_id), (_bob, bob_id)) = (member(&a, "ann", ROOM), member(&b, "bob", ROOM));
    redis.run("FLUSHALL");
    eventually(|| present(&a, ROOM) == Some(sorted([&ann_id, &bob_id])));
    let _successor = signed_in(&b, "ann", "phone");
    assert_eq!(ann.rest().1.0, 3504);
}

#[test]
fn a_leave_during_an_outage_is_made_up_for() {
    let redis = Redis::start("");
    let proxy = Proxy::to(redis.address());
    let (a, mut b) = (redis.node(ROOMS), Gateway::start(&(engine_at(proxy.address) + ROOMS)));
    let (mut witness, witness_id) = witness(&a);
    let (mut ann, ann_id) = member(&b, "ann", ROOM);
    expect(&mut witness, "join", &ann_id);
    proxy.cut();
    b.logged("lost Redis");
    ann.send(json!({"id": 3, "unsubscribe": {"channel": ROOM}}));
    while next(&mut ann)["id"] != 3 {}
    proxy.mend();
    expect(&mut witness, "leave", &ann_id);
    assert_eq!(present(&a, ROOM).unwrap(), [witness_id]);
    a.publish(ROOM, json!(1));
    assert_eq!(data(&next(&mut witness)), Some(&json!(1)));
}

#[test]
fn new_info_reaches_presence() {
    let redis = Redis::start("");
    crate::presence::check_that_new_info_reaches_presence(&engine_at(redis.address()));
}

#[test]
fn an_upgrade_applies_the_presence_options_to_those_who_are_subscribed() {
    let redis = Redis::start("");
    let engine = engine_at(redis.address());
    crate::presence::check_that_an_upgrade_applies_the_presence_options(&engine);
}
