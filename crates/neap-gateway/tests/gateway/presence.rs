//! Presence follows what changes while a client stays subscribed. Redis's tests repeat these.

use serde_json::{Value, json};

use crate::harness::{Client, Gateway, data, eventually};
use crate::permissions::{logged_in, present_token};
use crate::signing::call;
use crate::upgrade::Site;

/// One field of each member of `room:1`, sorted.
fn listed(gateway: &Gateway, field: &str) -> Vec<Value> {
    let presence = call(gateway, "presence", json!({"channel": "room:1"}))["presence"].take();
    let mut values: Vec<_> =
        presence.as_object().unwrap().values().map(|member| member[field].clone()).collect();
    values.sort_by_key(Value::to_string);
    values
}

fn room(engine: &str, options: &str) -> String {
    format!("{engine}[channels.namespaces.room]\nallow_subscribe_for_client = true\n{options}")
}

pub(crate) fn check_that_new_info_reaches_presence(engine: &str) {
    let options = "presence = true\njoin_leave = true\nforce_push_join_leave = true";
    let gateway = Gateway::start(&room(engine, options));
    let deaf = json!({"override": {"force_push_join_leave": {"value": false}}});
    let claims = |info| json!({"sub": "ann", "info": info, "subs": {"room:1": deaf}});
    let mut ann = logged_in(&gateway, claims("first"));
    let unlisted = json!({"override": {"presence": {"value": false}}});
    let mut witness = logged_in(&gateway, json!({"sub": "bob", "subs": {"room:1": unlisted}}));
    assert_eq!(witness.next().unwrap()["push"]["join"]["info"]["user"], "bob");

    call(&gateway, "refresh", json!({"user": "ann", "info": "from the API"}));
    eventually(|| listed(&gateway, "conn_info") == ["from the API"]);
    assert!(ann.next().unwrap()["push"]["refresh"].is_object());
    present_token(&mut ann, "refresh", claims("from a token")).unwrap();
    eventually(|| listed(&gateway, "conn_info") == ["from a token"]);

    let key = jsonwebtoken::EncodingKey::from_secret(b"neap-dev").unwrap();
    let claims = json!({"sub": "ann", "channel": "room:1", "info": "muted"});
    let token = jsonwebtoken::encode(&jsonwebtoken::Header::default(), &claims, &key).unwrap();
    ann.send(json!({"id": 2, "sub_refresh": {"channel": "room:1", "token": token}}));
    eventually(|| listed(&gateway, "chan_info") == ["muted"]);

    // The changes were announced to nobody, so the next that the witness hears is the leave.
    drop(ann);
    let info = witness.next().unwrap()["push"]["leave"]["info"].take();
    assert_eq!([&info["conn_info"], &info["chan_info"]], ["from a token", "muted"]);
    assert!(listed(&gateway, "user").is_empty());
}

pub(crate) fn check_that_an_upgrade_applies_the_presence_options(engine: &str) {
    let on = room(engine, "presence = true\njoin_leave = true\nforce_push_join_leave = true");
    let site = Site::new();
    let old = site.serve(&room(engine, ""));
    let [mut ann, bob]: [Client; 2] =
        ["ann", "bob"].map(|user| logged_in(&old, json!({"sub": user, "channels": ["room:1"]})));
    let unlisted = json!({"override": {"presence": {"value": false}}});
    let _eve = logged_in(&old, json!({"sub": "eve", "subs": {"room:1": unlisted}}));

    let listing = site.replace(old, &on, 3);
    eventually(|| listed(&listing, "user") == ["ann", "bob"]);
    drop(bob);
    assert_eq!(ann.next().unwrap()["push"]["leave"]["info"]["user"], "bob");
    assert_eq!(listed(&listing, "user"), ["ann"]);

    let quiet = site.replace(listing, &room(engine, "presence = true\njoin_leave = true"), 2);
    let _carl = logged_in(&quiet, json!({"sub": "carl", "channels": ["room:1"]}));
    quiet.publish("room:1", json!(1));
    assert_eq!(data(&ann.next().unwrap()), Some(&json!(1)));
}

#[test]
fn new_info_reaches_presence() {
    check_that_new_info_reaches_presence("");
}

#[test]
fn an_upgrade_applies_the_presence_options_to_those_who_are_subscribed() {
    check_that_an_upgrade_applies_the_presence_options("");
}
