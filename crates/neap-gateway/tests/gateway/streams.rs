//! HTTP streams and server-sent events, with their commands in `POST /emulation`.

use std::io::{BufRead, BufReader, Lines, Read, Write};
use std::net::SocketAddr;

use reqwest::blocking::Response;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::{Gateway, data, http, publish};
use crate::peer::{dial, exchange};
use crate::upgrade::Site;

const FIRST: &str = "{\"id\":1,\"connect\":{}}\n{\"id\":2,\"subscribe\":{\"channel\":\"news\"}}";
const CONNECT_URL: &str = "/connection/sse?cf_connect=%7B%22id%22:1,%22connect%22:%7B%7D%7D";

/// A JSON client that has subscribed to `news`.
pub(crate) struct Stream {
    lines: Lines<BufReader<Response>>,
    prefix: &'static str,
    terms: Value,
}

impl Stream {
    pub(crate) fn request(gateway: &Gateway, transport: &str) -> Response {
        let url = format!("http://{}/connection/{transport}", gateway.address);
        http().post(url).body(FIRST).send().unwrap()
    }

    pub(crate) fn open(gateway: &Gateway, transport: &str) -> Self {
        let lines =
            BufReader::new(Self::request(gateway, transport).error_for_status().unwrap()).lines();
        let prefix = if transport == "sse" { "data: " } else { "" };
        let mut stream = Self { lines, prefix, terms: Value::Null };
        stream.terms = stream.next()["connect"].take();
        assert!(stream.next()["subscribe"].is_object());
        stream
    }

    /// The next reply that is no join or leave.
    pub(crate) fn next(&mut self) -> Value {
        let lines = self.lines.by_ref().map(Result::unwrap).filter(|line| !line.is_empty());
        lines
            .inspect(|line| assert!(self.prefix.is_empty() || !line.contains('\r'), "{line:?}"))
            .map(|line| {
                serde_json::from_str::<Value>(line.strip_prefix(self.prefix).unwrap()).unwrap()
            })
            .find(|reply| reply["push"]["join"].is_null() && reply["push"]["leave"].is_null())
            .expect("the stream ended")
    }

    fn envelope(&self, commands: impl ToString) -> Value {
        json!({"node": self.terms["node"], "session": self.terms["session"], "data": commands.to_string()})
    }

    /// A command that is posted to `address` is answered on the stream.
    #[track_caller]
    pub(crate) fn assert_served_through(&mut self, address: SocketAddr) {
        let command = json!({"id": 9, "presence_stats": {"channel": "news"}});
        assert_eq!(post(address, self.envelope(command)), 204);
        assert!(self.next()["presence_stats"].is_object());
    }
}

fn post(address: SocketAddr, body: impl ToString) -> u16 {
    let request = http().post(format!("http://{address}/emulation")).body(body.to_string());
    request.send().unwrap().status().as_u16()
}

pub(crate) fn raw_post(body: &Value) -> String {
    format!("POST /emulation HTTP/1.1\r\nContent-Length: {}\r\n\r\n{body}", body.to_string().len())
}

#[test]
fn a_stream_gets_publications_and_replies_and_is_told_of_a_drain() {
    for (transport, listener) in [("sse", ""), ("http_stream", "[[listeners]]\napi = true")] {
        let mut gateway = Gateway::start(listener);
        let mut stream = Stream::open(&gateway, transport);
        assert_ne!(stream.terms["session"], stream.terms["client"]);
        let body = "{\"channel\":\"news\",\"data\":[1,\r\r\n2]}";
        gateway.call("publish", body).send().unwrap();
        assert_eq!(data(&stream.next()), Some(&json!([1, 2])));
        stream.assert_served_through(gateway.address);
        let found: Value = gateway.call("info", "{}").send().unwrap().json().unwrap();
        assert_eq!(found["result"]["nodes"][0]["uid"], stream.terms["node"]);

        gateway.signal(Signal::TERM);
        assert_eq!(stream.next()["push"]["disconnect"]["code"], 3001);
        assert!(stream.lines.all(|line| line.unwrap().is_empty()), "the body ends cleanly");
        gateway.report();
    }
}

#[test]
fn only_the_secret_reaches_a_stream_and_a_bad_post_is_told_why() {
    let gateway = Gateway::start("clients.max_message = '1KiB'");
    let mut stream = Stream::open(&gateway, "sse");
    let with = |key: &str, value: &Value| {
        let mut envelope = stream.envelope(publish(5, "news", json!("forged")));
        envelope[key] = value.clone();
        envelope
    };
    for (body, status) in [
        (with("session", &stream.terms["client"]), 204),
        (with("node", &stream.terms["client"]), 404),
        (with("session", &json!("")), 404),
        (with("data", &json!("")), 400),
        (with("data", &json!({"id": 1})), 400),
        (with("data", &json!("x".repeat(1025))), 413),
        (with("data", &json!("x".repeat(4000))), 413),
    ] {
        assert_eq!(post(gateway.address, &body), status, "{body}");
    }
    stream.assert_served_through(gateway.address);
}

#[test]
fn a_request_is_checked_for_its_origin_method_and_commands() {
    let gateway = Gateway::start("clients.allowed_origins = ['https://app.test']");
    let (app, allowed) = ("Origin: https://app.test\r\n", "Allow-Origin: https://app.test\r\n");
    let preflight = format!("{app}Access-Control-Request-Headers: content-type\r\n");
    let publishing = format!("{CONNECT_URL}%0A%7B%22id%22:2,%22publish%22:%7B%7D%7D");
    for (line, headers, status, expected) in [
        (format!("GET {CONNECT_URL}"), app, 200, allowed),
        (format!("GET {CONNECT_URL}"), "", 200, "X-Accel-Buffering: no"),
        (format!("GET {CONNECT_URL}"), "Origin: https://other.test\r\n", 403, ""),
        (format!("GET {CONNECT_URL}"), "Sec-Fetch-Site: cross-site\r\n", 403, ""),
        (format!("GET {publishing}"), "", 400, ""),
        ("GET /connection/sse".into(), app, 400, allowed),
        ("GET /connection/http_stream".into(), "", 405, "Allow: POST, OPTIONS"),
        ("OPTIONS /emulation".into(), &preflight, 204, "Allow-Headers: content-type"),
        ("POST /emulation".into(), "Origin: https://other.test\r\n", 403, ""),
    ] {
        let request = format!("{line} HTTP/1.1\r\nHost: chat.test\r\n{headers}\r\n");
        let (got, head) = exchange(&mut dial(gateway.address), &request);
        assert!(got == status && head.contains(expected), "{request}{head}");
        assert!(status != 403 || !head.contains("Access-Control"), "{head}");
    }
    let only_websocket = Gateway::start("clients.transports = ['websocket']");
    assert_eq!(Stream::request(&only_websocket, "sse").status(), 404);
    assert_eq!(post(only_websocket.address, "{}"), 404);
}

#[test]
fn a_long_body_is_refused_on_a_path_that_takes_none() {
    let gateway = Gateway::start("");
    for line in ["POST /", "GET /nowhere", "GET /connection/websocket"] {
        for (length, is_refused) in [(65_536, false), (65_537, true), (99_999_999_999_u64, true)] {
            let request = format!("{line} HTTP/1.1\r\nHost: a\r\nContent-Length: {length}\r\n\r\n");
            let (status, head) = exchange(&mut dial(gateway.address), &request);
            assert_eq!(status == 413, is_refused, "{request}{head}");
        }
    }
}

#[test]
fn a_prefix_moves_the_transports_and_not_the_readiness_check() {
    let gateway = Gateway::start("clients.path_prefix = '/chat/'");
    for (path, status) in [
        (&*format!("/chat{CONNECT_URL}"), 200),
        (&format!("/chatty{CONNECT_URL}"), 404),
        (CONNECT_URL, 404),
        ("/readyz", 200),
    ] {
        assert_eq!(gateway.get(gateway.address, path), status, "{path}");
    }
}

#[test]
fn a_proxy_that_speaks_http_10_gets_no_chunks() {
    let gateway = Gateway::start("");
    let mut socket = dial(gateway.address);
    let (_, head) = exchange(&mut socket, format!("GET {CONNECT_URL} HTTP/1.0\r\n\r\n"));
    assert!(head.starts_with("HTTP/1.1 200") && !head.contains("chunked"), "{head}");
    let mut start = [0; 15];
    socket.read_exact(&mut start).unwrap();
    assert_eq!(&start, b"\r\ndata: {\"id\":1");
}

#[test]
fn a_stream_and_a_half_sent_post_survive_an_upgrade() {
    let site = Site::new();
    let mut gateway = site.serve("");
    let mut streams = ["sse", "http_stream"].map(|transport| Stream::open(&gateway, transport));
    let mut poster = dial(gateway.address);
    for index in 0..2 {
        let request =
            raw_post(&streams[index].envelope(json!({"id": 3, "history": {"channel": "news"}})));
        assert_eq!(exchange(&mut poster, &request).0, 204);
        assert_eq!(streams[index].next()["id"], 3);
        let (start, rest) = request.split_at(request.len() - 10);
        poster.write_all(start.as_bytes()).unwrap();
        gateway = site.replace(gateway, "", 3);
        assert_eq!(exchange(&mut poster, rest).0, 204);
        assert_eq!(streams[index].next()["id"], 3);
        gateway.publish("news", json!(index));
        streams.iter_mut().for_each(|it| assert_eq!(data(&it.next()), Some(&json!(index))));
    }
}

#[test]
fn a_body_that_never_ends_is_cut_off_and_a_late_pong_after_an_upgrade_is_no_fault() {
    let (site, settings) = (Site::new(), "clients.login_timeout = '2s'");
    let old = site.serve(settings);
    let mut stream = Stream::open(&old, "sse");
    let new = site.replace(old, settings, 1);
    let mut poster = dial(new.address);
    assert_eq!(exchange(&mut poster, raw_post(&stream.envelope("{}"))).0, 204);
    stream.assert_served_through(new.address);

    poster.write_all(b"POST /emulation HTTP/1.1\r\nContent-Length: 100\r\n\r\n{").unwrap();
    // The stage's own timeout would answer with 408.
    assert_eq!(poster.read(&mut [0]).unwrap(), 0);
}
