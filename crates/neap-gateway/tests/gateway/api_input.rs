//! API requests as other languages write them, and answers that would be too large.

use serde_json::{Value, json};

use crate::backend::connected;
use crate::harness::*;

const MIB: usize = 1 << 20;

fn ask(gateway: &Gateway, method: &str, request: impl ToString) -> (u16, String) {
    let response = gateway.call(method, request.to_string()).send().unwrap();
    (response.status().as_u16(), response.text().unwrap())
}

fn answer(gateway: &Gateway, method: &str, request: impl ToString) -> Value {
    let (status, text) = ask(gateway, method, request);
    assert_eq!(status, 200, "{text}");
    serde_json::from_str(&text).unwrap()
}

fn post_lines(gateway: &Gateway, path: &str, body: impl Into<String>) -> (u16, String) {
    let response = gateway.post(path, body).header("Authorization", "apikey neap-dev").send();
    let response = response.unwrap();
    (response.status().as_u16(), response.text().unwrap())
}

fn lines(gateway: &Gateway, body: impl Into<String>) -> Vec<Value> {
    let (status, text) = post_lines(gateway, "/api", body);
    assert_eq!(status, 200, "{text}");
    text.split('\n').map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn assert_open(client: &mut Client) {
    client.send(json!({"id": 9, "unsubscribe": {"channel": "none"}}));
    assert_eq!(client.next().unwrap()["id"], 9);
}

#[test]
fn a_target_narrows_a_command_in_any_case_and_as_gocent_writes_it() {
    let gateway = Gateway::start("api.strict = true");
    let [(mut spared, spared_id), (mut first, first_id), (mut second, _)] =
        [(); 3].map(|()| connected(Client::open(&gateway)));
    answer(&gateway, "disconnect", json!({"user": "", "Client": first_id}));
    assert_eq!(first.rest().1.0, 3503);
    assert_open(&mut second);

    let notice = json!({"code": 4000, "reason": "bye", "reconnect": false});
    let request = json!({"user": "", "Disconnect": notice, "ClientWhitelist": [spared_id]});
    answer(&gateway, "disconnect", request);
    assert_eq!(second.rest().1.0, 4000);
    assert_open(&mut spared);
}

#[test]
fn a_command_whose_limit_is_misspelt_or_doubled_does_nothing() {
    let gateway = Gateway::start("");
    let mut client = Client::open(&gateway).join("a");
    for (method, request, name) in [
        ("disconnect", json!({"user": "", "client_id": "x"}), "client_id"),
        ("disconnect", json!({"user": "", "client": "", "clinet": "x"}), "clinet"),
        ("disconnect", json!({"user": "", "DeviceID": "x"}), "DeviceID"),
        ("disconnect", json!({"user": "", "white_list": ["x"]}), "white_list"),
        ("disconnect", json!({"user": "", "Session": "x"}), "session"),
        ("unsubscribe", json!({"user": "", "channels": ["b"]}), "channels"),
        ("refresh", json!({"user": "", "expireAt": 5}), "expireAt"),
        ("subscribe", json!({"user": "", "channel": "b", "expired": true}), "expired"),
        ("history_remove", json!({"channel": "a", "limit": 1}), "limit"),
    ] {
        let error = answer(&gateway, method, &request)["error"].take();
        assert_eq!(error["code"], 107, "{request}");
        assert!(error["message"].as_str().unwrap().contains(name), "{error}");
    }
    let (status, text) = ask(&gateway, "disconnect", r#"{"user":"","Client":"x","client":null}"#);
    assert!(status == 400 && text.contains("duplicate field `client`"), "{text}");
    let both = json!({"user": "", "client": "x", "client_id": "x", "deviceId": ""});
    assert_eq!(answer(&gateway, "disconnect", both), json!({"result": {}}));
    gateway.publish("a", json!(1));
    assert_eq!(data(&client.next().unwrap()), Some(&json!(1)));
}

#[test]
fn unknown_fields_are_logged_once_by_name_and_refused_when_strict() {
    let strict = Gateway::start("api.strict = true");
    let repeat = json!({"channel": "a", "data": 1, "idempotencyKey": "k"});
    for (method, request, name) in [
        ("publish", repeat.clone(), "idempotencyKey"),
        ("publish", json!({"channel": "a", "data": 1, "channels": ["b"]}), "channels"),
        ("disconnect", json!({"user": "u", "blockFor": 5}), "blockFor"),
        ("subscribe", json!({"user": "u", "channel": "a", "override": {"x": {}}}), "x"),
        ("presence_stats", json!({"channel": "a", "limit": 1}), "limit"),
        ("batch", json!({"command": []}), "command"),
    ] {
        let (status, text) = ask(&strict, method, request);
        assert_eq!(status, 400, "{text}");
        assert!(text.contains(&format!("\"{name}\"")) && text.contains("api.strict"), "{text}");
    }
    let usual = json!({"channel": "a", "data": 1, "delta": true, "channels": null});
    assert_eq!(answer(&strict, "publish", usual)["result"]["offset"], 1);

    let mut gateway = Gateway::start("");
    for offset in 1..=3 {
        assert_eq!(answer(&gateway, "publish", &repeat)["result"]["offset"], offset);
    }
    answer(&gateway, "info", json!({format!("a\nb{}", "c".repeat(9000)): 1}));
    assert!(gateway.logged("unknown field").contains(r#""idempotencyKey""#));
    let line = gateway.logged("unknown field");
    assert!(line.contains(r#""a\nbccc"#) && line.len() < 400, "{line}");
}

#[test]
fn empty_arrays_and_nulls_are_read_as_php_and_go_mean_them() {
    let gateway = Gateway::start("api.strict = true");
    let mut client = Client::open(&gateway).join("a");
    for (request, expected) in [
        (json!({"channel": "a", "data": [], "tags": []}), json!({"data": [], "offset": 1})),
        (
            json!({"Channel": "a", "Data": null, "Tags": {"K": "v", "k": null}, "version": 2.0}),
            json!({"data": null, "offset": 2, "tags": {"K": "v"}}),
        ),
        (json!({"channel": "a", "b64data": "Ij8_\nPyI=\n"}), json!({"data": "???", "offset": 3})),
    ] {
        answer(&gateway, "publish", request);
        assert_eq!(client.next().unwrap()["push"]["pub"], expected);
    }
    for (method, request) in [
        ("history", json!({"channel": "a", "since": {"offset": null, "epoch": null}})),
        ("disconnect", json!({"user": 42, "disconnect": {"code": null}, "whitelist": {}})),
        (
            "subscribe",
            json!({"user": "u", "channel": "a", "override": {"presence": {"value": null}}}),
        ),
        ("info", json!([])),
        ("channels", json!([])),
    ] {
        assert!(answer(&gateway, method, &request)["result"].is_object(), "{request}");
    }
    let batch = answer(&gateway, "batch", json!({"Commands": [{"Info": []}]}));
    assert!(batch["replies"][0]["info"].is_object(), "{batch}");
}

#[test]
fn a_clients_null_is_the_same_as_leaving_the_field_out() {
    let gateway = Gateway::start("");
    let mut client = Client::open(&gateway);
    client.send(json!({"id": 1, "connect": {"token": null, "subs": null, "headers": null}}));
    assert!(client.next().unwrap()["connect"].is_object());
    client.send(json!({"id": 2, "subscribe": {"channel": "a", "recover": null, "offset": null}}));
    assert!(client.next().unwrap()["subscribe"].is_object());
}

#[test]
fn lines_of_method_and_params_get_a_line_each() {
    let gateway = Gateway::start("");
    let body = "{\"method\":\"publish\",\"params\":{\"channel\":\"a\",\"data\":[\n1]}}\r\n\
        {\"id\":7,\"method\":\"HISTORY\",\"params\":{\"channel\":\"a\",\"limit\":-1}}\n\n\
        {\"method\":\"info\",\"params\":[]}{\"method\":9}\n\
        {\"method\":\"nothing\"}\n{\"method\":\"publish\",\"params\":1}\n\
        {\"params\":{\"channel\":\"a\",\"data\":2}}\n";
    let replies = lines(&gateway, body);
    assert_eq!(replies[0]["result"]["offset"], 1);
    assert_eq!(replies[1]["id"], 7);
    assert_eq!(replies[1]["result"]["publications"], json!([{"data": [1], "offset": 1}]));
    assert!(replies[2..4].iter().all(|reply| reply["result"]["nodes"].is_array()));
    let codes: Vec<_> = replies[4..].iter().map(|reply| &reply["error"]["code"]).collect();
    assert_eq!(codes, [104, 107, 107]);

    let publish = r#"{"method":"publish","params":{"channel":"a","data":3}}"#;
    assert_eq!(gateway.post("/api", publish).send().unwrap().status(), 401);
    for malformed in [String::new(), format!("{publish}\n{{"), format!("[{publish}]")] {
        assert_eq!(post_lines(&gateway, "/api", malformed).0, 400);
    }
    assert_eq!(post_lines(&gateway, "/api", " ".repeat(9 * MIB + 1)).0, 413);
    assert_eq!(lines(&gateway, publish)[0]["result"]["offset"], 2, "a refused body ran in part");
}

#[test]
fn extra_slashes_in_a_route_are_ignored() {
    let gateway = Gateway::start("");
    for path in ["/api/info/", "/api//info", "/api/"] {
        let (status, text) = post_lines(&gateway, path, r#"{"method":"info"}"#);
        assert!(status == 200 && text.contains("nodes"), "{path}: {text}");
        assert_eq!(gateway.post(path, "").send().unwrap().status(), 401, "{path}");
    }
    for path in ["/healthz/", "/readyz/", "/metrics/", "/admin/status/?api_key=neap-dev"] {
        assert_eq!(gateway.get(gateway.api, path), 200, "{path}");
    }
    assert_eq!(gateway.get(gateway.api, "/admin/status/"), 401);
}

/// Fills a channel with about 10 MB, and gives the request that reads it all.
fn long_history(publish: impl Fn(String)) -> Value {
    for _ in 0..40 {
        publish(format!(r#"{{"channel":"a","data":"{}"}}"#, "x".repeat(250_000)));
    }
    json!({"channel": "a", "limit": -1})
}

/// Six of the nine histories fit, and the publication behind them is still made.
fn assert_bounded(text: &str) {
    assert!((60_000_000..64 * MIB).contains(&text.len()), "{} bytes", text.len());
    let end = &text[text.len() - 1000..];
    assert_eq!(end.matches(r#""code":106"#).count(), 3, "{end}");
    assert!(end.rsplit_once("error").unwrap().1.contains("offset"), "{end}");
}

#[test]
fn the_whole_answer_to_a_batch_or_to_lines_is_bounded() {
    let gateway = Gateway::start("");
    let history = long_history(|request| drop(answer(&gateway, "publish", request)));
    let mut calls = vec![("history", history); 9];
    calls.push(("publish", json!({"channel": "b", "data": 1})));
    let commands: Vec<_> = calls.iter().map(|(method, params)| json!({*method: params})).collect();
    assert_bounded(&ask(&gateway, "batch", json!({"commands": commands, "parallel": true})).1);
    let line = |(method, params): &(_, _)| json!({"method": method, "params": params}).to_string();
    assert_bounded(&post_lines(&gateway, "/api", calls.iter().map(line).collect::<String>()).1);
}

#[test]
fn the_answer_to_an_embedded_batch_is_bounded() {
    let directory = tempfile::TempDir::new().unwrap();
    let gateway = crate::embedding::builder(&directory, "").start().unwrap();
    let call = |method, request: String| {
        futures::executor::block_on(gateway.handle().call(method, request)).unwrap()
    };
    let history = long_history(|request| drop(call("publish", request)));
    let mut commands = vec![json!({"history": history}); 9];
    commands.push(json!({"publish": {"channel": "b", "data": 1}}));
    assert_bounded(&call("batch", json!({"commands": commands}).to_string()));
}

#[test]
fn a_list_whose_replies_alone_would_be_too_large_is_refused_whole() {
    let gateway = Gateway::start("");
    let request = format!(r#"{{"data":1,"channels":["a"{}]}}"#, r#","""#.repeat(500_000));
    let (status, text) = ask(&gateway, "broadcast", request);
    assert!(status == 400 && text.contains("500000"), "{status}, {} bytes", text.len());
    assert_eq!(answer(&gateway, "history", json!({"channel": "a"}))["result"]["offset"], 0);
}
