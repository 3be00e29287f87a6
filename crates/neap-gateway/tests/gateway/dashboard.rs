//! The dashboard's files and the user lookup. `xtask/js/browser` tests the page itself.

use std::time::UNIX_EPOCH;

use serde_json::json;

use crate::harness::{Client, Gateway, eventually, http};
use crate::signing::{attempt, call, member, signed_in};

#[test]
fn the_page_needs_no_key_and_comes_with_a_strict_policy() {
    let gateway = Gateway::start("");
    let page = http().get(format!("http://{}/", gateway.api)).send().unwrap();
    assert_eq!(page.status(), 200);
    let policy = page.headers()["content-security-policy"].to_str().unwrap();
    for directive in ["default-src 'none'", "script-src 'self'", "frame-ancestors 'none'"] {
        assert!(policy.split("; ").any(|it| it == directive), "{policy}");
    }
    assert_eq!(gateway.get(gateway.api, "/dashboard/main.js"), 200);
    assert_eq!(gateway.get(gateway.address, "/dashboard/main.js"), 404);
    assert_eq!(gateway.get(gateway.api, "/dashboard/drain-end"), 401);
}

#[test]
fn connections_describes_those_of_one_user_while_they_last() {
    let now = || UNIX_EPOCH.elapsed().unwrap().as_secs();
    let (gateway, start) = (Gateway::start("node = 'a'"), now());
    let (phone, id) = member(&gateway, "ann", "room");
    let _others = (signed_in(&gateway, "bob", "phone"), Client::open(&gateway));
    let of = |user| call(&gateway, "connections", json!({"user": user}))["connections"].take();

    let found = of("ann");
    let connected_at = found[&id]["connected_at"].as_u64().unwrap();
    assert!((start..=now()).contains(&connected_at));
    let position = |channel| {
        let top = call(&gateway, "history", json!({"channel": channel}));
        json!({"epoch": top["epoch"], "offset": 0})
    };
    let expected = json!({
        "user": "ann",
        "device": "phone",
        "node": "a",
        "transport": "websocket",
        "protocol": "json",
        "connected_at": connected_at,
        "queued_bytes": 0,
        "state": {"channels": {"#ann": position("#ann"), "room": position("room")}},
    });
    assert_eq!(found, json!({id: expected}));
    assert_eq!(of(""), json!({}), "a socket that has not signed in is nobody's");

    drop(phone);
    eventually(|| of("ann") == json!({}));
}

#[test]
fn connections_lists_at_most_a_hundred_of_a_node() {
    let gateway = Gateway::start("");
    let _crowd: Vec<_> = (0..110).map(|_| signed_in(&gateway, "ann", "")).collect();
    let found = call(&gateway, "connections", json!({"user": "ann"}));
    assert_eq!(found["connections"].as_object().unwrap().len(), 100);
}

#[test]
fn connections_needs_a_user_and_refuses_a_filter() {
    let gateway = Gateway::start("");
    for request in [json!({}), json!({"user": "ann", "expression": "true"})] {
        assert_eq!(attempt(&gateway, "connections", request)["error"]["code"], 107);
    }
}
