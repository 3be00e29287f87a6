//! TLS connections that move.

use std::io::Write;

use serde_json::json;

use super::Site;
use crate::peer::{Peer, both_listeners, dial, exchange, handshake, typed};
use crate::signing::call;
use crate::streams::raw_post;
use crate::transports::{certify, secure};

fn movable(tls: &str) -> String {
    tls.replace(" }", ", movable = true }")
}

#[test]
fn tls_clients_move_again_and_again_also_to_a_process_with_other_settings() {
    for header in ["", "PROXY TCP4 192.0.2.1 192.0.2.2 7 80\r\n"] {
        let site = Site::new();
        let (tls, trusted) = certify(site.0.path(), "a");
        let settings =
            both_listeners(&format!("{}\nproxy_protocol = {}", movable(&tls), !header.is_empty()));
        let (mut first, [web, tcp]) = site.serve_on(&settings);
        let open = |address| {
            let mut stream = dial(address);
            stream.write_all(header.as_bytes()).unwrap();
            secure(stream, &trusted)
        };
        let mut peers = [Peer::json(open(web)), Peer::tcp(open(tcp))].map(|peer| peer.join("a"));
        let mut between_requests = open(web);
        let node = call(&first, "info", json!({}))["nodes"][0]["uid"].take();
        let post = raw_post(&json!({"node": node, "session": node, "data": "{}"}));
        assert_eq!(exchange(&mut between_requests, post).0, 204);

        let (second, [_, _]) = site.serve_on(&settings);
        assert!(first.report().starts_with("handed over 3 connections"));
        second.publish("a", json!(1));
        assert_eq!(exchange(&mut between_requests, handshake("", "")).0, 101);
        let third = site.replace(second, "", 3);
        third.publish("a", json!(2));
        assert_eq!(peers.each_mut().map(|it| [it.payload(), it.payload()]), [[b"1", b"2"]; 2]);
        peers.into_iter().for_each(|mut peer| {
            peer.send(&typed(json!({"id": 3, "subscribe": {"channel": "b"}})));
            assert!(peer.next().unwrap().subscribe.is_some());
        });
    }
}

#[test]
fn a_connection_to_the_api_moves_with_its_tls() {
    let site = Site::new();
    let (tls, trusted) = certify(site.0.path(), "a");
    let settings = format!("api.{}", movable(&tls));
    let old = site.serve(&settings);
    let (mut caller, request) =
        (secure(dial(old.api), &trusted), "HEAD /healthz HTTP/1.1\r\nHost: a\r\n\r\n");
    assert_eq!(exchange(&mut caller, request).0, 200);
    let second = site.replace(old, &settings, 0);
    let _third = site.replace(second, "", 0);
    assert_eq!(exchange(&mut caller, request).0, 200);
}
