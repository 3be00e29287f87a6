//! What an operator can see: traces, examples in the log, positions and the busiest channels.

use std::io::{BufRead, BufReader, Lines};
use std::process::{ChildStdout, Stdio};

use serde_json::{Value, json};

use crate::admin::cli;
use crate::chat::token;
use crate::harness::{Client, Gateway, Process, http, publish};

/// A running `trace` command.
pub(crate) struct Trace {
    lines: Lines<BufReader<ChildStdout>>,
    seen: String,
    _process: Process,
}

impl Trace {
    pub(crate) fn start(gateway: &Gateway, arguments: &str) -> Self {
        let mut command = cli(gateway, &format!("trace {arguments}"));
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let note = BufReader::new(child.stderr.as_mut().unwrap()).lines().next().unwrap().unwrap();
        assert!(note.starts_with("tracing"), "{note}");
        let lines = BufReader::new(child.stdout.take().unwrap()).lines();
        Self { lines, seen: String::new(), _process: Process(child) }
    }

    /// Waits for the next line that holds `text`.
    pub(crate) fn line_with(&mut self, text: &str) -> String {
        let mut lines = self.lines.by_ref().map(Result::unwrap).inspect(|line| {
            println!("{line}");
            self.seen += line;
        });
        lines.find(|line| line.contains(text)).unwrap()
    }
}

/// Logs in, subscribes, and returns the replies to both.
pub(crate) fn enter(client: &mut Client, claims: Value, channel: &str) -> [Value; 2] {
    client.send(json!({"id": 1, "connect": {"token": token(&claims)}}));
    let connected = client.next().unwrap();
    client.send(json!({"id": 2, "subscribe": {"channel": channel}}));
    [connected, client.next().unwrap()]
}

fn result(gateway: &Gateway, method: &str, request: Value) -> Value {
    gateway.call(method, request.to_string()).send().unwrap().json::<Value>().unwrap()["result"]
        .take()
}

#[test]
fn a_trace_finds_an_expired_token_a_refused_subscription_and_a_slow_reader() {
    let gateway = Gateway::start("clients.max_queue = '64KiB'\n[channels.namespaces.closed]");
    let mut trace = Trace::start(&gateway, "--user ann");
    enter(&mut Client::open(&gateway), json!({"sub": "bob"}), "closed:a");

    let expired = token(&json!({"sub": "ann", "exp": 1}));
    let mut refused = Client::open(&gateway);
    refused.send(json!({"id": 1, "connect": {"token": expired}}));
    assert!(trace.line_with("a token has expired").contains("address=127.0.0.1"));

    let mut ann = Client::narrow(&gateway);
    enter(&mut ann, json!({"sub": "ann"}), "closed:a");
    trace.line_with("login");
    assert!(trace.line_with("allow_subscribe_for_client").contains(r#"channel="closed:a""#));
    trace.line_with("error 103");

    (0..100).for_each(|_| gateway.publish("#ann", "private".repeat(1000).into()));
    trace.line_with("publish, from the backend");
    trace.line_with("offset 1, 7002 bytes");
    trace.line_with("a client reads too slowly (clients.max_queue)");
    trace.line_with("3008 slow");
    for hidden in ["bob", "private", "eyJ"] {
        assert!(!trace.seen.contains(hidden), "{hidden}");
    }
}

#[test]
fn a_channels_trace_shows_payloads_on_request_and_keeps_text_on_its_line() {
    let gateway = Gateway::start("");
    let mut trace = Trace::start(&gateway, "--channel news --payloads");
    let mut client = Client::open(&gateway);
    enter(&mut client, json!({"sub": "two\nlines"}), "news");
    assert!(trace.line_with("subscribed at offset 0").contains(r#"user="two\nlines""#));
    client.send(publish(3, "other", "elsewhere".into()));
    client.send(publish(4, "news", "hello".into()));
    assert!(trace.line_with("delivery").ends_with(r#"payload="hello""#));
    drop(client);
    trace.line_with("the subscription ended with its connection");
    assert!(!trace.seen.contains("elsewhere"));
}

#[test]
fn a_trace_shows_a_foreign_subscription_token_and_what_the_backend_was_answered() {
    let gateway = Gateway::start("");
    let mut trace = Trace::start(&gateway, "--channel news --json");
    let mut client = Client::open(&gateway);
    enter(&mut client, json!({"sub": "ann\u{9b}"}), "other");
    let foreign = token(&json!({"sub": "bob", "channel": "news"}));
    client.send(json!({"id": 3, "subscribe": {"channel": "news", "token": foreign}}));
    assert!(trace.line_with("for another user, client or channel").contains(r"ann\u009b"));
    trace.line_with("closing the connection: 3500");

    gateway.publish("news", 1.into());
    trace.line_with("the backend was given offset 1");
}

#[test]
fn a_trace_says_when_a_node_has_not_had_it() {
    let gateway = Gateway::start("");
    let fetch = |id: &Value| -> Value {
        let request = gateway.post("/admin/trace", json!({"user": "ann", "id": id}).to_string());
        request.header("X-API-Key", "neap-dev").send().unwrap().json().unwrap()
    };
    let first = fetch(&Value::Null);
    let answers = [fetch(&first["id"]), fetch(&"0".repeat(32).into()), first];
    assert_eq!(answers.map(|mut it| it["interrupted"].take()), [false, true, false]);
}

#[test]
fn a_trace_needs_the_key_and_exactly_one_name() {
    let gateway = Gateway::start("");
    let status = |body: &str, key| {
        gateway.post("/admin/trace", body).header("X-API-Key", key).send().unwrap().status()
    };
    assert_eq!(status(r#"{"user":"ann"}"#, "wrong"), 401);
    for body in
        ["{}", r#"{"user":""}"#, r#"{"user":"a","channel":"b"}"#, r#"{"user":"a","id":"b"}"#]
    {
        assert_eq!(status(body, "neap-dev"), 400, "{body}");
    }
}

#[test]
fn a_logged_refusal_names_its_user_client_channel_and_address() {
    let mut gateway = Gateway::start("clients.max_queue = '4KiB'\n[channels.namespaces.closed]");
    let [connected, _] = enter(&mut Client::open(&gateway), json!({"sub": "ann"}), "closed:a");
    let client = connected["connect"]["client"].as_str().unwrap();
    let example = format!(r#"user="ann" client={client} channel="closed:a" address=127.0.0.1"#);
    assert!(gateway.logged("forbids subscribing").ends_with(&example));

    let mut members = [(); 8].map(|()| Client::open(&gateway));
    for member in &mut members {
        enter(member, json!({"sub": "bob", "info": "x".repeat(900)}), "room");
    }
    members[7].send(json!({"id": 3, "presence": {"channel": "room"}}));
    let line = gateway.logged("a presence reply would not fit");
    assert!(line.contains(r#"user="bob""#) && line.contains(r#"channel="room""#), "{line}");
}

#[test]
fn the_errors_of_a_call_are_logged_with_its_traceparent() {
    let mut gateway = Gateway::start("");
    let traceparent = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";
    let calls = [
        ("publish", json!({"channel": "no:a", "data": 1})),
        ("broadcast", json!({"channels": ["a", "no:a"], "data": 1})),
        (
            "batch",
            json!({"commands": [
                {"publish": {"channel": "a", "data": {"error": {"code": 1, "message": "a payload"}}}},
                {"history": {"channel": "a", "limit": -1}},
                {"broadcast": {"channels": ["no:a"], "data": 1}},
            ]}),
        ),
    ];
    for (method, request) in calls {
        gateway
            .call(method, request.to_string())
            .header("traceparent", traceparent)
            .send()
            .unwrap();
        let line = gateway.logged(traceparent);
        assert!(line.contains(method) && line.contains("102 unknown channel"), "{line}");
    }
}

#[test]
fn positions_the_busiest_channels_and_each_namespaces_traffic_are_shown() {
    let gateway = Gateway::start("[channels.namespaces.news]\nallow_subscribe_for_client = true");
    let mut readers = [(); 3].map(|()| Client::open(&gateway));
    readers.iter_mut().for_each(|it| drop(enter(it, json!({"sub": "ann"}), "news:a")));
    ["news:a", "unread", "unread"]
        .into_iter()
        .for_each(|channel| gateway.publish(channel, 1.into()));
    readers.iter_mut().for_each(|reader| drop(reader.next().unwrap()));

    let found = result(&gateway, "connections", json!({"user": "ann"}));
    let connection = found["connections"].as_object().unwrap().values().next().unwrap();
    assert_eq!(
        (&connection["state"]["channels"]["news:a"]["offset"], &connection["queued_bytes"]),
        (&json!(1), &json!(0))
    );

    let busiest = result(&gateway, "busiest_channels", json!({"limit": 1}));
    let first = ["publications", "deliveries", "bytes"].map(|list| &busiest[list][0]["channel"]);
    assert_eq!(first, ["unread", "news:a", "news:a"]);
    let status = String::from_utf8(cli(&gateway, "status").output().unwrap().stdout).unwrap();
    assert!(status.contains("delivered    news:a "), "{status}");

    let metrics =
        http().get(format!("http://{}/metrics", gateway.api)).send().unwrap().text().unwrap();
    for series in
        [r#"publications_total{namespace=""} 2"#, r#"deliveries_total{namespace="news"} 3"#]
    {
        assert!(metrics.contains(&format!("neap_namespace_{series}\n")), "{metrics}");
    }
}
