use std::time::Duration;

use allocation_counter::measure;
use neap_channel::{Context, Handler, MemoryChannel, Raw, Result, Stage};
use neap_codec::http::{HttpServer, RequestPart, Response, ResponseError, ResponsePart};

use crate::rig::*;

const CHUNKED: &str = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n";

#[test]
fn pipelined_requests_are_answered_in_order_in_one_write() {
    let mut channel =
        after(&[post("/", "a"), "\r\n".into(), post("/", ""), post("/", "c")].concat());
    assert_eq!(output(&mut channel), [ok("a"), ok(""), ok("c")].concat());
    assert_eq!((channel.writes(), channel.is_output_closed()), (1, false));
}

#[test]
fn a_request_waits_for_the_late_response_to_the_one_before() {
    let mut channel = after(&[post("/manual", ""), post("/", "second")].concat());
    assert_eq!(output(&mut channel), "");
    write(&mut channel, Response::new(200).body("first")).unwrap();
    channel.advance(Duration::ZERO);
    assert_eq!(output(&mut channel), ok("first") + &ok("second"));
}

#[test]
fn the_version_and_the_connection_header_decide_whether_it_stays_open() {
    for (request, header, closes) in [
        ("GET / HTTP/1.1\r\nConnection: TE, Close", "Connection: close\r\n", true),
        ("GET / HTTP/1.0", "Connection: close\r\n", true),
        ("GET / HTTP/1.0\r\nConnection: Keep-Alive", "Connection: keep-alive\r\n", false),
        ("GET / HTTP/1.0\r\nConnection: close, keep-alive", "Connection: close\r\n", true),
        ("CONNECT a:1 HTTP/1.1", "Connection: close\r\n", true),
    ] {
        let mut channel = after(&format!("{request}\r\n\r\n{}", post("/", "next")));
        let next = if closes { String::new() } else { ok("next") };
        let version = request.split_whitespace().nth(2).unwrap();
        let expected = format!("{version} 200 OK\r\nContent-Length: 0\r\n{header}\r\n{next}");
        assert_eq!((output(&mut channel), channel.is_output_closed()), (expected, closes));
    }
}

#[test]
fn a_response_can_end_the_connection() {
    let mut channel = after(&[post("/manual", ""), post("/", "never")].concat());
    write(&mut channel, Response::new(204).header("connection", "Close")).unwrap();
    assert_eq!(output(&mut channel), "HTTP/1.1 204 No Content\r\nconnection: Close\r\n\r\n");
    assert!(channel.is_output_closed());
}

#[test]
fn a_streamed_response_is_framed_for_its_request() {
    for (request, expected, closes) in [
        (
            "GET /manual HTTP/1.1",
            format!("{CHUNKED}1\r\na\r\nb\r\nhello world\r\n0\r\n\r\n"),
            false,
        ),
        ("HEAD /manual HTTP/1.1", CHUNKED.to_owned(), false),
        (
            "GET /manual HTTP/1.0\r\nConnection: keep-alive",
            "HTTP/1.0 200 OK\r\nConnection: close\r\n\r\nahello world".to_owned(),
            true,
        ),
    ] {
        let mut channel = after(&format!("{request}\r\n\r\n"));
        write(&mut channel, ResponsePart::head(Response::new(200).body("a"))).unwrap();
        assert_eq!(channel.deadline(), None, "a stream may be silent for ever");
        for part in [ResponsePart::body(""), ResponsePart::body("hello world"), ResponsePart::end()]
        {
            write(&mut channel, part).unwrap();
        }
        assert_eq!((output(&mut channel), channel.is_output_closed()), (expected, closes));
    }
}

#[test]
fn head_gets_the_length_without_the_body() {
    let mut channel = after(&(post("/", "abc").replace("POST", "HEAD") + &post("/", "d")));
    assert_eq!(output(&mut channel), ok("abc").replace("abc", "") + &ok("d"));
}

#[test]
fn continue_is_sent_only_when_the_handler_reads_the_body() {
    let head =
        |path| format!("POST {path} HTTP/1.1\r\nExpect: 100-continue\r\nContent-Length: 2\r\n\r\n");
    let mut channel = after(&head("/pause"));
    assert_eq!(output(&mut channel), "");
    act(&mut channel, |cx| cx.resume());
    assert_eq!(output(&mut channel), "HTTP/1.1 100 Continue\r\n\r\n");
    channel.receive("hi");
    assert_eq!(output(&mut channel), ok("hi"));

    channel.receive(head("/refuse"));
    assert!(output(&mut channel).starts_with("HTTP/1.1 401 "));
    assert!(channel.is_output_closed(), "the body may or may not follow");
}

#[test]
fn an_unwanted_body_is_skipped_if_short_and_never_read_as_a_request() {
    let mut channel = after(&(post("/refuse", &post("/", "inner")) + &post("/", "next")));
    let refusal = "HTTP/1.1 401 Unauthorized\r\nContent-Length: 0\r\n";
    assert_eq!(output(&mut channel), format!("{refusal}\r\n{}", ok("next")));
    for framing in ["Content-Length: 65537", "Transfer-Encoding: chunked"] {
        let mut channel = after(&format!("POST /refuse HTTP/1.1\r\n{framing}\r\n\r\n"));
        assert_eq!(output(&mut channel), format!("{refusal}Connection: close\r\n\r\n"));
        assert!(channel.is_output_closed());
    }
}

#[test]
fn a_write_out_of_turn_fails_and_sends_nothing() {
    fn fault(channel: &mut Channel, part: impl Into<ResponsePart<'static>>) -> ResponseError {
        *write(channel, part).unwrap_err().downcast().unwrap()
    }
    let mut channel = after("");
    assert_eq!(fault(&mut channel, Response::new(200)), ResponseError::AlreadyAnswered);
    channel.receive("POST /manual HTTP/1.1\r\nContent-Length: 1\r\n\r\n");
    assert_eq!(fault(&mut channel, ResponsePart::body("a")), ResponseError::NotStreaming);
    assert_eq!(fault(&mut channel, ResponsePart::end()), ResponseError::NotStreaming);
    assert_eq!(fault(&mut channel, Response::new(101)), ResponseError::UnreadBody);
    let no_content = ResponsePart::head(Response::new(204));
    assert_eq!(fault(&mut channel, no_content), ResponseError::UnexpectedBody(204));
    let split = ResponsePart::head(Response::new(200).header("A", "b\r\nC: d"));
    assert_eq!(fault(&mut channel, split), ResponseError::BadHeaderValue("A".into()));
    write(&mut channel, ResponsePart::head(Response::new(200))).unwrap();
    assert_eq!(fault(&mut channel, Response::new(200)), ResponseError::AlreadyAnswered);
    assert_eq!(output(&mut channel), CHUNKED);
}

#[test]
fn the_bytes_behind_a_switch_go_to_the_next_protocol() {
    struct Echo;

    impl Handler for Echo {
        type Stage = Raw;
        type Event = Action;

        fn read(&mut self, cx: &mut Context<Self>, bytes: &[u8]) -> Result {
            cx.write(bytes)
        }
    }

    let mut channel = after(&(post("/", "a") + "GET /manual HTTP/1.1\r\n\r\nraw"));
    write(&mut channel, Response::new(101)).unwrap();
    act(&mut channel, |cx| cx.upgrade(Echo));
    assert_eq!(output(&mut channel), ok("a") + "HTTP/1.1 101 Switching Protocols\r\n\r\nraw");
}

#[test]
fn it_is_idle_only_between_requests() {
    let mut channel = after("");
    for (input, is_idle) in [
        ("", true),
        ("POST / HT", false),
        ("TP/1.1\r\nContent-Length: 1\r\n\r\n", false),
        ("a", true),
    ] {
        channel.receive(input);
        assert_eq!(act(&mut channel, |cx| cx.stage().is_idle()), is_idle, "after {input:?}");
    }
}

#[test]
fn a_stream_moves_with_the_request_behind_it() {
    let mut old = after(&(post("/manual", "") + &post("/", "next")));
    write(&mut old, ResponsePart::head(Response::new(200))).unwrap();
    assert_eq!(output(&mut old), CHUNKED);
    let mut new = old.hand_over(|_| Ok((HttpServer::new(), Site::default()))).unwrap();
    write(&mut new, ResponsePart::body("a")).unwrap();
    write(&mut new, ResponsePart::end()).unwrap();
    new.advance(Duration::ZERO);
    assert_eq!(output(&mut new), format!("1\r\na\r\n0\r\n\r\n{}", ok("next")));
}

#[test]
fn the_exported_format_is_fixed_and_any_other_is_refused() {
    let mut channel = after("POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n5\r\nab");
    let state = act(&mut channel, |cx| cx.stage().export()).unwrap();
    let sample = include_bytes!("state-1.bin");
    assert_eq!(state, sample);
    let mut stage = HttpServer::new();
    stage.import(sample).unwrap();
    let mut channel = open(stage);
    channel.receive("cde\r\n0\r\n\r\n");
    assert_eq!(output(&mut channel), ok("cde"));
    for bad in [&state[..21], &[2, 2, 1, 4], &[1, 2, 0, 4], &[1, 3, 1, 4], &[1, 2, 1, 16]] {
        assert!(HttpServer::new().import(bad).is_err(), "{bad:?}");
    }
}

#[test]
fn a_small_request_is_answered_without_an_allocation() {
    struct Api;

    impl Handler for Api {
        type Stage = HttpServer;
        type Event = ();

        fn read(&mut self, cx: &mut Context<Self>, part: RequestPart) -> Result {
            match part {
                RequestPart::Head(request) => assert_eq!(request.header("x-key"), Some("k")),
                RequestPart::End(body) => {
                    let response = Response::new(200).header("Content-Type", "application/json");
                    cx.write(response.header("X-Own", "1").body(body))?;
                }
                other => panic!("unexpected {other:?}"),
            }
            Ok(())
        }
    }

    let request = "POST /api HTTP/1.1\r\nHost: a\r\nX-Key: k\r\nContent-Length: 2\r\n\r\n{}";
    let mut channel = MemoryChannel::new((HttpServer::new(), Api));
    // The pretend socket's output doubles at the second write, which leaves room for the third.
    channel.receive(request.repeat(10));
    channel.receive(request);
    assert_eq!(measure(|| channel.receive(request)).count_total, 0);
    assert_eq!(String::from_utf8(channel.take_output()).unwrap().matches("\r\n\r\n{}").count(), 12);
}

#[test]
fn a_handlers_own_keep_alive_is_sent_once_and_only_if_it_is_true() {
    for (request, value, expected) in [
        ("HTTP/1.1", "keep-alive", &["Connection: keep-alive"][..]),
        ("HTTP/1.0\r\nConnection: keep-alive", "Keep-Alive", &["Connection: keep-alive"]),
        ("HTTP/1.1\r\nConnection: close", "keep-alive", &["Connection: close"]),
        ("HTTP/1.1", "keep-alive, close", &["Connection: close"]),
        ("HTTP/1.0", "TE, keep-alive", &["Connection: TE", "Connection: close"]),
    ] {
        let mut channel = after(&format!("GET /manual {request}\r\n\r\n"));
        write(&mut channel, Response::new(200).header("Connection", value)).unwrap();
        let response = output(&mut channel);
        let lines: Vec<_> = response.lines().filter(|it| it.starts_with("Connection")).collect();
        assert_eq!(lines, expected);
        assert_eq!(channel.is_output_closed(), expected.contains(&"Connection: close"));
    }
}
