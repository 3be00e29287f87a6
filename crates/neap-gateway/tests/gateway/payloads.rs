//! Payloads that are not JSON, in channels that have JSON clients.

use serde_json::{Value, json};

use crate::harness::{Client, Gateway, publish};
use crate::mock::Mock;
use crate::permissions::logged_in;
use crate::signing::{attempt, call};

/// The byte 0xff.
const NOT_JSON: &str = "/w==";

#[test]
fn a_json_client_gets_null_live_in_a_recovery_and_in_history() {
    let gateway = Gateway::start("");
    let mut live = Client::open(&gateway).join("a");
    let published = call(&gateway, "publish", json!({"channel": "a", "b64data": NOT_JSON}));
    let expected = json!({"data": null, "offset": 1});
    assert_eq!(live.next().unwrap()["push"]["pub"], expected);

    let mut late = logged_in(&gateway, json!({"sub": "ann"}));
    let since = json!({"channel": "a", "recover": true, "epoch": published["epoch"]});
    late.send(json!({"id": 2, "subscribe": since}));
    assert_eq!(late.next().unwrap()["subscribe"]["publications"], json!([expected]));
    late.send(json!({"id": 3, "history": {"channel": "a", "limit": 1}}));
    assert_eq!(late.next().unwrap()["history"]["publications"], json!([expected]));

    let mut through_token = Client::open(&gateway);
    through_token.send(json!({"id": 1, "connect": {"subs": {"a": since}}}));
    let result = through_token.next().unwrap()["connect"]["subs"]["a"].take();
    assert_eq!(result["publications"], json!([expected]));
}

#[test]
fn another_clients_info_that_is_not_json_is_null_too() {
    let gateway = Gateway::start("channels.default.force_push_join_leave = true");
    let mut witness = Client::open(&gateway).join("a");
    assert!(witness.next().unwrap()["push"]["join"].is_object());
    let has_null_info = |info: &Value| info.get("conn_info") == Some(&Value::Null);

    let mut ann =
        logged_in(&gateway, json!({"sub": "ann", "b64info": NOT_JSON, "channels": ["a"]}));
    let info = witness.next().unwrap()["push"]["join"]["info"].take();
    assert!(has_null_info(&info));
    ann.send(publish(2, "a", json!([1])));
    let publication = witness.next().unwrap()["push"]["pub"].take();
    assert!(has_null_info(&publication["info"]) && publication["data"] == json!([1]));
    witness.send(json!({"id": 3, "presence": {"channel": "a"}}));
    let members = witness.next().unwrap()["presence"]["presence"].take();
    assert!(has_null_info(&members[info["client"].as_str().unwrap()]));
    drop(ann);
    assert!(has_null_info(&witness.next().unwrap()["push"]["leave"]["info"]));
}

#[test]
fn a_namespace_for_json_refuses_anything_else_from_the_api_and_from_the_backend() {
    let mock = Mock::start();
    let strict = "backend.timeout = '60s'
        [channels.namespaces.json]
        publication_data_format = 'json'
        publish_proxy_enabled = true";
    let gateway = Gateway::start(&(mock.urls("publish") + strict));
    let refused = attempt(&gateway, "publish", json!({"channel": "json:a", "b64data": NOT_JSON}));
    assert_eq!(refused["error"]["code"], 107, "{refused}");
    let both = json!({"channels": ["json:a", "a"], "b64data": NOT_JSON});
    let responses = call(&gateway, "broadcast", both)["responses"].take();
    assert_eq!([&responses[0]["error"]["code"], &responses[1]["result"]["offset"]], [107, 1]);

    let mut client = logged_in(&gateway, json!({"sub": "ann"}));
    client.send(publish(2, "json:a", json!(1)));
    mock.expect("publish").allow(json!({"b64data": NOT_JSON}));
    assert_eq!(client.next().unwrap()["error"]["code"], 107);
    assert_eq!(call(&gateway, "publish", json!({"channel": "json:a", "data": 1}))["offset"], 1);
}
