//! The calls to an HTTP backend.

use std::net::TcpStream;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use aws_lc_rs::hmac;
use axum::response::{IntoResponse, Redirect};
use base64::prelude::*;
use http::StatusCode;
use serde_json::{Value, json};

use crate::harness::{Client, Gateway, eventually, publish};
use crate::mock::Mock;

/// No call times out by accident.
pub(crate) const PATIENT: &str = "backend.timeout = '60s'\n";

pub(crate) fn connected(mut client: Client) -> (Client, Value) {
    client.send(json!({"id": 1, "connect": {}}));
    let id = client.next().unwrap()["connect"]["client"].clone();
    assert!(id.is_string());
    (client, id)
}

pub(crate) fn rpc(id: usize, method: &str) -> Value {
    json!({"id": id, "rpc": {"method": method, "data": id}})
}

pub(crate) fn assert_temporary(client: &mut Client, code: u32) {
    let error = &client.next().unwrap()["error"];
    assert_eq!((&error["code"], &error["temporary"]), (&json!(code), &json!(true)));
}

fn now() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs()
}

fn start(calls: &str, settings: &str) -> (Mock, Gateway) {
    let mock = Mock::start();
    let gateway = Gateway::start(&(mock.urls(calls) + settings));
    (mock, gateway)
}

#[test]
fn a_client_connects_subscribes_publishes_and_calls_through_the_backend() {
    let settings = "backend.include_meta = true
        [channels.namespaces.room]
        subscribe_proxy_enabled = true
        publish_proxy_enabled = true";
    let (mock, gateway) = start("connect subscribe publish rpc", &format!("{PATIENT}{settings}"));
    let mut client = Client::open(&gateway);

    client.send(json!({"id": 1, "connect": {"name": "app", "version": "2", "data": [1]}}));
    let call = mock.expect("connect");
    let id = call.json()["client"].clone();
    let with = |mut fields: Value| {
        let common = json!({"client": id, "transport": "websocket", "protocol": "json",
            "encoding": "json", "ip": "127.0.0.1"});
        fields.as_object_mut().unwrap().extend(common.as_object().unwrap().clone());
        fields
    };
    assert_eq!(call.json(), with(json!({"name": "app", "version": "2", "data": [1]})));
    assert_eq!(call.headers["content-type"], "application/json");
    assert!(!call.headers.contains_key("webhook-signature"));
    call.allow(json!({"user": "ann", "device": "pad", "meta": 5, "data": 6, "channels": ["news"]}));
    let reply = &client.next().unwrap()["connect"];
    assert_eq!((&reply["client"], &reply["data"]), (&id, &json!(6)));
    assert!(reply["subs"]["news"].is_object());

    let signed_in = |mut fields: Value| {
        (fields["user"], fields["device"], fields["meta"]) = ("ann".into(), "pad".into(), 5.into());
        with(fields)
    };
    client.send(json!({"id": 2, "subscribe": {"channel": "room:a", "data": 7}}));
    let call = mock.expect("subscribe");
    assert_eq!(call.json(), signed_in(json!({"channel": "room:a", "data": 7})));
    call.allow(json!({"data": 8}));
    assert_eq!(client.next().unwrap()["subscribe"]["data"], 8);

    client.send(publish(3, "room:a", json!("rude")));
    let call = mock.expect("publish");
    assert_eq!(call.json(), signed_in(json!({"channel": "room:a", "data": "rude"})));
    call.allow(json!({"data": "polite", "tags": {"edited": "yes"}}));
    let both = [client.next().unwrap(), client.next().unwrap()];
    let publication = both.iter().find_map(|reply| reply.pointer("/push/pub")).unwrap();
    assert_eq!(publication["data"], "polite");
    assert_eq!(publication["tags"], json!({"edited": "yes"}));

    client.send(rpc(4, "like"));
    let call = mock.expect("rpc");
    assert_eq!(call.json(), signed_in(json!({"method": "like", "data": 4})));
    call.respond(r#"{"error":{"code":403,"message":"no"}}"#);
    assert_eq!(client.next(), Ok(json!({"id": 4, "error": {"code": 403, "message": "no"}})));

    client.send(rpc(5, "like"));
    mock.expect("rpc").respond(r#"{"disconnect":{"code":4501,"reason":"banned"}}"#);
    assert_eq!(client.next(), Err((4501, "banned".into())));
}

#[test]
fn the_backend_extends_and_ends_a_connection_and_a_subscription() {
    let settings = "[channels.namespaces.room]
        subscribe_proxy_enabled = true
        sub_refresh_proxy_enabled = true";
    let calls = "connect refresh subscribe sub_refresh";
    let (mock, gateway) = start(calls, &format!("{PATIENT}{settings}"));
    let sign_in = |expire_at: u64| {
        let mut client = Client::open(&gateway);
        client.send(json!({"id": 1, "connect": {}}));
        mock.expect("connect").allow(json!({"user": "ann", "expire_at": expire_at, "meta": 1}));
        assert!(client.next().unwrap()["connect"].is_object());
        client
    };

    let mut client = sign_in(now() + 3);
    let call = mock.expect("refresh");
    assert_eq!((&call.json()["user"], call.json().get("meta")), (&json!("ann"), None));
    call.allow(json!({"expire_at": now() + 3}));
    mock.expect("refresh").allow(json!({"expired": true}));
    assert_eq!(client.rest().1.0, 3005);

    let mut client = sign_in(0);
    client.send(json!({"id": 2, "subscribe": {"channel": "room:a"}}));
    mock.expect("subscribe").allow(json!({"expire_at": now() + 3}));
    assert!(client.next().unwrap()["subscribe"].is_object());
    let call = mock.expect("sub_refresh");
    assert_eq!(call.json()["channel"], "room:a");
    call.respond("{}");
    assert_eq!(client.next().unwrap()["push"]["unsubscribe"]["code"], 2501);
}

#[test]
fn payloads_keep_their_spelling_and_are_base64_on_request() {
    let data = r#"{"b": 1.50,"a":"\u00e9",  "n":123456789012345678901234567890}"#;
    for (binary, sent) in [
        (false, format!(r#""data":{data}"#)),
        (true, format!(r#""b64data":"{}""#, BASE64_STANDARD.encode(data))),
    ] {
        let (mock, gateway) = start("rpc", &format!("{PATIENT}backend.binary = {binary}"));
        let (mut client, _) = connected(Client::open(&gateway));
        client.send(format!(r#"{{"id":2,"rpc":{{"data":{data}}}}}"#));
        let call = mock.expect("rpc");
        assert!(call.body.contains(&sent), "{}", call.body);
        assert_eq!(call.json()["encoding"], if binary { "binary" } else { "json" });
        call.respond(format!(r#"{{"result":{{{sent}}}}}"#));
        assert_eq!(client.line(), Ok(format!(r#"{{"id":2,"rpc":{{"data":{data}}}}}"#)));
    }
}

#[test]
fn only_listed_and_well_formed_headers_are_forwarded_and_static_ones_win() {
    let settings = "backend.forward_headers = ['Cookie', 'x-app', 'x-note', 'x-role']
        backend.static_headers = { X-Role = 'gateway' }";
    let (mock, gateway) = start("connect", &format!("{PATIENT}{settings}"));
    let url = format!("ws://{}/connection/websocket", gateway.address).parse().unwrap();
    let request = tungstenite::ClientRequestBuilder::new(url)
        .with_header("COOKIE", "session=1")
        .with_header("x-role", "admin")
        .with_header("x-unlisted", "1");
    let stream = TcpStream::connect(gateway.address).unwrap();
    let mut socket = tungstenite::client(request, stream).unwrap().0;
    let headers = json!({"X-App": "ios", "x-note": "a\r\nx-extra: 1", "x-unlisted": "2"});
    socket.send(json!({"id": 1, "connect": {"headers": headers}}).to_string().into()).unwrap();

    let call = mock.expect("connect");
    let values = |name| call.headers.get_all(name).iter().collect::<Vec<_>>();
    assert_eq!(values("cookie"), ["session=1"]);
    assert_eq!(values("x-app"), ["ios"]);
    assert_eq!(values("x-role"), ["gateway"]);
    for name in ["x-note", "x-extra", "x-unlisted"] {
        assert!(values(name).is_empty(), "{name}");
    }
}

#[test]
fn each_call_is_signed_under_an_id_of_its_own() {
    let secret = BASE64_STANDARD.encode([7; 32]);
    let (mock, gateway) = start("rpc", &format!("{PATIENT}backend.secret = 'whsec_{secret}'"));
    let (mut client, _) = connected(Client::open(&gateway));
    let [first, second] = [2, 3].map(|id| {
        let before = now();
        client.send(rpc(id, "m"));
        let call = mock.expect("rpc");
        let [id, timestamp, signature] = ["id", "timestamp", "signature"]
            .map(|name| call.headers[format!("webhook-{name}")].to_str().unwrap().to_owned());
        assert!((before..=now()).contains(&timestamp.parse().unwrap()));
        let signature = BASE64_STANDARD.decode(signature.strip_prefix("v1,").unwrap()).unwrap();
        let signed = format!("{id}.{timestamp}.{}", call.body);
        let key = hmac::Key::new(hmac::HMAC_SHA256, &[7; 32]);
        hmac::verify(&key, signed.as_bytes(), &signature).unwrap();
        id
    });
    assert_ne!(first, second);
}

#[test]
fn a_bad_answer_or_an_outage_is_a_temporary_error_with_its_cause_in_the_log() {
    let (mock, mut gateway) = start("rpc", PATIENT);
    let (mut client, _) = connected(Client::open(&gateway));
    let good = r#"{"result":{}}"#;
    for response in [
        (StatusCode::CREATED, good).into_response(),
        Redirect::temporary("/elsewhere").into_response(),
        "<html>".into_response(),
        (good.to_owned() + &" ".repeat(1 << 20)).into_response(),
    ] {
        client.send(rpc(2, "m"));
        mock.expect("rpc").respond(response);
        assert_temporary(&mut client, 100);
    }
    assert!(gateway.logged("rpc call failed").contains("status 201"));

    client.send(rpc(3, "m"));
    let _in_flight = mock.expect("rpc");
    drop(mock);
    assert_temporary(&mut client, 100);
}

#[test]
fn a_client_that_gives_up_during_the_connect_call_replaces_nobody() {
    let (mock, gateway) = start("connect", PATIENT);
    let [mut live, mut quitter] = [(); 2].map(|()| Client::open(&gateway));
    let [first, second] = [&mut live, &mut quitter].map(|client| {
        client.send(json!({"id": 1, "connect": {}}));
        let call = mock.expect("connect");
        client.send(publish(2, "a", json!(1)));
        client.send(publish(3, "a", json!(1)));
        call
    });
    first.allow(json!({"user": "ann", "device": "phone"}));
    assert_eq!([(); 3].map(|()| live.next().unwrap()["id"].take()), [1, 2, 3]);

    quitter.socket.close(None).unwrap();
    eventually(|| second.is_cancelled());
    live.send(publish(4, "a", json!(1)));
    assert_eq!(live.next().unwrap()["id"], 4);
}

#[test]
fn a_hanging_backend_times_out() {
    let (_mock, mut gateway) = start("connect", "backend.timeout = '50ms'");
    let mut client = Client::open(&gateway);
    client.send(json!({"id": 1, "connect": {}}));
    assert_temporary(&mut client, 100);
    gateway.logged("backend.timeout");
}

#[test]
fn a_call_ends_with_a_reset_connection_and_gives_up_its_turn() {
    let (mock, gateway) = start("rpc", &format!("{PATIENT}backend.max_in_flight = 1"));
    let [mut first, mut second, mut idle] = [(); 3].map(|()| connected(Client::open(&gateway)).0);
    first.send(rpc(2, "first"));
    let held = mock.expect("rpc");
    second.send(rpc(2, "second"));
    idle.send(publish(2, "news", json!(1)));
    assert_eq!(idle.next(), Ok(json!({"id": 2, "publish": {}})));
    assert!(mock.waiting().is_none());

    socket2::SockRef::from(first.socket.get_ref()).set_linger(Some(Duration::ZERO)).unwrap();
    drop(first);
    eventually(|| held.is_cancelled());
    mock.expect("rpc").allow(json!({"data": 1}));
    assert_eq!(second.next().unwrap()["rpc"]["data"], 1);
}
