//! The API's connections: their limits, TLS, the shared port, and their part in a drain.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::*;
use crate::limits::with_descriptors;
use crate::peer::dial;
use crate::transports::{certify, secure};

/// One HTTP connection, which is never replaced behind the test's back.
pub(crate) struct Caller<S = TcpStream>(BufReader<S>);

#[derive(Debug)]
pub(crate) struct Answer {
    pub(crate) status: u16,
    pub(crate) closes: bool,
    pub(crate) body: String,
}

impl Answer {
    pub(crate) fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap()
    }
}

impl Caller {
    pub(crate) fn open(address: SocketAddr) -> Self {
        Self::over(dial(address))
    }

    pub(crate) fn into_websocket(self) -> Client {
        Client::over(self.0.into_inner())
    }
}

impl<S: Read + Write> Caller<S> {
    pub(crate) fn over(stream: S) -> Self {
        Self(BufReader::new(stream))
    }

    pub(crate) fn send(&mut self, text: &str) {
        self.0.get_mut().write_all(text.as_bytes()).unwrap();
    }

    pub(crate) fn answer(&mut self) -> Answer {
        let lines = self.0.by_ref().lines().map(|line| line.unwrap().to_lowercase());
        let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
        let length = head.iter().find_map(|line| line.strip_prefix("content-length: "));
        let mut body = vec![0; length.expect("the connection has ended").parse().unwrap()];
        self.0.read_exact(&mut body).unwrap();
        Answer {
            status: head[0][9..12].parse().unwrap(),
            closes: head.iter().any(|line| line == "connection: close"),
            body: String::from_utf8(body).unwrap(),
        }
    }

    pub(crate) fn ask(&mut self, request: &str) -> Answer {
        self.send(request);
        self.answer()
    }

    /// Publishes to the channel `a`, and returns the offset.
    pub(crate) fn publish(&mut self) -> u64 {
        self.ask(&publication()).json()["result"]["offset"].as_u64().unwrap()
    }

    pub(crate) fn has_ended(&mut self) -> bool {
        self.0
            .read(&mut [0])
            .map_or_else(|it| it.kind() == std::io::ErrorKind::ConnectionReset, |it| it == 0)
    }
}

fn call(method: &str, body: &Value) -> String {
    let (body, key) = (body.to_string(), "X-API-Key: neap-dev");
    format!("POST /api/{method} HTTP/1.1\r\n{key}\r\nContent-Length: {}\r\n\r\n{body}", body.len())
}

pub(crate) fn publication() -> String {
    call("publish", &json!({"channel": "a", "data": 1}))
}

fn get(path: &str) -> String {
    format!("GET {path} HTTP/1.1\r\nX-API-Key: neap-dev\r\n\r\n")
}

#[test]
fn pipelined_requests_are_answered_in_order_whether_they_wait_or_not() {
    let gateway = Gateway::start("");
    let mut caller = Caller::open(gateway.api);
    let body = r#"{"channel":"a","data":1}"#;
    let chunked = format!(
        "POST /api/publish?api_key=neap%2Ddev HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n\
         4\r\n{}\r\n14\r\n{}\r\n0\r\n\r\n",
        &body[..4],
        &body[4..]
    );
    let wrong_key = publication().replace("neap-dev", "neap-bad");
    caller.send(&[publication(), get("/metrics"), wrong_key, chunked].concat());
    assert_eq!(caller.answer().json()["result"]["offset"], 1);
    assert!(caller.answer().body.contains("neap_publications_total 1\n"));
    assert_eq!(caller.answer().status, 401);
    assert_eq!(caller.answer().json()["result"]["offset"], 2);
}

#[test]
fn a_large_body_is_refused_from_its_head() {
    let gateway = Gateway::start("");
    for (key, length, status) in [("wrong", 9 << 20, 401), ("neap-dev", (9 << 20) + 1, 413)] {
        for expect in ["", "Expect: 100-continue\r\n"] {
            let headers = format!("X-API-Key: {key}\r\n{expect}Content-Length: {length}");
            let mut caller = Caller::open(gateway.api);
            let answer = caller.ask(&format!("POST /api/publish HTTP/1.1\r\n{headers}\r\n\r\n"));
            assert_eq!((answer.status, answer.closes, caller.has_ended()), (status, true, true));
        }
    }
}

#[test]
fn silent_sockets_and_half_requests_harm_nobody() {
    let own_limit = rustix::process::getrlimit(rustix::process::Resource::Nofile);
    let raised = rustix::process::Rlimit { current: own_limit.maximum, ..own_limit };
    rustix::process::setrlimit(rustix::process::Resource::Nofile, raised).unwrap();
    let (gateway, _) = with_descriptors(1024, "");
    let mut backend = Caller::open(gateway.api);
    assert_eq!(backend.publish(), 1);
    let mut silent: Vec<_> = (0..1300).map(|_| Caller::open(gateway.api)).collect();
    silent.last_mut().unwrap().send("POST /api/publish HT");

    assert_eq!(Caller::open(gateway.api).publish(), 2);
    assert_eq!(backend.publish(), 3);
    let _clients: Vec<_> = (0..300).map(|_| Client::open(&gateway).join("b")).collect();
    assert!(silent[0].has_ended());
    // All this was served while the newest still had time, so the others were not just timed out.
    let last = silent.last_mut().unwrap();
    last.send("TP/1.1\r\n\r\n");
    assert_eq!(last.answer().status, 401);
}

#[test]
fn silent_sockets_on_a_client_listener_close_no_caller_that_has_shown_the_key() {
    let (_gateway, address) = with_descriptors(256, "[[listeners]]\napi = true");
    // They outnumber the spare descriptors, so accepting would stop if they were not counted.
    let mut backends: Vec<_> = (0..40).map(|_| Caller::open(address)).collect();
    backends.iter_mut().for_each(|backend| _ = backend.publish());
    let request = publication();
    let (start, rest) = request.split_at(request.len() - 1);
    backends[0].send(start);
    let mut silent: Vec<_> = (0..200).map(|_| Caller::open(address)).collect();

    assert_eq!(Caller::open(address).publish(), 41);
    assert!(silent[0].has_ended());
    assert_eq!(backends[0].ask(rest).json()["result"]["offset"], 42);
    assert_eq!(backends[1].publish(), 43);
    backends.remove(2).into_websocket().join("a");

    // Each gives its place back, or these would use up all of them.
    for offset in 44..244 {
        assert_eq!(Caller::open(address).publish(), offset);
    }
}

#[test]
fn its_connections_are_no_clients() {
    let mut gateway = Gateway::start("drain.grace = '2m'");
    let mut callers = [(); 3].map(|()| Caller::open(gateway.api));
    callers[1]
        .send("POST /api/publish HTTP/1.1\r\nX-API-Key: neap-dev\r\nContent-Length: 9\r\n\r\n");
    assert_eq!(callers[0].publish(), 1);
    let page = callers[0].ask(&get("/metrics")).body;
    for name in
        ["connections", "connections_opened_total", "received_bytes_total", "sent_bytes_total"]
    {
        assert!(page.contains(&format!("\nneap_{name} 0\n")), "{name} in {page}");
    }

    let mut client = Client::open(&gateway).join("b");
    gateway.signal(Signal::TERM);
    assert_eq!(client.rest().1.0, 3001);
    let status = Caller::open(gateway.api).ask(&get("/admin/status")).json();
    assert_eq!((&status["connections"], &status["drain"]["connections"]), (&json!(1), &json!(1)));
    assert_eq!(callers[0].ask(&get("/readyz")).status, 503);
    assert_eq!(callers[0].publish(), 2);

    drop(client);
    gateway.report();
    assert!(callers.iter_mut().all(Caller::has_ended));
}

#[test]
fn a_long_batch_lets_its_loop_serve_others() {
    let gateway = Gateway::start("threads = 1");
    let publish = |channel| json!({"publish": {"channel": channel, "data": 1}});
    let channels = [vec!["first"], vec!["a"; 50_000], vec!["last"]].concat();
    let commands: Vec<_> = channels.iter().copied().map(publish).collect();
    let requests = [
        call("batch", &json!({"commands": commands})),
        call("broadcast", &json!({"channels": channels, "data": 1})),
    ];
    let (mut client, mut other) = (Client::open(&gateway).join("first"), Caller::open(gateway.api));
    for (done, request) in requests.iter().enumerate() {
        let mut caller = Caller::open(gateway.api);
        caller.send(request);
        assert!(data(&client.next().unwrap()).is_some());
        let last = other.ask(&call("history", &json!({"channel": "last"}))).json();
        assert_eq!(last["result"]["offset"].as_u64().unwrap_or_default(), done as u64, "{last}");
        assert_eq!(caller.answer().status, 200);
    }
}

#[test]
fn with_tls_it_renews_its_certificate_and_the_command_line_trusts_only_that() {
    let home = tempfile::tempdir().unwrap();
    let (tls, first) = certify(home.path(), "a");
    let (serve, file) = command(&format!("api.{tls}"));
    let (mut gateway, [_]) = Gateway::launch(serve);
    let (api, with_tls) = (gateway.api, |at, trusted| Caller::over(secure(dial(at), trusted)));
    let cli = |name: &str| {
        let (mut command, _file) = command(&fs::read_to_string(&file).unwrap());
        let output = command.env("NEAP_API__ADDRESS", api.to_string()).arg(name).output().unwrap();
        (output.status.success(), String::from_utf8(output.stderr).unwrap())
    };
    let mut early = with_tls(api, &first);
    assert_eq!(early.publish(), 1);
    assert_eq!(cli("status"), (true, String::new()));

    let (tls, second) = certify(home.path(), "b");
    fs::write(&file, format!("api.{tls}")).unwrap();
    let (is_reached, error) = cli("status");
    assert!(!is_reached && error.contains("send the gateway SIGHUP"), "{error}");
    assert!(gateway.reload().contains("reloaded"));
    assert_eq!((early.publish(), with_tls(api, &second).publish()), (2, 3));
    assert_eq!(cli("drain"), (true, String::new()));
    assert!(!gateway.rest_of_log().contains("need a restart"));
}

#[test]
fn a_client_listener_serves_calls_only_if_it_is_set_to() {
    let settings = "[[listeners]]\napi = true\n[[listeners]]\naddress = '127.0.0.1:0'";
    let (serve, _file) = command(settings);
    let (gateway, [shared, plain]) = Gateway::launch(serve);
    assert_eq!(Caller::open(plain).ask(&publication()).status, 405);
    for (request, status) in [
        (publication().replace("neap-dev", "neap-bad"), 401),
        (get("/admin/status"), 404),
        (get("/metrics"), 404),
        (get("/readyz"), 200),
    ] {
        let mut caller = Caller::open(shared);
        let answer = caller.ask(&request);
        assert_eq!((answer.status, answer.closes, caller.has_ended()), (status, true, true));
    }

    // The request and the answer are both above what a client may send or have queued.
    let (mut caller, large) = (Caller::open(shared), "x".repeat(250_000));
    for _ in 0..60 {
        caller.ask(&call("publish", &json!({"channel": "large", "data": large})));
    }
    let history = caller.ask(&call("history", &json!({"channel": "large", "limit": -1})));
    assert!(history.body.len() > 60 * large.len(), "{}", history.body.len());

    let mut client = caller.into_websocket().join("a");
    gateway.publish("a", json!(7));
    assert_eq!(data(&client.next().unwrap()), Some(&json!(7)));
}

#[test]
fn the_dashboard_is_told_the_end_of_a_drain_in_a_complete_body() {
    let mut gateway = Gateway::start("drain.grace = '2m'");
    let mut client = Client::open(&gateway).join("a");
    let url = format!("http://{}/dashboard/drain-end", gateway.api);
    let end = http().get(url).header("X-API-Key", "neap-dev").send().unwrap();
    gateway.signal(Signal::TERM);
    client.rest();
    drop(client);
    let drain: Value = end.json().unwrap();
    assert_eq!((&drain["connections"], &drain["left"]), (&json!(1), &json!(1)), "{drain}");
    gateway.report();
}
