//! Channel events, presence in large rooms, and echo.

use std::collections::BTreeSet;

use super::*;

on_both_engines!(
    a_channel_is_occupied_once_and_vacated_after_its_last_subscriber,
    a_connections_subscriptions_are_reported_in_order,
    pages_of_presence_list_each_member_once,
    a_user_joins_and_leaves_once_and_keeps_a_state_through_an_upgrade,
    a_sender_gets_no_echo_and_sees_no_gap,
);

fn room(options: &str) -> String {
    format!("[channels.namespaces.room]\nallow_subscribe_for_client = true\n{options}")
}

fn member(node: &Gateway, user: &str) -> Client {
    connect(node, json!({"sub": user, "channels": ["room:1"]}))
}

fn a_channel_is_occupied_once_and_vacated_after_its_last_subscriber(engine: Engine) {
    let nodes = engine.start(&room("events = ['occupied', 'vacated']\nvacated_after = '0s'"));
    let mut ann = member(nodes.a(), "ann");
    assert_eq!(nodes.next(), "occupied room:1");
    let mut bob = member(nodes.b(), "bob");
    subscribe(&mut bob, "room:2").unwrap();
    assert_eq!(nodes.next(), "occupied room:2");
    ask(&mut ann, "unsubscribe", json!({"channel": "room:1"})).unwrap();
    subscribe(&mut ann, "room:3").unwrap();
    assert_eq!(nodes.next(), "occupied room:3");
    drop(bob);
    assert_eq!([nodes.next(), nodes.next()], ["vacated room:1", "vacated room:2"]);
    subscribe(&mut ann, "room:1").unwrap();
    assert_eq!(nodes.next(), "occupied room:1");
}

fn a_connections_subscriptions_are_reported_in_order(engine: Engine) {
    let nodes = engine.start(&room("events = ['subscribe', 'unsubscribe']"));
    let mut ann = member(nodes.a(), "ann");
    subscribe(&mut ann, "room:2").unwrap();
    assert_eq!(subscribe(&mut ann, "$room:3"), Err(103));
    call(nodes.b(), "unsubscribe", json!({"user": "ann", "channel": "room:2"}));
    drop(ann);
    let mut events = Vec::new();
    while events.len() < 6 {
        events.extend(
            nodes.backend.events().iter().map(|it| json!([it["type"], it["user"], it["channel"]])),
        );
    }
    let expected = json!([
        ["connect", "ann", null],
        ["subscribe", "ann", "room:1"],
        ["subscribe", "ann", "room:2"],
        ["unsubscribe", "ann", "room:2"],
        ["unsubscribe", "ann", "room:1"],
        ["disconnect", "ann", null]
    ]);
    assert_eq!(json!(events), expected);
}

fn pages_of_presence_list_each_member_once(engine: Engine) {
    let nodes = engine
        .start(&room("presence = true\npresence_limit = 5\nallow_presence_for_subscriber = true"));
    // Redis stores a hash with values this long in buckets, and so returns it in many chunks.
    let claims =
        |number| json!({"sub": number / 2, "info": "x".repeat(100), "channels": ["room:1"]});
    let mut clients =
        Vec::from_iter((0..60).map(|it| connect([nodes.a(), nodes.b()][it % 2], claims(it))));
    for (by_user, lengths) in [(false, vec![25, 25, 10]), (true, vec![25, 5])] {
        let (mut keys, mut cursor) = (BTreeSet::new(), Value::Null);
        for (index, &length) in lengths.iter().enumerate() {
            let request =
                json!({"channel": "room:1", "limit": 25, "cursor": cursor, "by_user": by_user});
            let mut page = call([nodes.a(), nodes.b()][index % 2], "presence", request);
            cursor = page["cursor"].take();
            let members = page["presence"].as_object().unwrap();
            assert_eq!((members.len(), cursor.is_null()), (length, index + 1 == lengths.len()));
            for (key, member) in members {
                assert_eq!(member[if by_user { "user" } else { "client" }], **key);
                assert_eq!(
                    (member["num_clients"].as_u64(), member["conn_info"].is_string()),
                    (by_user.then_some(2), true)
                );
                assert!(keys.insert(key.clone()), "{key} came twice");
            }
        }
        let whole = call(nodes.a(), "presence", json!({"channel": "room:1", "by_user": by_user}));
        assert!(whole["presence"].as_object().unwrap().keys().eq(&keys));
    }
    let first = ask(&mut clients[0], "presence", json!({"channel": "room:1"})).unwrap();
    assert_eq!(first["presence"].as_object().unwrap().len(), 5);
    assert_eq!(error_code(nodes.a(), "presence", json!({"channel": "room:1", "cursor": "2"})), 107);
}

/// The next push's kind, user and `chan_info`.
pub(super) fn change(witness: &mut Client) -> Value {
    let push = push(witness);
    let kind = if push["join"].is_object() { "join" } else { "leave" };
    json!([kind, push[kind]["info"]["user"], push[kind]["info"]["chan_info"]])
}

pub(super) const VOICE: &str = "[channels.namespaces.room]\npresence = true\njoin_leave = true\nforce_push_join_leave = true\njoin_leave_by = 'user'";

fn a_user_joins_and_leaves_once_and_keeps_a_state_through_an_upgrade(engine: Engine) {
    let mut nodes = engine.start(VOICE);
    let mut witness = member(nodes.a(), "bob");
    assert_eq!(change(&mut witness), json!(["join", "bob", null]));
    let phone =
        connect(nodes.a(), json!({"sub": "ann", "device": "phone", "channels": ["room:1"]}));
    assert_eq!(change(&mut witness), json!(["join", "ann", null]));
    call(
        nodes.b(),
        "update_presence",
        json!({"channel": "room:1", "user": "ann", "info": {"muted": true}}),
    );
    assert_eq!(change(&mut witness), json!(["join", "ann", {"muted": true}]));
    nodes.upgrade(2);

    drop(member(nodes.b(), "ann"));
    crate::harness::eventually(|| {
        call(nodes.a(), "presence_stats", json!({"channel": "room:1"}))["num_clients"] == 2
    });
    call(nodes.a(), "refresh", json!({"user": "ann", "info": "new"}));
    let ann = call(nodes.a(), "presence", json!({"channel": "room:1", "by_user": true}))["presence"]["ann"].take();
    assert_eq!(json!([ann["conn_info"], ann["chan_info"]]), json!(["new", {"muted": true}]));
    drop(phone);
    assert_eq!(change(&mut witness), json!(["leave", "ann", {"muted": true}]));
}

fn a_sender_gets_no_echo_and_sees_no_gap(engine: Engine) {
    let nodes = engine.start(&room("echo = false\nallow_publish_for_subscriber = true"));
    let (mut ann, mut other_tab) = (Client::open(nodes.a()), member(nodes.b(), "ann"));
    let claims = json!({"sub": "ann", "channels": ["room:1"]});
    let id = ask(&mut ann, "connect", json!({"token": token(&claims)})).unwrap()["client"].take();
    publish(&mut ann, "room:1", json!(1)).unwrap();
    let publications = [json!(id), json!(""), json!(id), json!(null)].map(
        |client| json!({"publish": {"channel": "room:1", "data": 1, "exclude_client": client}}),
    );
    attempt(nodes.b(), "batch", json!({"commands": publications}));
    assert_eq!([(); 2].map(|()| push(&mut ann)["pub"]["offset"].take()), [3, 5]);
    assert_eq!([(); 5].map(|()| push(&mut other_tab)["pub"]["offset"].take()), [1, 2, 3, 4, 5]);
}
