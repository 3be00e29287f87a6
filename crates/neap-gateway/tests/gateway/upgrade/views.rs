//! Subscriptions with deltas, a tag filter or compaction in an upgrade.

use serde_json::{Value, json};

use super::Site;
use crate::harness::{Client, Gateway};

const SETTINGS: &str = "[channels.default]
join_leave = false
allowed_delta_types = ['fossil']
allow_tags_filter = true
allow_channel_compaction = true";

fn subscriber(gateway: &Gateway, mut request: Value) -> Client {
    let mut client = Client::open(gateway).join("other");
    request["channel"] = "news".into();
    client.send(json!({"id": 3, "subscribe": request}));
    assert!(client.next().unwrap()["subscribe"].is_object());
    client
}

#[test]
fn a_filter_and_deltas_go_on_and_a_payload_that_is_not_json_is_no_base() {
    let site = Site::new();
    let old = site.serve(SETTINGS);
    let mut deltas = subscriber(&old, json!({"delta": "fossil"}));
    let mut filtered = subscriber(&old, json!({"tf": {"key": "last", "cmp": "ex"}}));
    let text = json!("the same words ".repeat(10));
    old.publish("news", text.clone());
    let new = site.replace(old, SETTINGS, 2);
    new.publish("news", text.clone());
    new.publish("news", text.clone());
    for request in [
        json!({"channel": "news", "b64data": "/w=="}),
        json!({"channel": "news", "data": text, "tags": {"last": "yes"}}),
    ] {
        new.call("publish", request.to_string()).send().unwrap();
    }

    let whole = json!(text.to_string());
    for expected in [Some(&whole), Some(&whole), None, Some(&json!("null")), Some(&whole)] {
        let publication = &deltas.next().unwrap()["push"]["pub"];
        assert_eq!(publication["delta"].is_null().then_some(&publication["data"]), expected);
    }
    assert_eq!(filtered.next().unwrap()["push"]["pub"]["offset"], 5);
}

#[test]
fn a_number_stands_for_the_channel_of_those_who_offer_that() {
    let site = Site::new();
    let old = site.serve(SETTINGS);
    let (mut plain, mut compact) = (subscriber(&old, json!({})), Client::open(&old).join("other"));
    compact.send(json!({"id": 3, "subscribe": {"channel": "news", "flag": 1}}));
    let id = compact.next().unwrap()["subscribe"]["id"].as_u64().unwrap();
    old.publish("news", json!(1));
    let new = site.replace(old, SETTINGS, 2);
    new.publish("news", json!(2));
    for offset in 1..=2 {
        let r#pub = json!({"data": offset, "offset": offset});
        assert_eq!(compact.next().unwrap()["push"], json!({"id": id, "pub": r#pub}));
        assert_eq!(plain.next().unwrap()["push"], json!({"channel": "news", "pub": r#pub}));
    }
}
