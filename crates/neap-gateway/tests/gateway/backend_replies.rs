//! A backend's replies as other languages write them.

use serde_json::{Value, json};

use crate::backend::{PATIENT, connected, rpc};
use crate::harness::{Client, Gateway, publish};
use crate::mock::Mock;

struct Rig {
    mock: Mock,
    gateway: Gateway,
    client: Client,
    channels: usize,
}

impl Rig {
    fn start(settings: &str) -> Self {
        let mock = Mock::start();
        let urls = mock.urls("subscribe publish rpc");
        let room = "[channels.namespaces.room]
            subscribe_proxy_enabled = true
            publish_proxy_enabled = true";
        let gateway = Gateway::start(&format!("{urls}{PATIENT}{settings}\n{room}"));
        let (client, _) = connected(Client::open(&gateway));
        Self { mock, gateway, client, channels: 0 }
    }

    fn ask(&mut self, command: Value, reply: &str) -> Value {
        self.client.send(command);
        self.mock.next().respond(reply.to_owned());
        self.client.next().unwrap()
    }

    /// The error codes of a subscribe and a publish that both get `reply`. Zero means allowed.
    fn codes(&mut self, reply: &str) -> [u64; 2] {
        self.channels += 1;
        let channel = format!("room:{}", self.channels);
        [json!({"id": 2, "subscribe": {"channel": channel}}), publish(3, "room:other", json!(1))]
            .map(|command| self.ask(command, reply)["error"]["code"].as_u64().unwrap_or(0))
    }
}

#[test]
fn a_refusal_from_an_untagged_go_struct_refuses() {
    let mut rig = Rig::start("");
    assert_eq!(rig.codes(r#"{"Error":{"Code":403}}"#), [403; 2]);
    assert_eq!(rig.codes(r#"{"Result":{},"Error":null,"Disconnect":null}"#), [0; 2]);
}

#[test]
fn a_reply_that_may_be_a_refusal_allows_nothing() {
    let mut rig = Rig::start("");
    for reply in [
        r#"{"error":null,"Error":{"Code":403}}"#,
        r#"{"errors":[{"code":403}]}"#,
        r#"{"code":403,"message":"no"}"#,
        r#"{"detail":"Not authenticated"}"#,
        r#"{"ok":true,"allowed":false}"#,
        r#"{"result":{},"success":false}"#,
        r#"{"result":{},"eror":{"code":403}}"#,
        r#"{"result":{"error":{"code":403}}}"#,
        r#"{"result":{"expired":true}}"#,
        r#"{"result":{"server_tags_filter":{"key":"a","cmp":"ex"}}}"#,
        r#"{"result":[false]}"#,
        "[]",
    ] {
        assert_eq!(rig.codes(reply), [100; 2], "{reply}");
    }
    for reply in [
        "{}",
        r#"{"status":"ok","took":3}"#,
        r#"{"request_id":"7"}"#,
        r#"{"message":"ok"}"#,
        r#"{"result":{"expired":false,"extra":1},"errors":[],"trace":"x"}"#,
    ] {
        assert_eq!(rig.codes(reply), [0; 2], "{reply}");
    }
}

#[test]
fn empty_arrays_and_nulls_in_a_reply_are_read_as_php_and_go_mean_them() {
    let mut rig = Rig::start("");
    assert_eq!(rig.codes(r#"{"error":{"code":403,"message":null,"temporary":null}}"#), [403; 2]);
    for result in ["[]", r#"{"tags":[],"override":{"presence":{"value":null}}}"#] {
        assert_eq!(rig.codes(&format!(r#"{{"result":{result}}}"#)), [0; 2], "{result}");
    }
    for data in [json!(null), json!([]), json!({"A": null})] {
        let reply = rig.ask(rpc(4, "m"), &json!({"result": {"data": data}}).to_string());
        assert_eq!(reply["rpc"], json!({"data": data}));
    }
}

#[test]
fn unknown_fields_in_a_reply_are_logged_and_refused_when_strict() {
    let reply = r#"{"result":{"idempotencyKey":"k"}}"#;
    let mut strict = Rig::start("backend.strict = true");
    assert_eq!(strict.codes(reply), [100; 2]);
    let line = strict.gateway.logged("call failed");
    assert!(line.contains("idempotencyKey") && line.contains("backend.strict"), "{line}");
    assert_eq!(strict.codes(r#"{"result":{"skip_history":true,"delta":true}}"#), [100, 0]);

    let mut rig = Rig::start("");
    assert_eq!(rig.codes(reply), [0; 2]);
    assert!(rig.gateway.logged("unknown field").contains(r#""idempotencyKey""#));
}
