use std::time::Duration;

use neap_channel::{Context, Handler, MemoryChannel, Result};
use neap_codec::http::{Http, Request, RequestError};
use neap_codec::websocket::{Handshake, HandshakeError, WebSocket, WriteError};

use crate::peer::*;
use crate::support::{failure, receive_split, text_output};

/// The key and its answer are the example of RFC 6455, section 1.3.
const REQUEST: &str = "GET /chat?a=b HTTP/1.1\r\nHost: example.com\r\nUpgrade: websocket\r\n\
    Connection: Upgrade\r\nSec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==\r\n\
    Sec-WebSocket-Version: 13\r\n\r\n";
const ACCEPTED: &str = "HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\n\
    Connection: Upgrade\r\nSec-WebSocket-Accept: s3pPLMBiTxaQ9kYGzzhZRbK+xOo=\r\n\r\n";

struct Door;

impl Handler for Door {
    type Stage = Http;
    type Event = <Echo as Handler>::Event;

    fn read(&mut self, cx: &mut Context<Self>, request: Request) -> Result {
        let mut handshake = Handshake::new(&request)?;
        let protocol = handshake.choose_protocol(&["v1", "v2"]);
        let response = handshake.response();
        cx.write(protocol.into_iter().fold(response, |it, name| it.header("Chosen", name)))?;
        cx.upgrade((WebSocket::server(), Echo::default()));
        Ok(())
    }
}

fn accepting() -> Peer {
    MemoryChannel::new((WebSocket::accept(), Echo::default()))
}

#[test]
fn a_first_frame_follows_the_handshake_at_every_split() {
    let input = [REQUEST.as_bytes(), &frame(FIN | TEXT, "hi")].concat();
    let expected = [ACCEPTED.as_bytes(), b"\x81\x02hi"].concat();
    for at in 1..=input.len() {
        let mut by_stage = accepting();
        receive_split(&mut by_stage, &input, &[at, usize::MAX]);
        assert_eq!(by_stage.take_output(), expected, "split at {at}");

        let mut by_handler = MemoryChannel::new((Http::server(), Door));
        receive_split(&mut by_handler, &input, &[at, usize::MAX]);
        assert_eq!(by_handler.take_output(), expected, "split at {at}");
    }
}

#[test]
fn handshakes_as_browsers_and_proxies_write_them_are_accepted() {
    for (from, to) in [
        ("Connection: Upgrade", "connection: keep-alive, Upgrade"),
        ("Connection: Upgrade", "Connection: keep-alive\r\nCONNECTION:upgrade "),
        ("Upgrade: websocket", "upgrade: WebSocket"),
        ("Sec-WebSocket-Key: ", "sec-websocket-key:\t"),
        ("13\r\n", "13 \r\nSec-WebSocket-Extensions: permessage-deflate\r\n"),
        ("\r\n", "\n"),
    ] {
        let mut server = accepting();
        server.receive(REQUEST.replace(from, to));
        assert_eq!(text_output(&mut server), ACCEPTED, "{to:?}");
    }
}

#[test]
fn the_clients_first_supported_subprotocol_is_chosen() {
    for (offer, agreed) in [
        ("v3, v2,v1", "Sec-WebSocket-Protocol: v2\r\nChosen: v2\r\n"),
        ("v3\r\nsec-websocket-protocol: v1", "Sec-WebSocket-Protocol: v1\r\nChosen: v1\r\n"),
        ("V1, v11", ""),
    ] {
        let mut server = MemoryChannel::new((Http::server(), Door));
        server.receive(
            REQUEST.replace("13\r\n", &format!("13\r\nSec-WebSocket-Protocol: {offer}\r\n")),
        );
        assert_eq!(text_output(&mut server), ACCEPTED.replace("=\r\n", &format!("=\r\n{agreed}")));
    }
}

#[test]
fn each_bad_handshake_gets_its_status_and_never_reaches_the_handler() {
    use HandshakeError::*;
    let second_key = "==\r\nSec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==";
    for (from, to, error, status, header) in [
        ("GET", "POST", NotGet, 405, "Allow: GET"),
        ("websocket", "h2c", NoUpgradeHeader, 400, ""),
        ("Connection: Upgrade", "Connection: upgraded", NoConnectionHeader, 400, ""),
        ("HTTP/1.1", "HTTP/1.0", OldHttp, 400, ""),
        ("Host", "Ghost", BadHost, 400, ""),
        ("13", "8", UnsupportedVersion, 426, "Sec-WebSocket-Version: 13"),
        ("-Key", "-Lock", BadKey, 400, ""),
        ("ZQ==", "", BadKey, 400, ""),
        ("dGhl", "d!hl", BadKey, 400, ""),
        ("==", second_key, BadKey, 400, ""),
    ] {
        let echo = Echo::default();
        let mut server = MemoryChannel::new((WebSocket::accept(), echo.clone()));
        server.receive([REQUEST.replace(from, to).as_bytes(), &frame(FIN | PONG, "")].concat());
        let reply = text_output(&mut server);
        assert!(reply.starts_with(&format!("HTTP/1.1 {status} ")), "{reply}");
        assert!(reply.contains(&format!("\r\n{header}\r\n")), "{reply}");
        assert!(reply.ends_with(&format!("\r\n\r\n{error}\n")), "{reply}");
        assert_eq!(failure::<HandshakeError, _>(server), error);
        assert!(echo.notes().is_empty());
    }
}

#[test]
fn the_handler_becomes_active_with_the_handshake_and_the_deadline_ends() {
    let echo = Echo::default();
    let mut server = MemoryChannel::new((WebSocket::accept(), echo.clone()));
    server.receive(&REQUEST[..REQUEST.len() - 1]);
    assert!(echo.notes().is_empty());
    server.receive("\n");
    assert_eq!(echo.notes(), ["active"]);
    server.advance(Duration::from_secs(3600));
    assert!(!server.is_output_closed());
}

#[test]
fn a_late_handshake_gets_408() {
    let http = Http::server().request_timeout(Duration::from_secs(1));
    let mut server = MemoryChannel::new((WebSocket::accept_with(http), Echo::default()));
    server.advance(Duration::from_secs(1));
    assert!(text_output(&mut server).starts_with("HTTP/1.1 408 "));
    assert_eq!(failure::<RequestError, _>(server), RequestError::TimedOut);
}

#[test]
fn no_frame_is_written_before_the_handshake() {
    let mut written = accepting();
    act(&mut written, |cx| cx.write("early"));
    assert_eq!(written.take_output(), b"");
    assert_eq!(failure::<WriteError, _>(written), WriteError::NotOpen);

    let mut drained = accepting();
    drained.drain();
    assert_eq!(drained.take_output(), b"");
    assert!(drained.is_output_closed());
}
