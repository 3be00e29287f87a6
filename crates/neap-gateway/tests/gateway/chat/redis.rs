//! What only several nodes and a Redis that fails can show.

use neap_engine::testing::Proxy;
use rustix::process::Signal;

use super::confirmation::send;
use super::rooms::{VOICE, change};
use super::status::{QUICK, statuses};
use super::*;
use crate::harness::eventually;
use crate::mock::Mock;

#[test]
fn an_event_that_a_dead_node_was_sending_comes_again_with_the_same_id() {
    let (engine, backend) = (Engine::redis(), Mock::start());
    let settings = format!(
        "{}{}status.confirm_within = '1s'\nbackend.timeout = '1h'",
        engine.settings,
        backend.urls("events")
    );
    let first = Gateway::start(&settings);
    send(&first, "ann", "");
    let unanswered = backend.expect("events");
    send(&first, "bob", "");
    let _second = Gateway::start(&settings);
    first.signal(Signal::KILL);

    let mut events = Vec::new();
    while events.len() < 2 {
        events.extend(backend.expect("events").accept());
    }
    assert_eq!(events[0]["id"], unanswered.json()["events"][0]["id"]);
    assert_eq!(
        [&events[0]["user"], &events[1]["user"], &events[1]["type"]],
        ["ann", "bob", "undelivered"]
    );
}

#[test]
fn a_node_that_cannot_send_events_leaves_them_to_one_that_can() {
    let (engine, failing) = (Engine::redis(), Mock::start());
    let settings = format!("{}{QUICK}", engine.settings);
    let without_backend = Gateway::start(&settings);
    let _ann = connect(&without_backend, json!({"sub": "ann"}));
    let _refused = Gateway::start(&format!("{}{settings}", failing.urls("events")));
    assert_eq!(failing.expect("events").json()["events"][0]["type"], "user_online");
    drop(failing);
    assert_eq!(engine.start(QUICK).next(), "user_online ann");
}

#[test]
fn nobody_goes_offline_while_a_node_keeps_no_status() {
    let engine = Engine::redis();
    let mut other = Gateway::start(&format!("{}node = 'plain'", engine.settings));
    let nodes = engine.start(QUICK);
    let error = attempt(nodes.a(), "user_status", json!({"users": ["ann"]}))["error"].take();
    assert!(
        error["temporary"] == true && error["message"].as_str().unwrap().contains("\"plain\""),
        "{error}"
    );
    other.logged("shared settings differ");

    drop(connect(nodes.a(), json!({"sub": "ann"})));
    assert_eq!(nodes.next(), "user_online ann");
    eventually(|| {
        call(nodes.a(), "connections", json!({"user": "ann"}))["connections"] == json!({})
    });
    let _bob = connect(nodes.a(), json!({"sub": "bob"}));
    assert_eq!(nodes.next(), "user_online bob");
    other.signal(Signal::TERM);
    assert_eq!(nodes.next(), "user_offline ann");
}

#[test]
fn a_node_that_was_cut_off_catches_up_and_one_that_cannot_sends_its_watchers_away() {
    let engine = Engine::redis();
    let redis = engine.server.as_ref().unwrap();
    let (proxy, common) =
        (Proxy::to(redis.address()), format!("{QUICK}clients.personal_channel = false"));
    let far = Gateway::start(&format!(
        "engine.kind = 'redis'\nengine.url = 'redis://{}'\n{common}",
        proxy.address
    ));
    let near = Gateway::start(&format!("{}{common}", engine.settings));
    let is_online = |user| {
        attempt(&near, "user_status", json!({"users": [user]}))["result"]["statuses"][0]["online"]
            == true
    };
    let mut ann = connect(&far, json!({"sub": "ann", "watch": ["bob"]}));
    let (eve, _carl) =
        (connect(&far, json!({"sub": "eve"})), connect(&far, json!({"sub": "carl"})));
    assert_eq!(statuses(&mut ann), json!([true, [["bob", false]]]));
    eventually(|| is_online("eve"));

    proxy.cut();
    drop(eve);
    let _bob = connect(&near, json!({"sub": "bob"}));
    assert!(is_online("bob"));
    proxy.mend();
    assert_eq!(statuses(&mut ann), json!([false, [["bob", true]]]));
    eventually(|| !is_online("eve"));

    redis.run("FLUSHALL");
    assert!([3010, 3011].contains(&ann.rest().1.0));
    eventually(|| is_online("carl") && is_online("bob"));
}

#[test]
fn a_member_whom_a_drain_moves_keeps_their_state() {
    let nodes = Engine::redis().start(VOICE);
    let claims = |user| json!({"sub": user, "channels": ["room:1"]});
    let (mut witness, mut ann) =
        (connect(nodes.b(), claims("bob")), connect(nodes.a(), claims("ann")));
    call(
        nodes.b(),
        "update_presence",
        json!({"channel": "room:1", "user": "ann", "info": "muted"}),
    );
    assert_eq!([(); 3].map(|()| change(&mut witness))[2], json!(["join", "ann", "muted"]));
    let mut old = nodes.first.unwrap();
    old.signal(Signal::TERM);
    ann.rest();
    drop(ann);
    old.report();
    drop(connect(nodes.second.as_ref().unwrap(), claims("ann")));
    assert_eq!(change(&mut witness), json!(["leave", "ann", "muted"]));
}

#[test]
fn the_connections_of_a_crashed_node_do_not_count_towards_the_limit() {
    let nodes = Engine::redis().start("clients.max_connections_per_user = 1");
    let _ann = connect(nodes.a(), json!({"sub": "ann"}));
    assert_eq!(try_connect(nodes.b(), json!({"sub": "ann"})).err(), Some(3504));
    nodes.a().signal(Signal::KILL);
    let redis = nodes._engine.server.as_ref().unwrap();
    eventually(|| redis.ask::<Vec<String>>("PUBSUB CHANNELS *:node:*").len() == 1);
    connect(nodes.b(), json!({"sub": "ann"}));
}
