use reqwest::blocking::RequestBuilder;
use serde_json::{Value, json};

use crate::harness::*;

const BODY: &str = r#"{"channel":"a","data":1}"#;

fn status(request: RequestBuilder) -> u16 {
    request.send().unwrap().status().as_u16()
}

#[test]
fn the_key_is_required_and_may_come_in_three_ways() {
    let mut gateway = Gateway::start("");
    let post = || gateway.post("/api/publish", BODY);
    assert_eq!(status(post()), 401);
    assert_eq!(status(post().header("x-api-key", "neap-de")), 401);
    assert_eq!(status(post().header("x-api-key", "neap-dev")), 200);
    assert_eq!(status(post().header("authorization", "apikey neap-dev")), 200);
    assert_eq!(status(gateway.post("/api/publish?api_key=neap%2Ddev", BODY)), 200);
    assert!(!gateway.logged("api.key").contains("neap-de"));
}

#[test]
fn a_body_from_a_windows_editor_is_published_with_its_tags() {
    let gateway = Gateway::start("");
    let mut client = Client::open(&gateway).join("a");
    let body = "\u{feff}{\r\n\"channel\": \"a\",\r\n\"data\": [\r\n1],\"tags\":{\"k\":\"v\"}}\r\n";
    assert_eq!(status(gateway.call("publish", body)), 200);
    assert_eq!(client.next().unwrap()["push"]["pub"], json!({"data": [1], "tags": {"k": "v"}}));
}

#[test]
fn bad_requests_get_their_codes() {
    let gateway = Gateway::start("clients.max_queue = '4KiB'");
    let large = |bytes| json!({"channel": "a", "data": "x".repeat(bytes)}).to_string();
    for (method, body, code, transport_status) in [
        ("publish", r#"{"data":1}"#, 107, 400),
        ("publish", r#"{"channel":"a"}"#, 107, 400),
        ("publish", r#"{"channel":"nowhere:a","data":1}"#, 102, 404),
        ("publish", r#"{"channel":"a","data":1,"idempotency_key":"k"}"#, 108, 400),
        ("publish", &large(1023), 106, 400),
        ("history", BODY, 104, 404),
    ] {
        let answer: Value = gateway.call(method, body).send().unwrap().json().unwrap();
        assert_eq!(answer["error"]["code"], code, "{body}");
        let request = gateway.call(method, body).header("X-Centrifugo-Error-Mode", "transport");
        assert_eq!(status(request), transport_status, "{body}");
    }
    gateway.publish("a", json!("x".repeat(1022)));
    assert_eq!(status(gateway.call("publish", "{")), 400);
    assert_eq!(status(gateway.call("publish", BODY.repeat(2))), 400);
    assert_eq!(status(gateway.call("publish", large(66_600))), 413);
}
