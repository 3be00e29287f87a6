use std::time::Duration;

use neap_channel::{CloseReason, Context, Handler, MemoryChannel, Result};
use neap_codec::http::{Http, Request, RequestError, Response, ResponseError};
use proptest::prelude::*;

use crate::support::{failure, read_sizes, receive_split, seeded, text_output};

struct Reply<F>(F);

impl<F: FnMut(Request) -> Response<'static> + 'static> Handler for Reply<F> {
    type Stage = Http;
    type Event = ();

    fn read(&mut self, cx: &mut Context<Self>, request: Request) -> Result {
        cx.write(self.0(request))?;
        let again = cx.write(Response::new(200)).unwrap_err();
        assert_eq!(again.downcast_ref(), Some(&ResponseError::AlreadyAnswered));
        Ok(())
    }
}

type Server = MemoryChannel<(Http, Reply<fn(Request) -> Response<'static>>)>;

/// Replies with what it understood.
fn server(http: Http) -> Server {
    MemoryChannel::new((
        http,
        Reply(|request| {
            let (method, path, query) = (request.method(), request.path(), request.query());
            let (tag, body) = (request.header("x-tag"), request.body().escape_ascii());
            Response::new(200).body(format!("{method} {path} {query:?} {tag:?} {body}"))
        }),
    ))
}

fn reply_to(request: impl AsRef<[u8]>) -> String {
    let mut server = server(Http::server());
    server.receive(request);
    text_output(&mut server)
}

/// A request whose header lines have `length` bytes together.
fn with_headers_of(length: usize) -> String {
    format!("GET / HTTP/1.1\r\nA: {}\r\n\r\n", "a".repeat(length - 5))
}

#[test]
fn one_request_is_answered_and_the_connection_closes() {
    let mut server = server(Http::server());
    server.receive("GET / HTTP/1.1\r\n\r\n".repeat(2));
    assert_eq!(
        text_output(&mut server),
        "HTTP/1.1 200 OK\r\nContent-Length: 16\r\nConnection: close\r\n\r\nGET / None None "
    );
    assert!(server.is_output_closed());
}

#[test]
fn the_parts_of_a_request_are_read_whole_or_byte_by_byte() {
    for (request, parts) in [
        (
            &b"GET /a?b=/c?d HTTP/1.1\r\nX-TAG:  t \r\n\r\n"[..],
            r#"GET /a Some("b=/c?d") Some("t") "#,
        ),
        (b"\r\n\nGET /a://b HTTP/1.0\nx-tag: \xe9\n\n", "GET /a://b None Some(\"\u{fffd}\") "),
        (b"GET http://host:80/a/b?c HTTP/1.1\r\n\r\n", r#"GET /a/b Some("c") None "#),
        (b"GET http://host HTTP/1.1\r\n\r\n", "GET / None None "),
        (b"PUT / HTTP/1.1\r\ncontent-length: 3\r\n\r\n\r\nabc", r"PUT / None None \r\na"),
    ] {
        for size in [1, usize::MAX] {
            let mut server = server(Http::server());
            receive_split(&mut server, request, &[size]);
            assert_eq!(text_output(&mut server).split_once("\r\n\r\n").unwrap().1, parts);
        }
    }
}

#[test]
fn requests_at_each_limit_are_served() {
    for request in [
        with_headers_of(32 * 1024),
        format!("GET / HTTP/1.1\r\n{}\r\n", "A: b\r\n".repeat(256)),
        format!("GET /{} HTTP/1.1\r\n\r\n", "a".repeat(32 * 1024 - 16)),
        format!("PUT / HTTP/1.1\r\nContent-Length: 65536\r\n\r\n{}", "a".repeat(65_536)),
    ] {
        assert!(reply_to(request).starts_with("HTTP/1.1 200 "));
    }
}

#[test]
fn the_longest_headers_can_arrive_one_byte_at_a_time() {
    let mut server = server(Http::server());
    receive_split(&mut server, with_headers_of(32 * 1024).as_bytes(), &[1]);
    assert!(text_output(&mut server).starts_with("HTTP/1.1 200 "));
}

#[test]
fn each_bad_request_gets_its_status_and_its_cause() {
    use RequestError::*;
    let put = |headers: &str| format!("PUT / HTTP/1.1\r\n{headers}\r\n\r\n");
    for (request, status, error) in [
        ("\x16\x03\x01".into(), 400, Malformed("invalid token".into())),
        ("GET / HTTP/2.0\r\n\r\n".into(), 400, Malformed("invalid HTTP version".into())),
        (put("A : b"), 400, Malformed("invalid header name".into())),
        (put("Content-Length: +1"), 400, BadContentLength),
        (put("Content-Length:"), 400, BadContentLength),
        (put("Content-Length: 1\r\nContent-Length: 2"), 400, BadContentLength),
        (put("Content-Length: 0\r\nTransfer-Encoding: chunked"), 411, TransferEncoding),
        (put("Content-Length: 65537"), 413, BodyTooLong(65_536)),
        (put("Content-Length: 99999999999999999999999"), 413, BodyTooLong(65_536)),
        (format!("GET /{}", "a".repeat(32 * 1024)), 414, LineTooLong(32 * 1024)),
        (with_headers_of(32 * 1024 + 1), 431, HeadersTooLong(32 * 1024)),
        (put(&["A: b"; 257].join("\r\n")), 431, TooManyHeaders),
    ] {
        let mut server = server(Http::server());
        server.receive(request);
        let reply = text_output(&mut server);
        assert!(reply.starts_with(&format!("HTTP/1.1 {status} ")), "{reply}");
        assert!(reply.ends_with(&format!("\r\n\r\n{error}\n")), "{reply}");
        assert_eq!(failure::<RequestError, _>(server), error);
    }
}

#[test]
fn a_request_cut_short_gets_400_but_a_bare_connect_gets_nothing() {
    for (request, status_line) in [("GET / HT", Some("HTTP/1.1 400 Bad Request")), ("", None)] {
        let mut server = server(Http::server());
        server.receive(request);
        server.receive_eof();
        assert_eq!(text_output(&mut server).lines().next(), status_line);
    }
}

#[test]
fn trickling_does_not_put_off_the_deadline() {
    let mut server = server(Http::server());
    server.receive("PUT / HTTP/1.1\r\nContent-Length: 99\r\n\r\n");
    for _ in 0..10 {
        assert_eq!(server.take_output(), b"");
        server.receive("a");
        server.advance(Duration::from_secs(1));
    }
    assert!(text_output(&mut server).starts_with("HTTP/1.1 408 "));
    assert_eq!(failure::<RequestError, _>(server), RequestError::TimedOut);
}

#[test]
fn a_client_that_expects_100_is_told_to_continue() {
    let reply = reply_to("PUT / HTTP/1.1\r\nExpect: 100-continue\r\nContent-Length: 1\r\n\r\n");
    assert_eq!(reply, "HTTP/1.1 100 Continue\r\n\r\n");
}

#[test]
fn head_gets_the_length_without_the_body() {
    let reply = reply_to("HEAD / HTTP/1.1\r\n\r\n");
    assert_eq!(reply, "HTTP/1.1 200 OK\r\nContent-Length: 17\r\nConnection: close\r\n\r\n");
}

#[test]
fn a_response_that_would_corrupt_the_stream_is_not_written() {
    use ResponseError::*;
    let header = |name, value| Response::new(200).header(name, value).header("Z", "z");
    for (response, error) in [
        (header("A", "b\r\nSet-Cookie: c"), BadHeaderValue("A".into())),
        (header("A", "b\nc"), BadHeaderValue("A".into())),
        (header("A: b\r\nC", "d"), BadHeaderName("A: b\r\nC".into())),
        (header("", "d"), BadHeaderName(String::new())),
        (header("CONTENT-LENGTH", "1"), ReservedHeader("CONTENT-LENGTH".into())),
        (Response::new(204).body("a"), UnexpectedBody(204)),
        (Response::new(100), BadStatus(100)),
    ] {
        let mut server =
            MemoryChannel::new((Http::server(), Reply(move |_: Request| response.clone())));
        server.receive("GET / HTTP/1.1\r\n\r\n");
        assert_eq!(server.take_output(), b"");
        assert_eq!(failure::<ResponseError, _>(server), error);
    }
}

fn rough_request() -> impl Strategy<Value = Vec<u8>> {
    let request = "[\r\n]{0,3}(GET|PUT) /[a-z?]{0,50} HTTP/1\\.[01]\r?\n\
        ((X-Tag: [ -~]{0,30}|Content-Length: [0-9]{1,2})\r?\n){0,3}\r?\n[a-z]{0,30}";
    let damage = prop::collection::vec(any::<(prop::sample::Index, u8)>(), 0..2);
    (request, damage).prop_map(|(request, damage)| {
        let mut bytes = request.into_bytes();
        damage.into_iter().for_each(|(at, byte)| *at.get_mut(&mut bytes) = byte);
        bytes
    })
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn any_request_has_one_outcome_however_it_is_split(input in rough_request(), sizes in read_sizes()) {
        let [whole, split] = [&[usize::MAX][..], &sizes].map(|sizes| {
            let mut server = server(Http::server().max_header_bytes(60).max_body_bytes(20));
            receive_split(&mut server, &input, sizes);
            server.receive_eof();
            let reason = server.close_reason().unwrap();
            let is_the_peers_fault = matches!(reason, CloseReason::Error(e) if e.is::<RequestError>());
            assert!(reason.is_orderly() || is_the_peers_fault, "{reason}");
            text_output(&mut server)
        });
        prop_assert_eq!(whole, split);
    }
}
