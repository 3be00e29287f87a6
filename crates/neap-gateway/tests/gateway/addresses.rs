//! Listeners that share a port, and what proxies send to them.

use std::io::Write;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::process::Command;

use socket2::{Domain, Socket, Type};

use crate::cli::run;
use crate::harness::*;
use crate::peer::*;

/// A port that is free for IPv4 and IPv6. The socket keeps it from other tests, and does not listen.
fn free_port() -> (u16, Socket) {
    let socket = Socket::new(Domain::IPV6, Type::STREAM, None).unwrap();
    socket.set_reuse_address(true).unwrap();
    socket.bind(&SocketAddr::from((Ipv6Addr::UNSPECIFIED, 0)).into()).unwrap();
    (socket.local_addr().unwrap().as_socket().unwrap().port(), socket)
}

fn listening_on(hosts: &[&str], port: u16) -> (Command, SettingsFile) {
    let each = hosts.iter().map(|host| format!("[[listeners]]\naddress = '{host}:{port}'\n"));
    let (mut command, file) = command(&each.collect::<String>());
    command.env_remove("NEAP_LISTENERS__0__ADDRESS");
    (command, file)
}

fn assert_serves_both(port: u16) {
    for address in [(Ipv4Addr::LOCALHOST, port).into(), (Ipv6Addr::LOCALHOST, port).into()] {
        Peer::json(dial(address)).join("a");
    }
}

#[test]
fn ipv4_and_ipv6_listeners_share_a_port_and_a_lone_ipv6_one_serves_both() {
    let (port, _held) = free_port();
    for hosts in [["0.0.0.0", "[::]"], ["[::]", "0.0.0.0"], ["[::]", "127.0.0.1"]] {
        let (command, _file) = listening_on(&hosts, port);
        let _gateway = Gateway::launch::<2>(command);
        assert_serves_both(port);
    }
    let (command, _file) = listening_on(&["[::]"], port);
    let _gateway = Gateway::launch::<1>(command);
    assert_serves_both(port);
}

#[test]
fn the_api_shares_a_port_with_a_listener_of_the_other_family() {
    let (port, _held) = free_port();
    let (mut command, _file) = listening_on(&["127.0.0.1"], port);
    command.env("NEAP_API__ADDRESS", format!("[::]:{port}"));
    let (gateway, [web]) = Gateway::launch(command);
    assert_eq!(gateway.get((Ipv6Addr::LOCALHOST, port).into(), "/healthz"), 200);
    Peer::json(dial(web)).join("a");
}

#[test]
fn an_upgrade_keeps_both_families_or_says_why_it_cannot() {
    let (pair, lone) = (&["0.0.0.0", "[::]"][..], &["[::]"][..]);
    for (old, new) in [(lone, pair), (pair, lone), (pair, pair)] {
        let ((port, _held), home) = (free_port(), tempfile::tempdir().unwrap());
        let (command, _file) = listening_on(old, port);
        let (mut first, _) = Gateway::launch_in::<1>(home.path(), command);
        first.logged("Ctrl-C drains");
        let (mut command, _file) = listening_on(new, port);
        command.args(["serve", "--takeover"]).env("NEAP_DATA_DIR", home.path());
        if old == new {
            let _second = Gateway::run_in::<2>(home.path(), command);
            first.report();
            assert_serves_both(port);
        } else {
            let (code, _, errors) = run(&mut command);
            assert!(code == 1 && errors.contains("IPv4") && errors.contains("restart"), "{errors}");
            assert_serves_both(port);
        }
    }
}

#[test]
fn addresses_that_overlap_or_are_misspelled_get_the_remedy() {
    let (port, _held) = free_port();
    let (mut command, _file) = listening_on(&["0.0.0.0", "127.0.0.1"], port);
    let (_, _, errors) = run(command.arg("serve"));
    assert!(errors.contains(&format!("overlaps 0.0.0.0:{port}")), "{errors}");
    for host in ["", "localhost", "::"] {
        let (mut command, _file) = listening_on(&[host], port);
        let (_, _, errors) = run(command.arg("check"));
        assert!(errors.contains(r#"such as "0.0.0.0:8000""#), "{errors}");
    }
}

#[test]
fn a_slash_too_many_reaches_the_same_route() {
    let gateway = Gateway::start("");
    for request in
        [handshake("/", ""), handshake("/?a=b", ""), handshake("", "").replace("GET /", "GET //")]
    {
        assert_eq!(exchange(&mut dial(gateway.address), &request).0, 101, "{request}");
    }
    for (path, status) in [("/readyz/", 200), ("/", 200), ("/connection/websocket/x", 404)] {
        assert_eq!(gateway.get(gateway.address, path), status, "{path}");
    }
}

#[test]
fn only_the_schemes_default_port_may_be_added_to_an_origin_or_dropped() {
    let allowed = "clients.allowed_origins = ['https://b.test', 'https://c.test:443']";
    let gateway = Gateway::start(allowed);
    for (origin, host, status) in [
        ("https://a.test:443", "a.test", 101),
        ("wss://a.test", "a.test:443", 101),
        ("HTTPS://A.test", "a.test:443", 101),
        ("ws://[2001:db8::1]:80", "[2001:db8::1]", 101),
        ("https://a.test:8443", "a.test:8443", 101),
        ("https://b.test:443", "a.test", 101),
        ("https://c.test", "a.test", 101),
        ("http://a.test:443", "a.test", 403),
        ("wss://a.test", "a.test:80", 403),
        ("https://a.test:8443", "a.test", 403),
        ("https://a.test", "a.test:8443", 403),
        ("https://b.test:80", "a.test", 403),
        ("http://c.test", "a.test", 403),
    ] {
        let request = handshake("", &format!("Origin: {origin}\r\n")).replace("chat.test", host);
        assert_eq!(exchange(&mut dial(gateway.address), request).0, status, "{origin} at {host}");
    }
}

#[test]
fn a_refused_origin_is_logged_with_both_headers_quoted_and_cut() {
    let mut gateway = Gateway::start("");
    let origin = format!("Origin: https://\"x\t{}\r\n", "y".repeat(9000));
    assert_eq!(exchange(&mut dial(gateway.address), handshake("", &origin)).0, 403);
    let line = gateway.logged("clients.allowed_origins");
    for part in [r#"origin="https://\"x\tyy"#, r#"host="chat.test""#, "have the proxy pass"] {
        assert!(line.contains(part) && line.len() < 1000, "{line}");
    }
}

#[test]
fn a_proxy_that_is_set_up_wrongly_is_logged_with_the_remedy() {
    let proxied = "PROXY TCP4 192.0.2.7 192.0.2.1 50000 443\r\n".to_owned() + &handshake("", "");
    for (listener, request, remedy) in [
        ("", handshake("", "").replace("Upgrade: websocket\r\n", ""), "Upgrade and Connection"),
        ("", proxied, "set proxy_protocol"),
        ("proxy_protocol = true", handshake("", ""), "no PROXY header"),
        (
            "trusted_proxies = ['::ffff:127.0.0.1']",
            handshake("", "X-Real-IP: 192.0.2.7\r\n"),
            "send X-Forwarded-For",
        ),
    ] {
        let (mut gateway, [web, _]) = start_both("", listener);
        let mut stream = dial(web);
        stream.write_all(request.as_bytes()).unwrap();
        stream.shutdown(std::net::Shutdown::Write).unwrap();
        _ = std::io::copy(&mut stream, &mut std::io::sink());
        // The log ends with the process, so a missing line fails the test at once.
        gateway.signal(rustix::process::Signal::TERM);
        gateway.logged(remedy);
    }
}
