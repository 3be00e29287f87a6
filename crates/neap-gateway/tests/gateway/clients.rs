use std::net::TcpStream;
use std::thread;

use serde_json::{Value, json};
use tungstenite::client::IntoClientRequest;
use tungstenite::{Error, HandshakeError};

use crate::harness::*;

#[test]
fn a_publication_reaches_subscribers_as_it_was_spelled_and_names_its_sender() {
    let gateway = Gateway::start("");
    let mut readers = [(); 3].map(|()| Client::open(&gateway).join("a"));
    let mut sender = Client::open(&gateway);
    sender.send(json!({"id": 1, "connect": {}}));
    let id = sender.next().unwrap()["connect"]["client"].take();
    sender
        .send("{\"id\":2,\"publish\":{\"channel\":\"a\",\"data\":{\"z\": 1.50,\n\"é\":\"\\n\"}}}");
    assert_eq!(sender.next(), Ok(json!({"id": 2, "publish": {}})));

    let publication = format!(
        r#"{{"data":{{"z": 1.50,"é":"\n"}},"info":{{"user":"","client":{id}}},"offset":1}}"#
    );
    let expected = format!(r#"{{"push":{{"channel":"a","pub":{publication}}}}}"#);
    for reader in &mut readers {
        assert_eq!(reader.line().unwrap(), expected);
    }
}

#[test]
fn nothing_arrives_between_an_unsubscribe_and_the_next_subscribe() {
    let gateway = Gateway::start("");
    let mut client = Client::open(&gateway).join("a");
    for round in 0..20 {
        client.send(json!({"id": 3, "unsubscribe": {"channel": "a"}}));
        assert_eq!(client.next(), Ok(json!({"id": 3, "unsubscribe": {}})));
        client.send(json!({"id": 4, "subscribe": {"channel": format!("b{round}")}}));
        assert!(client.next().unwrap()["subscribe"].is_object());
        gateway.publish("a", json!("missed"));
        gateway.publish(&format!("b{round}"), json!("marker"));
        assert_eq!(data(&client.next().unwrap()), Some(&json!("marker")));

        // In one message, so that the loop lets go of the channel and wants it again at once.
        let subscribe = json!({"id": 5, "subscribe": {"channel": "a"}});
        let unsubscribe = json!({"id": 5, "unsubscribe": {"channel": "a"}});
        client.send(format!("{subscribe}\n{unsubscribe}\n{subscribe}"));
        for _ in 0..3 {
            assert_eq!(client.next().unwrap()["id"], 5);
        }
        gateway.publish("a", json!(round));
        assert_eq!(data(&client.next().unwrap()), Some(&json!(round)));
    }
}

#[test]
fn everyone_sees_racing_publishers_in_one_order() {
    const CLIENTS: usize = 6;
    const EACH: usize = 200;
    let gateway = Gateway::start("");
    let clients = [(); CLIENTS].map(|()| Client::open(&gateway).join("a"));
    let chat = |(who, mut client): (usize, Client)| {
        thread::spawn(move || {
            (1..=EACH).for_each(|n| client.send(publish(n, "a", json!([who, n]))));
            let replies = (0..(CLIENTS + 1) * EACH).map(|_| client.next().unwrap());
            replies.filter_map(|reply| data(&reply).cloned()).collect::<Vec<Value>>()
        })
    };
    let threads: Vec<_> = clients.into_iter().enumerate().map(chat).collect();
    let seen: Vec<_> = threads.into_iter().map(|thread| thread.join().unwrap()).collect();
    assert!(seen.iter().all(|order| *order == seen[0]));
    for who in 0..CLIENTS {
        let numbers = seen[0].iter().filter(|data| data[0] == who).map(|data| data[1].clone());
        assert!(numbers.eq(1..=EACH));
    }
}

#[test]
fn a_broadcast_that_takes_several_turns_reaches_everyone_who_stays() {
    let gateway = Gateway::start("threads = 1");
    let mut clients: Vec<_> = (0..600).map(|_| Client::open(&gateway).join("a")).collect();
    for n in 0..10 {
        gateway.publish("a", json!(n));
        clients.truncate(clients.len() - 5);
    }
    for client in &mut clients {
        assert!((0..10).all(|n| data(&client.next().unwrap()) == Some(&json!(n))));
    }
}

#[test]
fn a_client_that_stops_reading_is_dropped_and_the_others_miss_nothing() {
    let mut gateway = Gateway::start("clients.max_queue = '128KiB'");
    let mut stuck = Client::narrow(&gateway).join("a");
    let mut healthy = Client::open(&gateway).join("a");
    for n in 0..30 {
        gateway.publish("a", json!([n, "x".repeat(20_000)]));
        assert_eq!(data(&healthy.next().unwrap()).unwrap()[0], n);
    }
    let (replies, close) = stuck.rest();
    assert_eq!(close, (3008, "slow".into()));
    assert!(replies.len() < 30);
    gateway.logged("clients.max_queue");
}

#[test]
fn a_client_is_pinged_until_it_stops_answering() {
    let gateway = Gateway::start("[clients]\nping_interval = '1s'\npong_timeout = '2s'");
    let mut client = Client::open(&gateway);
    client.send(json!({"id": 1, "connect": {}}));
    assert_eq!(client.next().unwrap()["connect"]["ping"], 1);
    assert_eq!(client.line().unwrap(), "{}");
    client.send("{}");
    assert_eq!(client.rest(), (vec![json!({})], (3012, "no pong".into())));
}

#[test]
fn bad_input_closes_that_client_alone() {
    let gateway = Gateway::start("");
    let mut bystander = Client::open(&gateway).join("a");
    for (message, code) in [("not JSON".into(), 3501), (" ".repeat(65_537), 1009)] {
        let mut client = Client::open(&gateway).join("a");
        client.send(message);
        assert_eq!(client.next().unwrap_err().0, code);
    }
    gateway.publish("a", json!(1));
    assert_eq!(data(&bystander.next().unwrap()), Some(&json!(1)));
}

#[test]
fn the_handshake_checks_the_path_the_origin_and_the_encoding() {
    let gateway = Gateway::start("clients.allowed_origins = ['https://*.example.com']");
    let status = |path: &str, name: &'static str, value: &str| {
        let mut request = format!("ws://{}{path}", gateway.address).into_client_request().unwrap();
        request.headers_mut().insert(name, value.parse().unwrap());
        match tungstenite::client(request, TcpStream::connect(gateway.address).unwrap()) {
            Ok((_, response)) => response.status().as_u16(),
            Err(HandshakeError::Failure(Error::Http(response))) => response.status().as_u16(),
            Err(error) => panic!("{error}"),
        }
    };
    let path = "/connection/websocket";
    assert_eq!(status(path, "origin", "https://App.example.com"), 101);
    assert_eq!(status(path, "origin", &format!("http://{}", gateway.address)), 101);
    assert_eq!(status(path, "origin", "https://example.com.example.org"), 403);
    assert_eq!(status(path, "sec-websocket-protocol", "centrifuge-json"), 101);
    assert_eq!(status(path, "sec-websocket-protocol", "centrifuge-protobuf"), 101);
    assert_eq!(status("/connection/websocket?a=b", "x", ""), 101);
    assert_eq!(status("/connection/websocket?a=b&format=protobuf", "x", ""), 101);
    assert_eq!(status("/elsewhere", "x", ""), 404);
    assert_eq!(gateway.get(gateway.address, path), 400);
}

#[test]
fn dev_serves_the_chat_page() {
    let gateway = Gateway::start("");
    for path in ["/", "/chat.js", "/chat.css"] {
        assert_eq!(gateway.get(gateway.address, path), 200);
    }
}
