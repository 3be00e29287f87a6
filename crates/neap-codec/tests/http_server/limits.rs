use std::time::Duration;

use neap_codec::http::RequestError::*;
use neap_codec::http::{HttpServer, Response, ResponsePart};

use crate::rig::*;

const CHUNKED: &str = "POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n";

fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

#[test]
fn ambiguous_framing_is_refused() {
    for (headers, status, error) in [
        ("Content-Length: 5\r\nTransfer-Encoding: chunked", 400, AmbiguousFraming),
        ("Transfer-Encoding: chunked\r\nContent-Length: 0", 400, AmbiguousFraming),
        ("Transfer-Encoding: chunked, identity", 400, AmbiguousFraming),
        ("Transfer-Encoding: chunked\r\nTransfer-Encoding:", 400, AmbiguousFraming),
        ("Transfer-Encoding: xchunked", 400, AmbiguousFraming),
        ("Transfer-Encoding: gzip, chunked", 501, UnsupportedCoding),
        ("Transfer-Encoding: chunked\r\nTransfer-Encoding: chunked", 501, UnsupportedCoding),
        ("Content-Length: 5\r\nContent-Length: 6\r\nContent-Length: 5", 400, BadContentLength),
        ("Content-Length: +5", 400, BadContentLength),
        ("Content-Length: 5, 5", 400, BadContentLength),
        ("Content-Length:", 400, BadContentLength),
        ("Content-Length: 18446744073709551621", 413, BodyTooLong(1 << 20)),
        ("Content-Length : 5", 400, Malformed("invalid header name".into())),
        ("A: b\r\n Content-Length: 5", 400, Malformed("invalid header name".into())),
    ] {
        let channel = after(&format!("POST / HTTP/1.1\r\n{headers}\r\n\r\n0\r\n\r\n"));
        assert_refused(channel, status, error);
    }
    assert_refused(after(&CHUNKED.replace("1.1", "1.0")), 400, AmbiguousFraming);
}

#[test]
fn the_lines_of_a_head_must_all_end_alike() {
    let lines = ["POST / HTTP/1.1", "X: a", "Content-Length: 3", ""];
    // Each bit chooses the ending of one line.
    for endings in 0..16_usize {
        let end = |(at, line)| format!("{line}{}", ["\n", "\r\n"][endings >> at & 1]);
        let head: String = lines.into_iter().enumerate().map(end).collect();
        let mut channel = after(&format!("\r\n\n{head}\r\n\n"));
        if endings == 0 || endings == 15 {
            assert_eq!(output(&mut channel), ok("\r\n\n"));
        } else {
            let error = Malformed("some lines end in CRLF and others in LF".into());
            assert_refused(channel, 400, error);
        }
    }
}

#[test]
fn a_request_that_echo_has_ended_is_answered_and_is_the_last() {
    let mut channel = after("GET / HTTP/1.1\r\nHost: a\r\n\nGET / HTTP/1.1\r\n\r\n");
    let expected = "HTTP/1.1 200 OK\r\nContent-Length: 0\r\nConnection: close\r\n\r\n";
    assert_eq!((output(&mut channel), channel.is_output_closed()), (expected.into(), true));
}

#[test]
fn broken_chunks_are_refused() {
    for body in [
        "\r\n",
        "1\na",
        "1;a\nb\r\n",
        "1\r\nab",
        "1\r\na\n",
        "0x1\r\n",
        "+1\r\n",
        " 1\r\n",
        "1 1\r\n",
        "10000000000000000\r\n",
        "0\r\n\n",
        "0\r\nGET / HTTP/1.1\r\n",
        "0\r\nA: b\n",
    ] {
        assert_refused(after(&format!("{CHUNKED}{body}")), 400, BadChunk);
    }
}

#[test]
fn a_body_may_reach_the_limit_and_is_refused_as_soon_as_it_would_pass_it() {
    let limited = |input: &str| {
        let mut channel = open(HttpServer::new().max_body_bytes(4));
        channel.receive(input);
        channel
    };
    assert_eq!(output(&mut limited(&post("/", "abcd"))), ok("abcd"));
    assert_eq!(output(&mut limited(&format!("{CHUNKED}4\r\nabcd\r\n0\r\n\r\n"))), ok("abcd"));
    assert_eq!(output(&mut limited(&post("/large", "abcde"))), ok("abcde"));
    let sized = "POST / HTTP/1.1\r\nExpect: 100-continue\r\nContent-Length: 5\r\n\r\n";
    assert_refused(limited(sized), 413, BodyTooLong(4));
    for body in ["2\r\nab\r\n3\r\n", "1;abcd", "1     ", "0\r\nA: bc"] {
        assert_refused(limited(&format!("{CHUNKED}{body}")), 413, BodyTooLong(4));
    }
}

#[test]
fn each_head_is_limited() {
    let mut channel = open(HttpServer::new().max_header_bytes(40));
    channel.receive(post("/", "a").repeat(10));
    assert_eq!(output(&mut channel), ok("a").repeat(10));
    channel.receive(format!("GET / HTTP/1.1\r\nA: {}", "b".repeat(40)));
    assert_refused(channel, 431, HeadersTooLong(40));
}

#[test]
fn a_silent_connection_ends_without_a_response() {
    for (input, timeout) in [(String::new(), 10), (post("/", ""), 120)] {
        let mut channel = after(&input);
        channel.take_output();
        channel.advance(seconds(timeout - 1));
        channel.receive("\r\n");
        assert!(!channel.is_output_closed());
        channel.advance(seconds(1));
        assert_eq!((output(&mut channel), channel.is_output_closed()), (String::new(), true));
    }
}

#[test]
fn a_head_has_one_timeout_however_it_is_spread() {
    let mut channel = after(&post("/", ""));
    channel.take_output();
    channel.advance(seconds(100));
    for byte in "GET / HTTP".as_bytes().chunks(1) {
        assert!(!channel.is_output_closed());
        channel.receive(byte);
        channel.advance(seconds(1));
    }
    assert_refused(channel, 408, TimedOut);
}

#[test]
fn a_body_times_out_when_it_stalls_but_not_while_reading_is_paused() {
    let mut channel = after("POST / HTTP/1.1\r\nContent-Length: 9\r\n\r\n");
    channel.advance(seconds(29));
    channel.receive("a");
    channel.advance(seconds(29));
    act(&mut channel, |cx| cx.pause());
    channel.advance(seconds(1000));
    act(&mut channel, |cx| cx.resume());
    channel.advance(seconds(29));
    assert!(!channel.is_output_closed());
    channel.advance(seconds(1));
    assert_refused(channel, 408, TimedOut);
}

#[test]
fn a_skipped_body_cannot_hold_the_connection() {
    let mut channel = after("POST /refuse HTTP/1.1\r\nContent-Length: 99\r\n\r\n");
    channel.take_output();
    for _ in 0..10 {
        assert!(!channel.is_output_closed());
        channel.receive("a");
        channel.advance(seconds(1));
    }
    assert_eq!((output(&mut channel), channel.is_output_closed()), (String::new(), true));
}

#[test]
fn a_request_that_is_cut_short_is_refused() {
    for input in ["GET / HT", "POST / HTTP/1.1\r\nContent-Length: 2\r\n\r\na", CHUNKED] {
        let mut channel = after(input);
        channel.receive_eof();
        assert_refused(channel, 400, Truncated);
    }
}

#[test]
fn a_fault_during_a_streamed_response_leaves_it_visibly_unfinished() {
    let mut channel = after(CHUNKED);
    write(&mut channel, ResponsePart::head(Response::new(200))).unwrap();
    channel.take_output();
    channel.receive("z");
    assert_eq!((output(&mut channel), channel.is_output_closed()), (String::new(), true));
}

#[test]
fn input_behind_an_unanswered_request_is_bounded() {
    let mut channel = after(&post("/manual", ""));
    channel.receive([b'a'; 128 * 1024]);
    assert!(!channel.is_output_closed());
    channel.receive("a");
    assert!(channel.is_output_closed());
}
