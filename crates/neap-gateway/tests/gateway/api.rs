use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use reqwest::blocking::RequestBuilder;
use serde_json::{Value, json};

use crate::harness::*;

const BODY: &str = r#"{"channel":"a","data":1}"#;

fn status(request: RequestBuilder) -> u16 {
    request.send().unwrap().status().as_u16()
}

fn text(request: RequestBuilder) -> String {
    request.send().unwrap().text().unwrap()
}

fn answer(gateway: &Gateway, method: &str, request: Value) -> Value {
    gateway.call(method, request.to_string()).send().unwrap().json().unwrap()
}

#[test]
fn the_key_is_required_and_may_come_in_three_ways() {
    let mut gateway = Gateway::start("");
    let post = || gateway.post("/api/publish", BODY);
    assert_eq!(status(post()), 401);
    assert_eq!(status(post().header("x-api-key", "neap-de")), 401);
    assert_eq!(status(post().header("authorization", "Bearer neap-dev")), 401);
    assert_eq!(status(gateway.post("/api/batch", "{}")), 401);
    assert_eq!(status(post().header("x-api-key", "neap-dev")), 200);
    assert_eq!(status(post().header("authorization", "apikey neap-dev")), 200);
    assert_eq!(status(gateway.post("/api/publish?api_key=neap%2Ddev", BODY)), 200);
    assert_eq!(gateway.get(gateway.api, "/health"), 200);
    assert!(!gateway.logged("api.key").contains("neap-de"));
}

#[test]
fn a_body_from_a_windows_editor_is_published_with_its_tags() {
    let gateway = Gateway::start("");
    let mut client = Client::open(&gateway).join("a");
    let body = "\u{feff}{\r\n\"channel\": \"a\",\r\n\"data\": [\r\n1],\"tags\":{\"k\":\"v\"}}\r\n";
    assert_eq!(status(gateway.call("publish", body)), 200);
    let expected = json!({"data": [1], "offset": 1, "tags": {"k": "v"}});
    assert_eq!(client.next().unwrap()["push"]["pub"], expected);
}

#[test]
fn payloads_keep_their_spelling_through_a_batch_and_history() {
    let gateway = Gateway::start("");
    let mut client = Client::open(&gateway).join("a");
    let payload = "{\"z\": 1.0E400, \"z\":\n\"\\u00e9\"}";
    let batch = format!(r#"{{"commands":[{{"publish":{{"channel":"a","data":{payload}}}}}]}}"#);
    assert_eq!(status(gateway.call("batch", batch)), 200);
    assert!(client.line().unwrap().contains(&payload.replace('\n', "")));
    assert!(text(gateway.call("history", r#"{"channel":"a","limit":1}"#)).contains(payload));

    for b64data in ["/wo=", "IDEK"] {
        answer(&gateway, "publish", json!({"channel": "b", "data": "loses", "b64data": b64data}));
    }
    assert_eq!(
        answer(&gateway, "history", json!({"channel": "b", "limit": -1}))["result"]["publications"],
        json!([
            {"data": null, "b64data": "/wo=", "offset": 1},
            {"data": 1, "b64data": "IDEK", "offset": 2},
        ])
    );
}

#[test]
fn a_retried_broadcast_reaches_only_the_channels_that_it_had_not() {
    let gateway = Gateway::start("");
    let mut client = Client::open(&gateway).join("a");
    let broadcast = |channels: &[&str], data: &str| {
        let request = json!({"channels": channels, "data": data, "idempotency_key": "k"});
        answer(&gateway, "broadcast", request)["result"]["responses"].take()
    };
    let first = broadcast(&["a"], "once");
    gateway.publish("a", json!("between"));
    let second = broadcast(&["a", "b"], "twice");
    assert_eq!(second[0], first[0]);
    assert_eq!(second[1]["result"]["offset"], 1);
    let fleeting = json!({"channel": "a", "data": "last", "skip_history": true});
    assert_eq!(answer(&gateway, "publish", fleeting), json!({"result": {}}));
    for expected in ["once", "between", "last"] {
        assert_eq!(data(&client.next().unwrap()), Some(&json!(expected)));
    }
}

#[test]
fn bad_requests_get_their_codes_and_causes() {
    let gateway = Gateway::start("[channels.namespaces.bare]\nhistory_size = 0");
    let kick = |disconnect| json!({"user": "u", "disconnect": disconnect});
    for (method, request, code, transport_status, cause) in [
        ("publish", json!({"data": 1}), 107, 400, "name"),
        ("publish", json!({"channel": "a"}), 107, 400, "`data`"),
        ("publish", json!({"channel": "a", "b64data": "?"}), 107, 400, "base64"),
        ("publish", json!({"channel": "nowhere:a", "data": 1}), 102, 404, "unknown channel"),
        ("broadcast", json!({"channels": [], "data": 1}), 107, 400, "`channels`"),
        ("subscribe", json!({"user": "u"}), 107, 400, "name"),
        ("subscribe", json!({"user": "u", "channel": "#v"}), 103, 403, "personal"),
        ("subscribe", json!({"user": "u", "channel": "a", "expire_at": 60}), 107, 400, "passed"),
        ("unsubscribe", json!({"user": "u", "channel": "nowhere:a"}), 102, 404, "unknown"),
        ("disconnect", json!({}), 107, 400, "`user`"),
        ("disconnect", json!({"user": "u", "session": "s"}), 107, 400, "`session`"),
        ("disconnect", json!({"user": "", "block_for": 1}), 107, 400, "`block_for`"),
        ("disconnect", kick(json!({"code": 1000})), 107, 400, "3000 to 4999"),
        ("disconnect", kick(json!({"reason": "x".repeat(124)})), 107, 400, "123 bytes"),
        ("disconnect", kick(json!({"reason": "{}"})), 107, 400, "JSON"),
        ("presence", json!({"channel": "bare:a"}), 108, 400, "`presence`"),
        ("presence_stats", json!({"channel": "bare:a"}), 108, 400, "`presence`"),
        ("history", json!({"channel": "bare:a"}), 108, 400, "no history"),
        ("history_remove", json!({"channel": "bare:a"}), 108, 400, "no history"),
        ("history", json!({"channel": "a", "since": {"epoch": "x"}}), 112, 416, "position"),
        ("no_such_method", json!({}), 104, 404, "method"),
    ] {
        let error = answer(&gateway, method, request.clone())["error"].take();
        assert_eq!(error["code"], code, "{method} {request}");
        assert!(error["message"].as_str().unwrap().contains(cause), "{error}");
        let call = gateway.call(method, request.to_string());
        let response = call.header("X-Centrifugo-Error-Mode", "transport").send().unwrap();
        assert_eq!(response.status(), transport_status, "{method} {request}");
        assert_eq!(response.json::<Value>().unwrap(), error);
    }
    for malformed in ["{", "[]", &BODY.repeat(2)] {
        assert_eq!(status(gateway.call("publish", malformed)), 400, "{malformed}");
    }
    assert!(text(gateway.call("publish", r#"{"tags":{"k":1}}"#)).contains("tags.k"));
}

#[test]
fn a_setting_turns_every_error_into_a_status() {
    let gateway = Gateway::start("api.transport_errors = true");
    assert_eq!(status(gateway.call("publish", r#"{"channel":"nowhere:a","data":1}"#)), 404);
    assert_eq!(status(gateway.call("info", "")), 200);
}

#[test]
fn publications_and_bodies_are_accepted_up_to_their_limits() {
    let gateway = Gateway::start("");
    let publish = |bytes| {
        let request = json!({"channel": "a", "b64data": STANDARD.encode(vec![0; bytes])});
        answer(&gateway, "publish", request)
    };
    assert_eq!(publish(256 << 10)["result"]["offset"], 1);
    assert_eq!(publish((256 << 10) + 1)["error"]["code"], 106);

    let padded = |bytes: usize| gateway.call("info", format!("{{}}{}", " ".repeat(bytes - 2)));
    assert_eq!(status(padded(9 << 20)), 200);
    let refused = padded((9 << 20) + 1).send().unwrap();
    assert_eq!(refused.status(), 413);
    assert!(refused.text().unwrap().contains("9437184 bytes"));
}

#[test]
fn a_batch_goes_on_after_a_command_that_fails() {
    let gateway = Gateway::start("");
    let commands = json!([
        {"publish": {"channel": "nowhere:a", "data": 1}},
        {"publish": {"channel": 1}},
        {},
        {"info": {}, "channels": {}},
        {"batch": {}},
        {"info": null, "history_remove": {"channel": "a", "limit": null}},
    ]);
    let replies = answer(&gateway, "batch", json!({"commands": commands}))["replies"].take();
    let (last, failed) = replies.as_array().unwrap().split_last().unwrap();
    let codes: Vec<_> = failed.iter().map(|reply| &reply["error"]["code"]).collect();
    assert_eq!(codes, [102, 107, 107, 107, 104]);
    assert_eq!(*last, json!({"history_remove": {}}));
    assert_eq!(answer(&gateway, "batch", json!({})), json!({"replies": []}));
}

#[test]
fn a_broadcast_and_a_parallel_batch_may_be_longer_than_the_engines_queue() {
    let gateway = Gateway::start("");
    let sent = answer(&gateway, "broadcast", json!({"channels": vec!["a"; 3000], "data": 1}));
    let commands = vec![json!({"publish": {"channel": "a", "data": 1}}); 3000];
    let batch = answer(&gateway, "batch", json!({"commands": commands, "parallel": true}));
    let responses = sent["result"]["responses"].as_array().unwrap();
    let first = responses.iter().map(|it| &it["result"]["offset"]);
    let second = batch["replies"].as_array().unwrap().iter().map(|it| &it["publish"]["offset"]);
    let mut offsets: Vec<_> = first.chain(second).map(Value::as_u64).collect();
    offsets.sort();
    assert!(offsets.into_iter().eq((1..=6000).map(Some)));
}
