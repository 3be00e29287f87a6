//! Permissions in the token, and the ids in a user-limited channel.

use super::*;

const TEAM: &str =
    "[channels.namespaces.team]\npresence = true\nallow_user_limited_channels = true\n";

fn with_caps(caps: Value) -> Value {
    json!({"sub": "ann", "caps": caps})
}

#[test]
fn caps_grant_what_their_first_match_allows_and_no_channel_of_other_users() {
    let mut nodes = Engine::memory().start(&format!("auth.caps = true\n{TEAM}"));
    let caps = json!([
        {"channels": ["team:42:admin"], "allow": []},
        {"channels": ["team:42:news"], "allow": ["sub"]},
        {"channels": ["team:7*"], "match": "exact", "allow": ["sub"]},
        {"channels": ["team:42:*", "#*"], "allow": ["sub", "pub", "prs", "hst"]},
    ]);
    let mut ann = connect(nodes.a(), with_caps(caps));
    nodes.upgrade(1);
    for (channel, expected) in [
        ("team:42:general", [0, 0, 0, 0]),
        ("team:42:news", [103, 103, 103, 0]),
        ("team:42:dm#ann,bob", [0, 0, 0, 0]),
        ("team:42:dm#bob,eve", [103; 4]),
        ("team:42:admin", [103; 4]),
        ("team:420", [103; 4]),
        ("team:70", [103; 4]),
        ("#bob", [103; 4]),
    ] {
        let codes = ["publish", "presence", "history", "subscribe"].map(|command| {
            ask(&mut ann, command, json!({"channel": channel, "data": 1})).err().unwrap_or(0)
        });
        assert_eq!(codes, expected, "{channel}");
    }

    let fewer = with_caps(json!([{"channels": ["team:42:g*", "team:42:dm*"], "allow": ["sub"]}]));
    ann.send(json!({"id": 1, "refresh": {"token": token(&fewer)}}));
    let ended = push(&mut ann);
    assert_eq!(
        (&ended["channel"], &ended["unsubscribe"]["code"]),
        (&json!("team:42:news"), &json!(2501))
    );
    assert!(ann.next().unwrap()["refresh"].is_object());
    assert_eq!(publish(&mut ann, "team:42:general", json!(1)), Err(103));
}

#[test]
fn a_client_that_loses_the_cap_for_presence_gets_no_more_joins() {
    let node = Gateway::start(&format!("auth.caps = true\n{TEAM}join_leave = true"));
    let caps = |allow| with_caps(json!([{"channels": ["team:*"], "allow": allow}]));
    let mut ann = connect(&node, caps(json!(["sub", "prs"])));
    ask(&mut ann, "subscribe", json!({"channel": "team:1", "join_leave": true})).unwrap();
    assert!(push(&mut ann)["join"].is_object());
    ann.send(json!({"id": 1, "refresh": {"token": token(&caps(json!(["sub"])))}}));
    assert_eq!(push(&mut ann)["unsubscribe"]["code"], 2501);
}

#[test]
fn caps_grant_nothing_without_the_setting() {
    let node = Gateway::start(TEAM);
    let mut ann = connect(&node, with_caps(json!([{"channels": ["*"], "allow": ["sub"]}])));
    assert_eq!(subscribe(&mut ann, "team:1"), Err(103));
}

#[test]
fn a_user_limited_channel_takes_any_user_id() {
    let node =
        Gateway::start(&format!("channels.default.allow_user_limited_channels = true\n{TEAM}"));
    let [mut listed, mut other] = ["jörg", "jorg"].map(|user| connect(&node, json!({"sub": user})));
    for channel in ["team:dm#ann,jörg", "dm#urn:7,jörg"] {
        assert_eq!(
            [subscribe(&mut listed, channel), subscribe(&mut other, channel)],
            [Ok(()), Err(103)]
        );
        node.publish(channel, json!(1));
        assert_eq!(push(&mut listed)["channel"], channel);
    }
    assert_eq!(subscribe(&mut listed, "team:grüße#jörg"), Err(107));
}
