//! What moves, and what does not.

use std::io::Write;
use std::thread;

use rustix::process::Signal;
use serde_json::json;

use super::{Site, assert_served};
use crate::harness::{Client, data, eventually};
use crate::mock::Mock;
use crate::peer::{Peer, both_listeners, dial, exchange, handshake};
use crate::signing::{call, log_in, member, present, signed_in};
use crate::transports::{certify, secure};

const ROOM: &str = "[channels.namespaces.room]
presence = true
join_leave = true
force_push_join_leave = true
allow_subscribe_for_client = true";

#[test]
fn every_transport_moves_to_other_settings_and_another_number_of_loops() {
    let (site, listeners) = (Site::new(), both_listeners("proxy_protocol = true"));
    let (mut old, [web, tcp]) = site.serve_on(&listeners);
    let proxied = |address| {
        let mut stream = dial(address);
        stream.write_all(b"PROXY TCP4 192.0.2.1 192.0.2.2 7 80\r\n").unwrap();
        stream
    };
    let peers = [Peer::json(proxied(web)), Peer::protobuf(proxied(web)), Peer::tcp(proxied(tcp))];
    let mut peers = peers.map(|peer| peer.join("a"));

    let new = site.serve("threads = 3");
    assert!(old.report().starts_with("handed over 3 connections"));
    new.publish("a", json!(1));
    assert_eq!(peers.each_mut().map(Peer::payload), [b"1"; 3]);
    assert_served(&new, &mut Client::over(dial(web)).join("b"), "b");
    std::net::TcpStream::connect(tcp).unwrap_err();
}

#[test]
fn a_client_moves_in_the_middle_of_a_frame_or_of_its_handshake() {
    let site = Site::new();
    let old = site.serve("");
    let mut halfway = Client::open(&old).join("a");
    let command = br#"{"id":3,"subscribe":{"channel":"b"}}"#;
    let frame = [&[0x81, 0x80 | command.len() as u8, 0, 0, 0, 0], &command[..]].concat();
    halfway.socket.get_mut().write_all(&frame[..20]).unwrap();
    let (mut shaking, request) = (dial(old.address), handshake("", ""));
    shaking.write_all(&request.as_bytes()[..40]).unwrap();
    // It is accepted after the other, and by the same thread.
    let mut later = Client::open(&old).join("c");

    let new = site.replace(old, "", 3);
    halfway.socket.get_mut().write_all(&frame[20..]).unwrap();
    assert!(halfway.next().unwrap()["subscribe"].is_object());
    assert_served(&new, &mut halfway, "b");
    assert_eq!(exchange(&mut shaking, &request[40..]).0, 101);
    assert_served(&new, &mut later, "c");
}

#[test]
fn unsent_output_moves() {
    let site = Site::new();
    let old = site.serve("");
    let mut slow = Client::narrow(&old).join("a");
    // The kernel takes some, so that at least 500 KB stay in the gateway.
    (0..70).for_each(|n| old.publish("a", json!([n, "x".repeat(10_000)])));
    let new = site.replace(old, "", 1);
    new.publish("a", json!([70]));
    for n in 0..=70 {
        let push = slow.next().unwrap();
        assert_eq!(
            (&data(&push).unwrap()[0], &push["push"]["pub"]["offset"]),
            (&json!(n), &json!(n + 1))
        );
    }
}

#[test]
fn a_backend_call_finishes_first_while_deliveries_go_on() {
    let (site, backend) = (Site::new(), Mock::start());
    let settings = backend.urls("rpc") + "backend.timeout = '1m'\nlog_level = 'debug'";
    let mut old = site.serve(&settings);
    let (mut caller, mut listener) = (Client::open(&old).join("a"), Client::open(&old).join("b"));
    caller.send(json!({"id": 3, "rpc": {"data": 1}}));
    let waiting = backend.expect("rpc");
    let new = thread::scope(|scope| {
        let new = scope.spawn(|| site.serve(&settings));
        old.logged("busy connections have stopped reading");
        caller.send(json!({"id": 4, "subscribe": {"channel": "c"}}));
        assert_served(&old, &mut listener, "b");
        waiting.allow(json!({"data": 2}));
        new.join().unwrap()
    });
    assert!(old.report().starts_with("handed over 2 connections"));
    assert_eq!(caller.next().unwrap(), json!({"id": 3, "rpc": {"data": 2}}));
    assert_eq!(caller.next().unwrap()["id"], 4);
    assert_served(&new, &mut caller, "c");

    // It was published after the bulk had been copied.
    assert_eq!(
        call(&new, "history", json!({"channel": "b", "limit": -1}))["publications"][0]["offset"],
        1
    );
}

#[test]
fn presence_devices_blocks_and_keys_move_and_nobody_hears_of_it() {
    let (site, backend) = (Site::new(), Mock::start());
    let settings = backend.urls("events") + "backend.timeout = '1m'\n" + ROOM;
    let old = site.serve(&settings);
    let (mut ann, ann_id) = member(&old, "ann", "room:1");
    assert_eq!(ann.next().unwrap()["push"]["join"]["info"]["client"], ann_id);
    let undelivered = backend.expect("events").json()["events"].take();
    let publication = json!({"channel": "other", "data": 1, "idempotency_key": "k"});
    let first = call(&old, "publish", publication.clone());
    call(&old, "disconnect", json!({"user": "eve", "block_for": 600}));
    // The backend has refused the batch, and holds its repeat.
    let _held = backend.expect("events");

    let new = site.replace(old, &settings, 1);
    assert_eq!(json!(backend.expect("events").accept()), undelivered);
    assert_eq!(present(&new, "room:1").unwrap(), [ann_id.as_str()]);
    assert_eq!(call(&new, "publish", publication), first);
    assert_eq!(log_in(&mut Client::open(&new), "eve", "phone"), Err(3503));
    assert_served(&new, &mut ann, "#ann");

    let _again = signed_in(&new, "ann", "phone");
    assert_eq!(ann.rest(), (vec![], (3504, "connection limit".into())));
    eventually(|| present(&new, "room:1").unwrap().is_empty());
}

#[test]
fn tls_is_drained_and_recovers_and_only_the_last_process_writes_a_snapshot() {
    let site = Site::new();
    let (tls, trusted) = certify(site.0.path(), "a");
    let settings = format!("drain = {{ grace = '1m', deadline = '10m' }}\n[[listeners]]\n{tls}");
    let mut old = site.serve(&settings);
    let mut peer = Peer::json(secure(dial(old.address), &trusted)).join("a");
    let before = call(&old, "publish", json!({"channel": "a", "data": 1}));

    let mut new = site.serve(&settings);
    // Its client has kept its connection to the old process alive.
    let forwarded = call(&old, "publish", json!({"channel": "a", "data": 2}));
    assert_eq!((&forwarded["epoch"], &forwarded["offset"]), (&before["epoch"], &json!(2)));
    assert_eq!((peer.payload(), peer.next()), (b"1".into(), Err(3001)));
    drop(peer);
    assert!(old.report().contains("1 notified"));
    assert!(!site.path("snapshot").exists());

    let since = json!({"epoch": before["epoch"], "offset": 1});
    let missed = call(&new, "history", json!({"channel": "a", "since": since, "limit": -1}));
    assert_eq!(missed["publications"], json!([{"data": 2, "offset": 2}]));
    assert_eq!(present(&new, "a").unwrap(), [""; 0]);
    new.signal(Signal::TERM);
    new.report();
    assert_eq!(call(&site.serve(&settings), "history", json!({"channel": "a"}))["offset"], 2);
}

#[test]
fn pings_go_on() {
    let (site, settings) = (Site::new(), "clients = { ping_interval = '2s', pong_timeout = '1s' }");
    let old = site.serve(settings);
    let mut client = Client::open(&old).join("a");
    assert_eq!(client.next().unwrap(), json!({}));
    client.send("{}");
    let _new = site.replace(old, settings, 1);
    assert_eq!(client.rest(), (vec![json!({})], (3012, "no pong".into())));
}
