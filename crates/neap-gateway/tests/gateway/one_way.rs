//! The transports whose clients need no SDK, and only receive.

use std::io::{BufRead, BufReader, Lines};

use reqwest::blocking::Response;
use rustix::process::Signal;
use serde_json::{Value, json};
use tungstenite::Message;

use crate::harness::{Client, Gateway, http};
use crate::peer::{dial, exchange};
use crate::upgrade::Site;

const SETTINGS: &str = "channels.default.join_leave = false
channels.default.history_size = 3
channels.namespaces.plain = { history_size = 0, allow_subscribe_for_client = true, allow_subscribe_for_anonymous = true }
clients.transports = ['websocket', 'uni_sse', 'uni_http_stream', 'uni_websocket']
";
const NEWS: &str = r#"{"subs":{"news":{}}}"#;

/// Reads SSE or an HTTP stream.
struct Follower {
    lines: Lines<BufReader<Response>>,
    last_id: String,
}

impl Follower {
    fn request(gateway: &Gateway, transport: &str, body: &str, last_id: &str) -> Response {
        let url = format!("http://{}/connection/{transport}", gateway.address);
        http().post(url).header("Last-Event-ID", last_id).body(body.to_owned()).send().unwrap()
    }

    fn open(gateway: &Gateway, transport: &str, body: &str, last_id: &str) -> Self {
        let response = Self::request(gateway, transport, body, last_id).error_for_status();
        Self { lines: BufReader::new(response.unwrap()).lines(), last_id: String::new() }
    }

    fn next(&mut self) -> Value {
        loop {
            let line = self.lines.next().expect("the stream ended").unwrap();
            if let Some(id) = line.strip_prefix("id: ") {
                self.last_id = id.into();
            } else if !matches!(&*line, "" | ":") {
                return serde_json::from_str(line.trim_start_matches("data: ")).unwrap();
            }
        }
    }
}

fn websocket(gateway: &Gateway, query: &str) -> tungstenite::WebSocket<std::net::TcpStream> {
    let url = format!("ws://{}/connection/uni_websocket{query}", gateway.address);
    tungstenite::client(url, dial(gateway.address)).unwrap().0
}

fn publication(channel: &str, offset: u64) -> Value {
    json!({"channel": channel, "pub": {"data": offset, "offset": offset}})
}

#[test]
fn each_transport_gets_bare_pushes_across_an_upgrade_and_is_told_of_a_drain() {
    let site = Site::new();
    let old = site.serve(SETTINGS);
    let mut streams = ["uni_sse", "uni_http_stream"].map(|it| Follower::open(&old, it, NEWS, ""));
    let mut sockets =
        ["", "?cf_connect=%7B%22subs%22:%7B%22news%22:%7B%7D%7D%7D"].map(|it| websocket(&old, it));
    sockets[0].send(Message::text(NEWS)).unwrap();
    let mut next = || {
        let messages = sockets.iter_mut().map(|it| it.read().unwrap().into_data());
        let messages = messages.map(|text| serde_json::from_slice::<Value>(&text).unwrap());
        Vec::from_iter(streams.iter_mut().map(Follower::next).chain(messages))
    };
    for first in next() {
        let terms = &first["connect"];
        assert!(first["id"].is_null() && terms["pong"].is_null() && terms["session"].is_null());
        assert_eq!(
            (&terms["ping"], &terms["subs"]["news"]["recoverable"]),
            (&json!(25), &json!(true))
        );
    }

    let mut new = site.replace(old, SETTINGS, 4);
    let commands = [1, 2].map(|data| json!({"publish": {"channel": "news", "data": data}}));
    new.call("batch", json!({"commands": commands}).to_string()).send().unwrap();
    for offset in 1..=2 {
        assert_eq!(next(), vec![publication("news", offset); 4]);
    }
    new.signal(Signal::TERM);
    assert_eq!(
        next(),
        vec![json!({"disconnect": {"code": 3001, "reason": "shutdown", "reconnect": true}}); 4]
    );
    assert!(streams[0].last_id.ends_with(".2"), "{}", streams[0].last_id);
    for mut socket in sockets {
        assert!(
            matches!(socket.read(), Ok(Message::Close(Some(it))) if u16::from(it.code) == 3001)
        );
    }
    new.report();
}

#[test]
fn sse_resumes_after_any_event_without_a_gap_or_says_that_it_could_not() {
    let gateway = Gateway::start(SETTINGS);
    let request = r#"{"subs":{"a":{},"b":{},"plain:c":{}}}"#;
    let resume = |id: &str| {
        let mut follower = Follower::open(&gateway, "uni_sse", request, id);
        let subs = follower.next()["connect"]["subs"].take();
        let outcome = |name| ["was_recovering", "recovered"].map(|key| subs[name][key] == true);
        (follower, ["a", "b", "plain:c"].map(outcome))
    };
    let (recovered, lost) = ([true, true], [true, false]);
    let (first, outcomes) = resume("");
    assert_eq!(outcomes, [[false; 2]; 3]);

    // Each connection is cut after one more event of the recovery.
    let missed = [("a", 1), ("a", 2), ("b", 1)];
    missed.iter().for_each(|&(channel, offset)| gateway.publish(channel, json!(offset)));
    let mut id = resume(&first.last_id).0.last_id;
    for (channel, offset) in missed {
        let (mut follower, outcomes) = resume(&id);
        assert_eq!(outcomes, [recovered, recovered, lost]);
        assert_eq!(follower.next(), publication(channel, offset));
        id = follower.last_id;
    }

    (3..=6).for_each(|offset| gateway.publish("a", json!(offset)));
    let (mut follower, outcomes) = resume(&format!("{id}&gone%3Aa=abcdefgh.1"));
    assert_eq!(outcomes, [lost, recovered, lost]);
    assert_eq!(follower.next()["channel"], "gone:a");
    gateway.publish("a", json!(7));
    assert_eq!(follower.next(), publication("a", 7));
}

#[test]
fn a_resume_neither_rewinds_nor_overflows_the_queue_with_its_ids() {
    let settings =
        "clients.transports = ['uni_sse']\nchannels.default = { join_leave = false, rewind = 2 }";
    let gateway = Gateway::start(settings);
    let channels = Vec::from_iter((0..100).map(|number| format!("channel-{number:025}")));
    let request = json!({"subs": Value::from_iter(channels.iter().map(|it| (it, json!({}))))});
    let mut first = Follower::open(&gateway, "uni_sse", &request.to_string(), "");
    first.next();
    // The last channel does not fit into the id.
    let missed = channels[..10].iter().chain(channels.last());
    let broadcast = json!({"broadcast": {"channels": Vec::from_iter(missed), "data": 1}});
    gateway.call("batch", json!({"commands": vec![broadcast; 1000]}).to_string()).send().unwrap();

    let query = url::form_urlencoded::byte_serialize(first.last_id.as_bytes()).collect::<String>();
    let path = format!("uni_sse?last_event_id={query}");
    let mut resumed = Follower::open(&gateway, &path, &request.to_string(), "");
    let subs = resumed.next()["connect"]["subs"].take();
    let recovered =
        Vec::from_iter(channels[..10].iter().filter(|&it| subs[it]["recovered"] == true));
    assert!((1..10).contains(&recovered.len()) && subs[&channels[99]]["recovered"].is_null());
    gateway.publish(&channels[20], json!(1));
    for channel in recovered {
        (1..=1000).for_each(|offset| {
            assert_eq!(
                resumed.next(),
                json!({"channel": channel, "pub": {"data": 1, "offset": offset}})
            );
        });
    }
    assert_eq!(resumed.next(), publication(&channels[20], 1));
}

#[test]
fn a_full_node_refuses_sse_with_an_event_that_keeps_its_id() {
    let gateway = Gateway::start(&format!("{SETTINGS}clients.max_connections = 1"));
    let _only = Client::open(&gateway).join("news");
    let mut refused = Follower::open(&gateway, "uni_sse", NEWS, "1:news=abcdefgh.7");
    assert_eq!(refused.next()["disconnect"]["code"], 3013);
    assert_eq!(refused.last_id, "1:news=abcdefgh.7");
    assert_eq!(Follower::request(&gateway, "uni_http_stream", NEWS, "").status(), 503);
}

#[test]
fn a_bad_request_is_told_why_and_no_command_is_run() {
    let gateway = Gateway::start(SETTINGS);
    for (body, id, cause) in [
        ("{", "", "EOF while parsing"),
        ("[]", "", "expected a JSON object"),
        ("{} {}", "", "more follows"),
        ("{}", "17", "Last-Event-ID"),
    ] {
        let response = Follower::request(&gateway, "uni_sse", body, id);
        assert!(response.status() == 400 && response.text().unwrap().contains(cause), "{body}");
    }
    let mut follower = Follower::open(&gateway, "uni_http_stream", r#"{"token":"x"}"#, "");
    assert_eq!(follower.next()["disconnect"]["code"], 3500);
    let foreign =
        "GET /connection/uni_sse HTTP/1.1\r\nHost: a\r\nSec-Fetch-Site: cross-site\r\n\r\n";
    assert_eq!(exchange(&mut dial(gateway.address), foreign).0, 403);
    assert_eq!(Follower::request(&Gateway::start(""), "uni_sse", NEWS, "").status(), 404);

    let mut socket = websocket(&gateway, "");
    socket.send(Message::text(NEWS)).unwrap();
    socket.read().unwrap();
    socket
        .send(Message::text(crate::harness::publish(2, "news", json!("no")).to_string()))
        .unwrap();
    socket.send(Message::Ping("".into())).unwrap();
    assert!(socket.read().unwrap().is_pong());
    gateway.publish("news", json!(1));
    let text = socket.read().unwrap().into_data();
    assert_eq!(serde_json::from_slice::<Value>(&text).unwrap(), publication("news", 1));
}

#[test]
fn a_ping_needs_no_answer_beyond_a_pong_frame() {
    let pings = "clients.ping_interval = '1s'\nclients.pong_timeout = '900ms'";
    let gateway = Gateway::start(&format!("{SETTINGS}{pings}"));
    let mut follower = Follower::open(&gateway, "uni_sse", "", "");
    let mut socket = websocket(&gateway, "?cf_connect=null");
    assert!(follower.next()["connect"].is_object() && socket.read().unwrap().is_text());
    for _ in 0..2 {
        assert_eq!(socket.read().unwrap(), Message::text("{}"));
        assert!(socket.read().unwrap().is_ping());
        socket.flush().unwrap();
    }
    assert_eq!([follower.next(), follower.next()], [json!({}), json!({})]);
}
