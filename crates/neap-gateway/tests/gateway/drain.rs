use std::net::TcpStream;
use std::thread;

use rustix::process::Signal;
use serde_json::{Value, json};
use tungstenite::protocol::Role;
use tungstenite::{Message, WebSocket};

use crate::harness::*;

/// Leaves a loaded machine time to read before anything is forced.
const UNHURRIED: &str = "[drain]\ngrace = '20s'\nsettle = '20s'\ndeadline = '10m'\n";

fn notice() -> (u16, String) {
    (3001, "shutdown".into())
}

/// Publishes numbers to `channel` without waiting for replies, until the socket fails.
fn keep_sending(client: &Client, channel: &'static str) -> thread::JoinHandle<()> {
    let stream = client.socket.get_ref().try_clone().unwrap();
    let mut socket = WebSocket::from_raw_socket(stream, Role::Client, None);
    let message = move |n| Message::text(publish(n, channel, json!(n)).to_string());
    thread::spawn(move || {
        (1..).find(|&n| socket.send(message(n)).is_err());
    })
}

fn hang_up(client: Client, sender: thread::JoinHandle<()>) {
    let _ = client.socket.get_ref().shutdown(std::net::Shutdown::Both);
    sender.join().unwrap();
}

#[test]
fn ctrl_c_gives_every_client_the_notice_then_the_report_and_exit_code_0() {
    let mut gateway = Gateway::start("");
    let clients = [Client::open(&gateway).join("a"), Client::open(&gateway)];
    gateway.signal(Signal::INT);
    for mut client in clients {
        assert_eq!(client.rest(), (vec![], notice()));
    }
    let report = gateway.report();
    assert!(report.contains("2 notified"), "{report}");
}

#[test]
fn readiness_fails_first_while_clients_and_the_api_are_still_served() {
    let mut gateway = Gateway::start(&format!("{UNHURRIED}announce = '2m'"));
    for address in [gateway.address, gateway.api] {
        assert_eq!(gateway.get(address, "/readyz"), 200);
    }
    gateway.signal(Signal::TERM);
    eventually(|| gateway.get(gateway.api, "/readyz") == 503);
    assert_eq!(gateway.get(gateway.address, "/readyz"), 503);
    assert_eq!(gateway.get(gateway.api, "/healthz"), 200);

    let mut client = Client::open(&gateway).join("a");
    gateway.publish("a", json!(1));
    assert_eq!(data(&client.next().unwrap()), Some(&json!(1)));

    gateway.signal(Signal::TERM);
    assert_eq!(client.rest(), (vec![], notice()));
    drop(client);
    gateway.report();
}

#[test]
fn a_slow_reader_that_is_still_sending_gets_its_500_kb_and_then_the_notice() {
    let mut gateway = Gateway::start(&format!("clients.max_queue = '8MiB'\n{UNHURRIED}"));
    let mut slow = Client::narrow(&gateway).join("a");
    // The kernel takes some, so that at least 500 KB stay in the gateway.
    for n in 0..70 {
        gateway.publish("a", json!([n, "x".repeat(10_000)]));
    }
    // Each command takes the slow client's loop a turn, and 20 turns deliver all of the above.
    let mut witness = Client::open(&gateway).join("b");
    let sender = keep_sending(&slow, "b");
    for _ in 0..20 {
        witness.next().unwrap();
    }

    gateway.signal(Signal::TERM);
    assert_eq!(witness.rest().1, notice());
    drop(witness);
    eventually(|| TcpStream::connect(gateway.address).is_err());

    let (replies, close) = slow.rest();
    assert!(replies.iter().filter_map(data).map(|data| data[0].clone()).eq(0..70));
    assert_eq!(close, notice());
    hang_up(slow, sender);
    let report = gateway.report();
    assert!(report.contains("0 forced"), "{report}");
}

#[test]
fn a_publish_that_crosses_the_drain_is_answered_or_not_executed() {
    let limits = "clients = { max_queue = '64MiB', max_command_rate = 0 }";
    // One loop and a low rate, so that the witness gets its notice well after the sender.
    let settings = format!("threads = 1\n{limits}\n{UNHURRIED}rate = 2");
    let mut gateway = Gateway::start(&settings);
    let mut client = Client::open(&gateway).join("unused");
    let mut witness = Client::open(&gateway).join("a");
    let sender = keep_sending(&client, "a");
    let mut answers: Vec<Value> = (0..100).map(|_| client.next().unwrap()).collect();
    gateway.signal(Signal::TERM);
    let (rest, close) = client.rest();
    answers.extend(rest);
    assert_eq!(close, notice());
    hang_up(client, sender);

    let (pushes, _) = witness.rest();
    assert_eq!(pushes.len(), answers.len());
    for (push, answer) in pushes.iter().zip(answers) {
        assert_eq!(answer, json!({"id": data(push), "publish": {}}));
    }
    drop(witness);
    gateway.report();
}

#[test]
fn peers_that_never_close_are_forced_and_the_exit_code_is_still_0() {
    let mut gateway = Gateway::start("drain.grace = '100ms'");
    let _deaf = Client::open(&gateway).join("a");
    let _stalled_api_caller = TcpStream::connect(gateway.api).unwrap();
    gateway.signal(Signal::TERM);
    let report = gateway.report();
    assert!(report.contains("1 forced"), "{report}");
}

#[test]
fn the_notice_does_not_overtake_acknowledged_publications() {
    // A small queue makes each publication a broadcast of its own, so that the loop falls behind.
    let settings = format!("threads = 1\nclients.max_queue = '16KiB'\n{UNHURRIED}rate = 0");
    let mut gateway = Gateway::start(&settings);
    let clients: Vec<_> = (0..600).map(|_| Client::open(&gateway).join("a")).collect();
    for n in 0..10 {
        gateway.publish("a", json!([n, "x".repeat(4080)]));
    }
    gateway.signal(Signal::TERM);
    for mut client in clients {
        let (pushes, close) = client.rest();
        assert_eq!((pushes.len(), close), (10, notice()));
    }
    gateway.report();
}

#[test]
fn output_that_nobody_reads_does_not_hold_up_the_exit() {
    let (mut process, _unread) = Gateway::clogged("");
    process.signal(Signal::TERM);
    assert_eq!(process.exit_code(), Some(0));
}
