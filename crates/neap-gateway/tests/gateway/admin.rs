use std::io::{BufRead, BufReader, Lines, Read};
use std::process::{ChildStdout, Command, Stdio};

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::cli::run;
use crate::harness::*;

/// A drain waits for each client to close, so a test decides when it ends.
const HELD: &str = "node = 'gw-1'\ndrain.grace = '2m'\n";

fn status(gateway: &Gateway) -> Value {
    let request = http().get(format!("http://{}/admin/status", gateway.api));
    request.header("X-API-Key", "neap-dev").send().unwrap().json().unwrap()
}

fn ask_for_drain(gateway: &Gateway, body: &str) -> reqwest::blocking::Response {
    gateway.post("/admin/drain", body).header("X-API-Key", "neap-dev").send().unwrap()
}

pub(crate) fn cli(gateway: &Gateway, arguments: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_neap-gateway"));
    command.env_clear().env("NEAP_API__ADDRESS", gateway.api.to_string());
    command.arg("--dev").args(arguments.split(' '));
    command
}

/// A running `drain` command.
struct Follower(Process, Lines<BufReader<ChildStdout>>);

impl Follower {
    fn start(gateway: &Gateway, arguments: &str) -> Self {
        let mut command = cli(gateway, arguments);
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let lines = BufReader::new(child.stdout.take().unwrap()).lines();
        Self(Process(child), lines)
    }

    fn line(&mut self) -> String {
        self.1.next().unwrap().unwrap()
    }

    /// The exit code, the last line of output, and standard error.
    fn end(mut self) -> (i32, String, String) {
        let (code, mut errors) = (self.0.exit_code().unwrap(), String::new());
        self.0.0.stderr.take().unwrap().read_to_string(&mut errors).unwrap();
        (code, self.1.map(Result::unwrap).last().unwrap_or_default(), errors)
    }
}

#[test]
fn neither_a_missing_key_nor_a_bad_request_starts_a_drain() {
    let gateway = Gateway::start("");
    assert_eq!(gateway.get(gateway.api, "/admin/status"), 401);
    assert_eq!(gateway.post("/admin/drain", "").send().unwrap().status(), 401);
    assert_eq!(gateway.get(gateway.api, "/admin/drain?api_key=neap-dev"), 405);
    for (body, cause) in [
        (r#"{"deadline":"0s"}"#, "deadline: "),
        (r#"{"deadline":600}"#, "deadline: "),
        (r#"{"rate":-1}"#, "rate: "),
        (r#"{"dealine":"10m"}"#, "dealine"),
        ("[]", "expected a JSON object"),
    ] {
        let answer = ask_for_drain(&gateway, body);
        assert_eq!(answer.status(), 400);
        let text = answer.text().unwrap();
        assert!(text.contains(cause), "{text}");
    }
    assert_eq!(run(&mut cli(&gateway, "drain --deadline 10")).0, 2);
    let (code, _, errors) = run(cli(&gateway, "drain").env("NEAP_API__KEY", "wrong"));
    assert!(code == 1 && errors.contains("another api.key"), "{errors}");
    assert_eq!(gateway.get(gateway.api, "/readyz"), 200);
}

#[test]
fn status_describes_a_serving_node() {
    let gateway = Gateway::start(HELD);
    let _client = Client::open(&gateway).join("a");
    let mut status = status(&gateway);
    assert!(status["uptime"].take().is_u64() && status["instance"].take().is_u64());
    let expected = json!({
        "node": "gw-1", "version": env!("CARGO_PKG_VERSION"), "uptime": null, "state": "serving",
        "connections": 1, "engine": {"kind": "memory"}, "drain": null, "instance": null,
        "busiest": {"publications": [], "deliveries": [], "bytes": []},
    });
    assert_eq!(status, expected);

    let (code, output, _) = run(&mut cli(&gateway, "status"));
    assert_eq!(code, 0);
    assert!(output.starts_with("node         gw-1\n"), "{output}");
    assert!(output.ends_with("serving\nconnections  1\nengine       memory\n"), "{output}");
}

#[test]
fn drain_uses_its_deadline_and_rate_and_returns_when_the_node_has_gone() {
    let mut gateway = Gateway::start(HELD);
    let mut clients = [(); 2].map(|()| Client::open(&gateway).join("a"));
    let mut follower = Follower::start(&gateway, "drain --deadline 10m --rate 40");
    assert_eq!(follower.line(), "draining gw-1: 2 connections, deadline 10m");
    for client in &mut clients {
        assert_eq!(client.rest().1.0, 3001);
    }
    eventually(|| status(&gateway)["drain"]["notified"] == 2);
    let drain = &status(&gateway)["drain"];
    assert_eq!((&drain["deadline"], &drain["planned_rate"]), (&json!(600.0), &json!(40)));
    let output = run(&mut cli(&gateway, "status")).1;
    assert!(
        output.contains("draining\n") && output.contains("2 of 2 notified, 0 left"),
        "{output}"
    );
    while !follower.line().contains("0/2 gone, 40/s") {}

    drop(clients);
    let (code, last, errors) = follower.end();
    assert_eq!((code, errors.as_str()), (0, ""));
    assert!(last.ends_with("2 of 2 notified, 2 left, 0 forced"), "{last}");
    assert_eq!(run(&mut cli(&gateway, "status")).0, 1);
    gateway.report();
}

#[test]
fn a_drain_that_is_over_at_once_is_still_a_success() {
    let mut gateway = Gateway::start(HELD);
    let (code, output, _) = run(&mut cli(&gateway, "drain"));
    assert!(code == 0 && output.contains("gw-1 has stopped"), "{output}");
    gateway.report();
}

#[test]
fn a_running_drain_is_followed_and_keeps_its_settings() {
    let mut gateway = Gateway::start(&format!("{HELD}drain.deadline = '20m'"));
    let client = Client::open(&gateway).join("a");
    for expected in [true, false] {
        let answer: Value = ask_for_drain(&gateway, "").json().unwrap();
        assert_eq!((&answer["started"], &answer["state"]), (&json!(expected), &json!("draining")));
    }
    let mut follower = Follower::start(&gateway, "drain --deadline 1s");
    assert_eq!(follower.line(), "gw-1 is already draining, with deadline 20m; following that");
    drop(client);
    let (code, _, errors) = follower.end();
    assert!(code == 0 && errors.contains("keeps its deadline"), "{errors}");
    gateway.report();
}

#[test]
fn a_node_that_dies_in_its_drain_is_exit_code_1() {
    let gateway = Gateway::start(HELD);
    let _client = Client::open(&gateway).join("a");
    let mut follower = Follower::start(&gateway, "drain --deadline 10m");
    follower.line();
    gateway.signal(Signal::KILL);
    let (code, _, errors) = follower.end();
    assert!(code == 1 && errors.contains("lost gw-1 before its drain was over"), "{errors}");
}

#[test]
fn the_report_is_printed_after_a_drain_that_outlasts_the_configured_deadline() {
    let mut gateway = Gateway::start(&format!("{HELD}drain.deadline = '1ms'"));
    let client = Client::open(&gateway).join("a");
    ask_for_drain(&gateway, r#"{"deadline":"10m"}"#);
    eventually(|| status(&gateway)["drain"]["notified"] == 1);
    drop(client);
    assert!(gateway.report().contains("1 notified"));
}

#[test]
fn shed_moves_the_surplus_off_and_the_node_serves_on() {
    let gateway = Gateway::start("node = 'gw-1'\ndrain.grace = '200ms'\ndrain.settle = '200ms'");
    let mut clients: Vec<_> = (0..5).map(|_| Client::open(&gateway).join("a")).collect();
    let shed =
        |body| gateway.post("/admin/shed", body).header("X-API-Key", "neap-dev").send().unwrap();
    assert_eq!(gateway.post("/admin/shed", "").send().unwrap().status(), 401);
    assert_eq!([r#"{"too":1}"#, r#"{"to":-1}"#].map(|body| shed(body).status()), [400; 2]);
    let (code, last, _) = Follower::start(&gateway, "shed").end();
    assert_eq!((code, &*last), (0, "nothing to shed: 5 connections, and the target is 5"));

    let (code, last, _) = Follower::start(&gateway, "shed --to 2").end();
    assert!(code == 0 && last.starts_with("gw-1 has sent 3 away"), "{last}");
    assert_eq!(
        status(&gateway)["shed"],
        json!({"number": 2, "state": "reached", "from": 5, "to": 2, "moved": 3})
    );
    gateway.publish("a", json!(1));
    let mut codes: Vec<_> =
        clients.iter_mut().map(|it| it.next().err().map(|(code, _)| code)).collect();
    codes.sort();
    assert_eq!(codes, [None, None, Some(3001), Some(3001), Some(3001)]);
    assert_eq!(gateway.get(gateway.api, "/readyz"), 200);
}

#[test]
fn a_client_is_sent_away_at_its_maximum_age() {
    let gateway = Gateway::start("clients.max_age = '2s'");
    assert_eq!(Client::open(&gateway).rest().1.0, 3001);
    assert_eq!(gateway.get(gateway.api, "/readyz"), 200);
}
