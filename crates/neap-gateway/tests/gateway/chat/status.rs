//! Online status, and contacts.

use super::*;

on_both_engines!(
    a_user_is_online_from_the_first_connection_until_after_the_last,
    a_client_follows_its_contacts_through_a_new_list_and_an_upgrade,
    a_restart_and_an_upgrade_cause_no_change_of_status,
);

pub(super) const QUICK: &str = "status = { enabled = true, offline_after = '0s' }\n";

fn status(node: &Gateway, user: &str) -> Value {
    call(node, "user_status", json!({"users": [user]}))["statuses"][0].take()
}

/// Whether the next push is full, and each user in it with whether they are online.
pub(super) fn statuses(client: &mut Client) -> Value {
    let data = push(client)["message"]["data"].take();
    assert_eq!(data["type"], "status", "{data}");
    let pairs =
        data["statuses"].as_array().unwrap().iter().map(|it| json!([it["user"], it["online"]]));
    json!([data["full"], Vec::from_iter(pairs)])
}

fn a_user_is_online_from_the_first_connection_until_after_the_last(engine: Engine) {
    let nodes = engine.start(QUICK);
    assert_eq!(
        status(nodes.a(), "jörg"),
        json!({"user": "jörg", "online": false, "devices": [], "last_seen": 0})
    );
    let _anonymous = connect(nodes.a(), json!({}));
    let phone = connect(nodes.a(), json!({"sub": "jörg", "device": "phone"}));
    assert_eq!(nodes.next(), "user_online jörg");
    let laptop = connect(nodes.b(), json!({"sub": "jörg", "device": "laptop"}));
    assert_eq!(status(nodes.b(), "jörg")["devices"], json!(["laptop", "phone"]));

    drop(phone);
    crate::harness::eventually(|| status(nodes.b(), "jörg")["devices"] == json!(["laptop"]));
    let _bob = connect(nodes.b(), json!({"sub": "bob"}));
    assert_eq!(nodes.next(), "user_online bob");
    drop(laptop);
    let (event, status) = (nodes.event(), status(nodes.a(), "jörg"));
    assert_eq!([&event["type"], &event["user"]], ["user_offline", "jörg"]);
    assert_eq!((&status["online"], &status["last_seen"]), (&json!(false), &event["last_seen"]));
    assert!(status["last_seen"].as_u64().unwrap() > 1_700_000_000);

    let many = |count| json!({"users": Vec::from_iter(0..count)});
    assert_eq!(call(nodes.a(), "user_status", many(5000))["statuses"][4999]["user"], "4999");
    assert_eq!(error_code(nodes.a(), "user_status", many(5001)), 106);
}

fn a_client_follows_its_contacts_through_a_new_list_and_an_upgrade(engine: Engine) {
    let mut nodes = engine.start(QUICK);
    let bob = connect(nodes.b(), json!({"sub": "bob"}));
    assert_eq!(nodes.next(), "user_online bob");
    let mut ann = connect(nodes.a(), json!({"sub": "ann", "watch": ["eve", "bob", "bob"]}));
    assert_eq!(statuses(&mut ann), json!([true, [["bob", true], ["eve", false]]]));
    drop(bob);
    assert_eq!(statuses(&mut ann), json!([false, [["bob", false]]]));

    call(nodes.b(), "watch_status", json!({"user": "ann", "users": ["carl", 7]}));
    assert_eq!(statuses(&mut ann), json!([true, [["7", false], ["carl", false]]]));
    nodes.upgrade(1);
    let _others = ["eve", "carl"].map(|user| connect(nodes.b(), json!({"sub": user})));
    assert_eq!(statuses(&mut ann), json!([false, [["carl", true]]]));

    ask(&mut ann, "refresh", json!({"token": token(&json!({"sub": "ann", "watch": ["eve"]}))}))
        .unwrap();
    assert_eq!(statuses(&mut ann), json!([true, [["eve", true]]]));
}

fn a_restart_and_an_upgrade_cause_no_change_of_status(engine: Engine) {
    let mut nodes = engine.start("status = { enabled = true, offline_after = '1h' }\nchannels.default = { events = ['occupied', 'vacated'], vacated_after = '1h' }");
    let ann = || json!({"sub": "ann", "channels": ["room"]});
    let client = connect(nodes.a(), ann());
    assert_eq!(
        [(); 3].map(|()| nodes.next()),
        ["user_online ann", "occupied #ann", "occupied room"]
    );
    drop(client);
    nodes.restart();
    assert_eq!(status(nodes.a(), "ann")["online"], true);
    let _client = connect(nodes.a(), ann());
    nodes.upgrade(1);
    let _bob = connect(nodes.a(), json!({"sub": "bob"}));
    assert_eq!(nodes.next(), "user_online bob");
}

#[test]
fn without_the_setting_there_is_no_status_and_a_watch_claim_may_be_anything() {
    let node = Gateway::start("");
    connect(&node, json!({"sub": "ann", "watch": true, "caps": "LOCK", "jti": [], "iat": "now"}));
    assert_eq!(error_code(&node, "user_status", json!({"users": ["ann"]})), 108);
    assert_eq!(
        error_code(&node, "publish", json!({"channel": "#ann", "data": 1, "confirm": true})),
        108
    );
}

#[test]
fn the_connect_call_may_name_contacts_and_caps() {
    let backend = crate::mock::Mock::start();
    let node = Gateway::start(&format!("{}{QUICK}auth.caps = true", backend.urls("connect")));
    let mut ann = Client::open(&node);
    ann.send(json!({"id": 1, "connect": {}}));
    let caps = json!([{"channels": ["$team*"], "allow": ["sub"]}]);
    backend.expect("connect").allow(json!({"user": "ann", "watch": ["ann"], "caps": caps}));
    assert!(ann.next().unwrap()["connect"].is_object());
    assert_eq!(statuses(&mut ann), json!([true, [["ann", true]]]));
    assert_eq!([subscribe(&mut ann, "$team1"), subscribe(&mut ann, "$other")], [Ok(()), Err(103)]);
}
