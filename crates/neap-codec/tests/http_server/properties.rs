use futures::FutureExt;
use http_body_util::BodyExt;
use neap_codec::http::{Response, ResponsePart};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{Config, RngSeed};

use crate::oracle::{Replay, compare, read_with_hyper, read_with_neap};
use crate::rig::{after, write};

fn seeded() -> Config {
    Config { rng_seed: RngSeed::Fixed(9112), failure_persistence: None, ..Config::default() }
}

fn pieces() -> impl Strategy<Value = Vec<Vec<u8>>> {
    vec(vec(any::<u8>(), 1..40), 0..4)
}

prop_compose! {
    /// A valid request, and its body.
    fn request()(
        method in select(&["GET", "HEAD", "POST", "M-SEARCH"][..]),
        headers in vec(("X-[a-cA-C]{1,2}", vec(prop_oneof![32..127_u8, 128..=255_u8, Just(9)], 0..9)), 0..4),
        pieces in pieces(),
        is_chunked in any::<bool>(),
        extension in select(&["", " ", ";a", ";a=\"b;c\""][..]),
        trailer in select(&["", "A: b\r\n", "A:\r\nB: c\r\n"][..]),
    ) -> (Vec<u8>, Vec<u8>) {
        let mut bytes = format!("{method} /a?b HTTP/1.1\r\n").into_bytes();
        for (name, value) in headers {
            bytes.extend([name.as_bytes(), b":", &value, b"\r\n"].concat());
        }
        let body = pieces.concat();
        if is_chunked {
            bytes.extend(b"Transfer-Encoding: Chunked\r\n\r\n");
            for piece in pieces {
                let size = format!("{:02X}{extension}\r\n", piece.len());
                bytes.extend([size.as_bytes(), &piece, b"\r\n"].concat());
            }
            bytes.extend(format!("0\r\n{trailer}\r\n").bytes());
        } else {
            bytes.extend(format!("Content-Length: {}\r\n\r\n", body.len()).bytes());
            bytes.extend(&body);
        }
        (bytes, body)
    }
}

const DAMAGE: &[&str] = &[
    "",
    "\n",
    "\r",
    "\r\n",
    " ",
    "\t",
    "\0",
    "0",
    "f",
    ";",
    ",",
    ":",
    "\r\nContent-Length: 3\r\n",
    "\r\nTransfer-Encoding: chunked\r\n",
    "\r\nConnection: close\r\n",
    "\r\n0\r\n\r\n",
];

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn valid_requests_read_as_in_hyper_however_they_are_cut_and_moved(
        requests in vec(request(), 1..4),
        size in 1..60_usize,
        moves in any::<bool>(),
    ) {
        let (bytes, bodies): (Vec<_>, Vec<_>) = requests.into_iter().unzip();
        let bytes = bytes.concat();
        let ours = read_with_neap(bytes.chunks(size), moves);
        prop_assert!(!ours.is_closed);
        prop_assert!(ours.requests.iter().map(|it| &it.body).eq(&bodies));
        prop_assert_eq!(ours.requests, read_with_hyper(&bytes));
    }

    #[test]
    fn damaged_requests_are_never_read_otherwise_than_in_hyper(
        requests in vec(request(), 1..4),
        edits in vec((any::<Index>(), 0..2_usize, select(DAMAGE)), 1..3),
        size in 1..60_usize,
    ) {
        let mut bytes: Vec<u8> = requests.into_iter().flat_map(|(bytes, _)| bytes).collect();
        for (at, removed, inserted) in edits {
            let at = at.index(bytes.len());
            bytes.splice(at..at + removed, inserted.bytes());
        }
        compare(&bytes, bytes.chunks(size));
    }

    #[test]
    fn hyper_reads_back_what_was_written(
        status in select(&[200_u16, 404, 599][..]),
        value in "[!-~]{0,300}",
        pieces in pieces(),
        is_streamed in any::<bool>(),
        version in 0..2,
    ) {
        let mut channel = after(&format!("GET /manual HTTP/1.{version}\r\n\r\n"));
        let (response, body) = (Response::new(status).header("X-A", &value), pieces.concat());
        if is_streamed {
            write(&mut channel, ResponsePart::head(response)).unwrap();
            pieces.into_iter().for_each(|it| write(&mut channel, ResponsePart::body(it)).unwrap());
            write(&mut channel, ResponsePart::end()).unwrap();
        } else {
            write(&mut channel, response.body(body.clone())).unwrap();
        }
        let output = channel.take_output();
        let (head, read) = futures::executor::block_on(async {
            let socket = Replay { input: &output, is_readable: false };
            let (mut client, connection) = hyper::client::conn::http1::handshake(socket).await?;
            let response = client.send_request(hyper::Request::new(String::new()));
            let read = async {
                let (head, body) = response.await?.into_parts();
                hyper::Result::Ok((head, body.collect().await?.to_bytes()))
            };
            futures::future::join(read, connection.map(drop)).await.0
        })
        .unwrap();
        prop_assert_eq!(head.status, status);
        prop_assert_eq!(&head.headers["x-a"], &value);
        prop_assert_eq!(read, body);
    }
}
