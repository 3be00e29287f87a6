//! The format of connections on the link.

use std::io::Read;
use std::net::TcpStream;
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use bytes::Bytes;
use neap_channel::driver::Exported;
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;

use super::connections::Decoder;
use super::fuzz::{receive_connections, send_connections};
use super::link::Link;
use super::wire::{Block, Connection, Connections, Hello, Message, Piece};
use crate::{Context, HandOver, Handler, Listener, Raw, Result, Server, SocketOptions, TlsInfo};

fn framed(message: &[u8]) -> Vec<u8> {
    [&(message.len() as u64).to_be_bytes(), message].concat()
}

fn example(unsent: impl IntoIterator<Item = Bytes>) -> Exported {
    let mut exported = Exported::default();
    exported.peer = "[2001:db8::1]:443".parse().ok();
    exported.stages = vec![(vec![1].into(), Vec::new()), (Vec::new().into(), b"half a li".into())];
    (exported.handler, exported.is_active) = (b"ann".into(), true);
    exported.unsent.extend(unsent);
    exported
}

/// Where one entry ends and the next begins may change on the way.
fn joined(mut connections: Vec<Exported>) -> Vec<Exported> {
    connections.iter_mut().for_each(|it| it.unsent = vec![it.unsent.concat().into()]);
    connections
}

#[test]
fn the_sample_of_format_1_is_written_and_understood_also_with_a_field_added() {
    let (sample, expected) = (include_bytes!("format-1.bin"), vec![example(["hi\n".into()])]);
    assert_eq!(receive_connections(&framed(sample)), expected);
    assert_eq!(receive_connections(&framed(&[sample, &b"\xf8\x07\x2a"[..]].concat())), expected);
    assert_eq!(send_connections(expected), framed(sample));
}

#[test]
fn the_sample_of_shared_output_is_written_and_understood_and_stays_shared() {
    let (sample, news) = (include_bytes!("shared-output-1.bin"), Bytes::from("news for all\n"));
    let expected =
        vec![example(["hi\n".into(), news.clone(), "bye\n".into()]), example([news.slice(5..)])];
    let found = receive_connections(sample);
    assert_eq!(found, expected);
    assert_eq!(found[0].unsent[1][5..].as_ptr(), found[1].unsent[0].as_ptr());
    assert_eq!(send_connections(expected), sample);
}

#[test]
fn the_sample_with_tls_and_an_age_is_written_and_understood() {
    let (mut expected, mut tls) = (example([]), TlsInfo::default());
    (tls.server_name, tls.protocol) = (Some("chat.test".into()), Some(b"http/1.1".into()));
    tls.peer_certificates = vec!["own".into(), "issuer".into()];
    (expected.tls, expected.time_left) = (Some(tls), Some(Duration::from_secs(90)));
    let sample = include_bytes!("tls-1.bin");
    assert_eq!(receive_connections(sample), [expected.clone()]);
    assert_eq!(send_connections(vec![expected]), sample);
}

#[test]
fn a_piece_outside_the_blocks_is_refused() {
    let mut decoder = Decoder::default();
    decoder.add(Block { id: 7, bytes: "four".into() });
    for (block, start, length) in [(8, 0, 1), (7, 1, 4), (7, u64::MAX, 2)] {
        let pieces = vec![Piece { block, start, length, own: Vec::new() }];
        let list = vec![Connection { pieces, ..Connection::default() }];
        let error = decoder.decode(Connections { list, is_admin: false }).unwrap_err();
        assert_eq!(error.to_string(), "a connection refers to output that was not sent");
    }
}

struct Greeter(Bytes);

impl Handler for Greeter {
    type Stage = Raw;
    type Event = ();

    fn active(&mut self, cx: &mut Context<Self>) -> Result {
        cx.write(&self.0)
    }

    fn read(&mut self, _: &mut Context<Self>, _: &[u8]) -> Result {
        Ok(())
    }

    fn export(&self, _: Instant) -> Option<Vec<u8>> {
        Some(Vec::new())
    }
}

/// An older build would skip the blocks and pieces, and so leave a hole in each client's stream.
#[test]
fn a_successor_that_does_not_ask_for_shared_output_gets_copies_in_short_messages() {
    let (home, greeting) = (tempfile::tempdir().unwrap(), Bytes::from(vec![7; 2 << 20]));
    let (path, options) = (home.path().join("socket"), SocketOptions::default().send_buffer(4096));
    let server = Server::builder()
        .threads(1)
        .listen(Listener::from("127.0.0.1:0").options(options), move || Greeter(greeting.clone()))
        .hand_over(HandOver::new(&path, |_| Ok(Greeter(Bytes::new()))))
        .start()
        .unwrap();
    let clients = [(); 2].map(|()| TcpStream::connect(server.local_addr()).unwrap());
    clients.iter().for_each(|mut client| client.read_exact(&mut [0]).unwrap());

    let mut link = Link::new(UnixStream::connect(path).unwrap(), None).unwrap();
    let hello =
        Hello { formats: vec![1], oldest_version: 1, newest_version: 1, ..Hello::default() };
    link.send(Message::Hello(hello), &[]).unwrap();
    assert!(matches!(link.receive().unwrap().0, Message::Offer(_)));
    link.send(Message::Ready(()), &[]).unwrap();
    assert!(matches!(link.receive().unwrap().0, Message::Rest(_)));
    for _ in &clients {
        let Message::Connections(Connections { list, .. }) = link.receive().unwrap().0 else {
            panic!("only connections may come");
        };
        assert!(list.len() == 1 && list[0].pieces.is_empty() && list[0].unsent.len() > 1 << 20);
    }
    link.expect(Message::End(())).unwrap();
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn connections_come_back_whole_and_damage_causes_no_panic(
        stages in prop::collection::vec(any::<(Vec<u8>, Vec<u8>)>(), 0..4),
        buffers in prop::collection::vec(prop::collection::vec(any::<u8>(), 1..500), 1..5),
        queues in prop::collection::vec(prop::collection::vec(any::<[Index; 3]>(), 0..8), 1..8),
        damage: (Index, u8),
    ) {
        let buffers: Vec<_> = buffers.into_iter().map(Bytes::from).collect();
        let entry = |[buffer, start, length]: &[Index; 3]| {
            let buffer = buffer.get(&buffers);
            let rest = buffer.slice(start.index(buffer.len())..);
            rest.slice(..=length.index(rest.len()))
        };
        let mut sent: Vec<_> = queues.iter().map(|it| example(it.iter().map(entry))).collect();
        sent[0].stages = stages.into_iter().map(|(state, input)| (state.into(), input)).collect();
        let mut stream = send_connections(sent.clone());
        let found = receive_connections(&stream);

        let addresses = |connections: &[Exported]| {
            let bytes = connections.iter().flat_map(|it| &it.unsent).flat_map(|it| it.iter());
            bytes.map(std::ptr::from_ref).collect::<std::collections::HashSet<_>>().len()
        };
        prop_assert_eq!(addresses(&found), addresses(&sent), "as much is shared as before");
        prop_assert_eq!(joined(found), joined(sent));
        *damage.0.get_mut(&mut stream) = damage.1;
        receive_connections(&stream);
    }
}
