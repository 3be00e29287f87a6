//! The client's request, and what it makes of the reply.

use std::time::Duration;

use neap_channel::MemoryChannel;
use neap_codec::websocket::{ConnectError, Endpoint, EndpointError, WebSocket, WriteError};
use proptest::prelude::*;

use crate::peer::*;
use crate::support::{failure, read_sizes, receive_split, seeded, text_output};

fn request_for(endpoint: &Endpoint) -> String {
    text_output(&mut MemoryChannel::new((WebSocket::connect(endpoint), Echo::default())))
}

#[test]
fn a_url_gives_the_address_and_the_request() {
    for (url, address, target, host) in [
        ("ws://a.example", "a.example:80", "/", "a.example"),
        (" WS://a.example:80?b=c\n", "a.example:80", "/?b=c", "a.example"),
        ("wss://a.example/x/%20?b", "a.example:443", "/x/%20?b", "a.example"),
        ("wss://a.example:80/", "a.example:80", "/", "a.example:80"),
        ("ws://[::1]:9001/x", "[::1]:9001", "/x", "[::1]:9001"),
    ] {
        let endpoint = Endpoint::parse(url).unwrap();
        assert_eq!(endpoint.address(), address);
        assert_eq!(endpoint.is_secure(), url.starts_with("wss"));
        let request = request_for(&endpoint);
        let start = format!("GET {target} HTTP/1.1\r\nHost: {host}\r\n");
        assert!(request.starts_with(&start), "{request}");
    }
    let endpoint = Endpoint::new("[::1]:81", "/x?y").unwrap();
    assert_eq!(endpoint.host(), "::1");
    assert!(request_for(&endpoint).starts_with("GET /x?y HTTP/1.1\r\nHost: [::1]:81\r\n"));
    assert_ne!(request_for(&endpoint), request_for(&endpoint), "the key is repeated");
}

#[test]
fn what_would_corrupt_the_request_is_refused() {
    use EndpointError::*;
    let good = || Endpoint::new("a", "/").unwrap();
    for (endpoint, error) in [
        (Endpoint::parse("http://a/"), BadScheme),
        (Endpoint::parse("a:80"), BadScheme),
        (Endpoint::parse("ws://:80/"), BadHost),
        (Endpoint::parse("ws://a:65536/"), BadHost),
        (Endpoint::parse("ws://me:secret@a/"), Credentials),
        (Endpoint::parse("ws://a/#b"), Fragment),
        (Endpoint::new("a/b", "/"), BadHost),
        (Endpoint::new("a", "/\r\nX: y"), Malformed("invalid uri character".into())),
        (good().header("a b", ""), BadHeaderName("a b".into())),
        (good().header("A", "b\r\nC: d"), BadHeaderValue("A".into())),
        (good().header("HOST", "b"), ReservedHeader("HOST".into())),
        (good().header("Sec-WebSocket-Key", ""), ReservedHeader("Sec-WebSocket-Key".into())),
        (good().protocol("a, b"), BadProtocol("a, b".into())),
    ] {
        assert_eq!(endpoint.unwrap_err(), error);
    }
}

#[test]
fn debug_output_has_no_credentials() {
    let endpoint = Endpoint::new("a", "/?secret").unwrap().header("Cookie", "secret").unwrap();
    assert!(!format!("{:?}", WebSocket::connect(&endpoint)).contains("secret"));
}

#[test]
fn the_handler_becomes_active_with_the_reply_and_reads_what_follows_at_every_split() {
    for at in 1..160 {
        let (mut client, echo, reply) = connecting();
        let input = [reply.as_bytes(), b"\x8a\x02hi"].concat();
        let (start, rest) = input.split_at(at.min(input.len()));
        client.receive(start);
        assert!(at >= reply.len() || echo.notes().is_empty());
        client.receive(rest);
        assert_eq!(echo.notes(), ["active", "pong hi"], "split at {at}");
        client.advance(Duration::from_secs(3600));
        assert!(!client.is_output_closed());
    }
}

#[test]
fn replies_as_servers_and_proxies_write_them_are_accepted() {
    for (from, to) in [
        ("Connection: Upgrade", "connection: keep-alive, UPGRADE"),
        ("Upgrade: websocket", "upgrade:WebSocket "),
        (" Switching Protocols", ""),
        ("HTTP", "HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\n\r\nHTTP"),
        ("\r\n", "\n"),
    ] {
        let (mut client, echo, reply) = connecting();
        receive_split(&mut client, reply.replacen(from, to, 1).as_bytes(), &[1]);
        assert_eq!(echo.notes(), ["active"], "{to:?}");
        act(&mut client, |cx| {
            assert_eq!(cx.stage().protocol(), None);
            Ok(())
        });
        assert!(!client.is_output_closed() && client.close_reason().is_none());
    }
}

#[test]
fn each_bad_reply_gets_its_cause_and_never_reaches_the_handler() {
    use ConnectError::*;
    let with = |lines: &str| format!("=\r\n{lines}\r\n");
    for (from, to, error) in [
        ("101", "403".into(), Refused(403)),
        ("101 Switching Protocols", "302 Found\r\nbad header".into(), Refused(302)),
        ("HTTP/1.1", "SSH-2.0".into(), Malformed("invalid HTTP version".into())),
        ("websocket", "h2c".into(), NoUpgradeHeader),
        ("Connection: Upgrade", "Connection: close".into(), NoConnectionHeader),
        ("Accept: ", "Accept: A".into(), BadAccept),
        ("Accept: ", "Except: ".into(), BadAccept),
        ("=\r\n", with("Sec-WebSocket-Extensions: x"), UnrequestedExtension("x".into())),
        ("=\r\n", with("Sec-WebSocket-Protocol: V1"), UnrequestedProtocol("V1".into())),
        ("=\r\n", with("Sec-WebSocket-Protocol: v1, v2"), UnrequestedProtocol("v1, v2".into())),
        ("=\r\n", with(&format!("A: {}", "b".repeat(32 * 1024))), TooLong),
        ("=\r\n", with(&"A: b\r\n".repeat(256)), TooLong),
    ] {
        let (mut client, echo, reply) = connecting();
        client.receive([reply.replacen(from, &to, 1).as_bytes(), b"\x8a\0"].concat());
        assert_eq!(client.take_output(), b"");
        assert_eq!(failure::<ConnectError, _>(client), error);
        assert!(echo.notes().is_empty());
    }
}

#[test]
fn a_reply_cut_short_is_an_error() {
    for (reply, error) in [
        ("", ConnectError::Truncated),
        ("HTTP/1.1 101 OK\r\n", ConnectError::Truncated),
        ("HTTP/1.1 503 No", ConnectError::Refused(503)),
    ] {
        let (mut client, ..) = connecting();
        receive_split(&mut client, reply.as_bytes(), &[1]);
        client.receive_eof();
        assert_eq!(failure::<ConnectError, _>(client), error);
    }
}

#[test]
fn trickling_does_not_put_off_the_handshake_timeout() {
    let second = Duration::from_secs(1);
    let endpoint = Endpoint::new("a", "/").unwrap().handshake_timeout(2 * second);
    let mut client = MemoryChannel::new((WebSocket::connect(&endpoint), Echo::default()));
    client.advance(second);
    client.receive("HTTP/1.1 100 Continue\r\n\r\nHT");
    assert!(!client.is_output_closed());
    client.advance(second);
    assert_eq!(failure::<ConnectError, _>(client), ConnectError::TimedOut(2 * second));
}

#[test]
fn a_client_writes_no_frame_before_the_reply() {
    let (mut client, ..) = connecting();
    act(&mut client, |cx| cx.write("early"));
    assert_eq!(client.take_output(), b"");
    assert_eq!(failure::<WriteError, _>(client), WriteError::NotOpen);
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn any_reply_has_one_outcome_however_it_is_split(
        at in any::<prop::sample::Index>(),
        noise in prop::collection::vec(prop_oneof![any::<u8>(), 32..127_u8, Just(b'\n')], 0..4),
        sizes in read_sizes(),
    ) {
        let [whole, split] = [&[usize::MAX][..], &sizes].map(|sizes| {
            let (mut client, echo, reply) = connecting();
            // The accept key differs between the two, so the noise comes before it.
            let (start, end) = reply.as_bytes().split_at(at.index(reply.find("Accept").unwrap()));
            receive_split(&mut client, &[start, &noise, end].concat(), sizes);
            client.receive_eof();
            (client.close_reason().unwrap().to_string(), echo.notes())
        });
        prop_assert_ne!(&whole.0, "panicked");
        prop_assert_eq!(whole, split);
    }
}
