//! Movable connections. The fuzz target `tls` compares their handling of odd records with rustls's.

use std::sync::Arc;

use neap_channel::Stage;
use neap_codec::tls::rustls::pki_types::PrivateKeyDer;
use neap_codec::tls::rustls::pki_types::pem::PemObject;
use neap_codec::tls::rustls::server::WebPkiClientVerifier;
use neap_codec::tls::rustls::{self, PeerMisbehaved};
use neap_codec::tls::{Tls, TlsAcceptor, TlsError};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::support::*;

/// The server's state after the handshake in section 3 of RFC 8448, which also has the two records.
const SAMPLE: &[u8] = include_bytes!("state-1.bin");
const CLIENT_RECORD: &str = "1703030043a23f7054b62c94d0affafe8228ba55cbefacea42f914aa66bcab3f2b9819a8a5b4\
    6b395bd54a9a20441e2b62974e1f5a6292a2977014bd1e3deae63aeebb21694915e4";
const SERVER_RECORD: &str = "17030300432e937e11ef4ac740e538ad36005fc4a46932fc3225d05f82aa1b36e30efaf97d90\
    e6dffc602dcb501a59a8fcc49c4bf2e5f0a21c0047c2abf332540dd032e167c2955d";

fn hex(text: &str) -> Vec<u8> {
    let byte = |at| u8::from_str_radix(&text[at..at + 2], 16).unwrap();
    (0..text.len()).step_by(2).map(byte).collect()
}

fn imported(state: &[u8]) -> neap_channel::Result<Tls> {
    let mut tls = Tls::moved();
    tls.import(state).map(|()| tls)
}

fn connect() -> (Peer, End) {
    Peer::with(acceptor().movable().accept(), VERSIONS[1])
}

fn moved(end: End) -> End {
    end.move_to(Tls::moved()).unwrap()
}

#[test]
fn the_sample_comes_back_whole_and_gives_the_records_of_rfc_8448() {
    assert_eq!(imported(SAMPLE).unwrap().export().unwrap(), SAMPLE);
    let (mut server, text) = (End::new(imported(SAMPLE).unwrap()), Vec::from_iter(0..50));
    server.channel.receive(hex(CLIENT_RECORD));
    assert_eq!(server.bytes(), text);
    server.write(text);
    assert_eq!(server.channel.take_output(), hex(SERVER_RECORD));
}

#[test]
fn unsent_records_half_a_record_and_the_handshakes_outcome_move() {
    let (mut peer, mut server) = connect();
    server.channel.set_window(10);
    server.write(pattern(50_000));
    let record = peer.encrypt(b"in two parts");
    server.channel.receive(&record[..9]);

    let mut server = moved(server);
    server.channel.receive(&record[9..]);
    server.write("!");
    server.channel.set_window(None);
    assert_eq!(server.bytes(), b"in two parts");
    assert!(
        peer.decrypt(&server.channel.take_output()).unwrap()
            == [pattern(50_000), "!".into()].concat()
    );
    assert_eq!(server.tls().server_name.unwrap(), NAME);
}

#[test]
fn a_connection_moves_after_a_retried_hello_a_client_certificate_and_a_resumption() {
    use rustls::crypto::{CryptoProvider, aws_lc_rs};

    // The client first offers a share of another group, which the server must ask it to change.
    let kx_groups = vec![aws_lc_rs::kx_group::SECP256R1];
    let provider = Arc::new(CryptoProvider { kx_groups, ..aws_lc_rs::default_provider() });
    let mut roots = rustls::RootCertStore::empty();
    roots.add(AUTHORITY.0.der().clone()).unwrap();
    let clients = WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone());
    let config =
        rustls::ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
    let config = config.unwrap().with_client_cert_verifier(clients.build().unwrap());
    let key = PrivateKeyDer::from_pem_slice(SERVER.key_text.as_bytes()).unwrap();
    let acceptor =
        TlsAcceptor::from_config(config.with_single_cert(vec![SERVER.der.clone()], key).unwrap());
    let (acceptor, own) = (acceptor.unwrap().movable(), AUTHORITY.issue("ann"));
    let connector = AUTHORITY.connector().certificate(own.chain(), own.key()).build().unwrap();

    let [full, resumed] = [(); 2].map(|()| {
        let (mut client, mut server) =
            (End::new(connector.connect(NAME).unwrap()), End::new(acceptor.accept()));
        let mut flights = Vec::new();
        while !client.seen.borrow().is_active {
            server.channel.receive(client.channel.take_output());
            client.channel.receive(&*flights.push_mut(server.channel.take_output()));
        }
        pump(&mut client, &mut server);
        let mut server = moved(server);
        client.write("question");
        server.write("answer");
        pump(&mut client, &mut server);
        assert_eq!((server.bytes(), client.bytes()), ("question".into(), "answer".into()));
        assert_eq!(server.tls().peer_certificates, [&*own.der]);
        flights
    });
    assert_eq!((full.len(), resumed.len()), (2, 1), "only the first hello is retried");
    assert!(resumed[0].len() + SERVER.der.len() < full[1].len(), "no certificate is sent again");
}

#[test]
fn a_request_for_a_key_update_is_answered_once_also_after_a_move() {
    let (mut peer, mut server) = connect();
    for round in 1..4 {
        peer.0.refresh_traffic_keys().unwrap();
        server.channel.receive(peer.encrypt(b"?"));
        server = moved(server);
        let lengths = ["a", "b"].map(|text| {
            server.write(text);
            let records = server.channel.take_output();
            assert_eq!(peer.decrypt(&records).unwrap(), text.as_bytes());
            records.len()
        });
        assert_eq!((server.bytes().len(), lengths), (round, [27 + 23, 23]));
    }
}

/// Two ends that have the sample's secrets the other way round, and have each sent `sequence` records.
fn pair_at(cipher: u8, sequence: u64) -> [End; 2] {
    let [first, second] =
        [&SAMPLE[13..45], &SAMPLE[53..]].map(|it| [&sequence.to_be_bytes(), it].concat());
    [[&first, &second], [&second, &first]]
        .map(|[receiving, sending]| [&[1, 0x13, cipher, 0, 0][..], receiving, sending].concat())
        .map(|state| End::new(imported(&state).unwrap()))
}

#[test]
fn the_last_record_that_a_key_may_seal_is_its_update() {
    for (cipher, limit) in [(1, 1 << 24), (3, u64::MAX)] {
        let [mut sender, mut receiver] = pair_at(cipher, limit - 2);
        let lengths = ["a", "b", "c"].map(|text| {
            sender.write(text);
            let records = sender.channel.take_output();
            receiver.channel.receive(&records);
            records.len()
        });
        assert_eq!((lengths, receiver.bytes()), ([23, 27 + 23, 23], b"abc".into()));
        receiver.write("d");
        assert_eq!(receiver.channel.take_output().len(), 27 + 23, "the peer updates its key too");
    }
}

#[test]
fn a_sequence_number_never_wraps() {
    let [mut sender, _] = pair_at(3, u64::MAX);
    sender.write("a");
    assert_eq!(sender.channel.take_output(), b"");
    assert_eq!(sender.failure(), TlsError::Protocol(rustls::Error::EncryptError));
}

#[test]
fn a_flood_of_key_updates_is_refused() {
    let (mut peer, mut server) = connect();
    for _ in 0..33 {
        assert!(server.channel.closing_reason().is_none());
        peer.0.refresh_traffic_keys().unwrap();
        server.channel.receive(peer.output());
        server.write("the answer lets rustls ask again");
        _ = peer.decrypt(&server.channel.take_output());
    }
    assert_eq!(server.failure(), TlsError::Protocol(PeerMisbehaved::TooManyEmptyFragments.into()));
}

#[test]
fn an_oversized_record_is_refused_by_its_header() {
    let (mut peer, mut server) = connect();
    server.channel.receive([23, 3, 3, 0x41, 1]);
    let told = peer.decrypt(&server.channel.take_output());
    assert_eq!(told, Err(rustls::Error::AlertReceived(rustls::AlertDescription::RecordOverflow)));
}

#[test]
fn output_from_before_the_handshake_is_sent() {
    let (mut client, mut server) = (End::new(client()), End::new(acceptor().movable().accept()));
    server.write(pattern(20_000));
    pump(&mut client, &mut server);
    assert!(client.bytes() == pattern(20_000));
}

#[test]
fn only_an_established_tls_13_connection_of_a_movable_acceptor_moves() {
    let movable = acceptor().movable();
    movable.replace(&acceptor());
    moved(Peer::with(movable.accept(), VERSIONS[1]).1);
    for staying in [
        Peer::with(acceptor().accept(), VERSIONS[1]).1,
        Peer::with(movable.accept(), VERSIONS[0]).1,
        End::new(movable.accept()),
    ] {
        assert!(staying.move_to(Tls::moved()).is_err());
    }
    let error = connect().1.move_to(movable.accept()).err().unwrap();
    assert!(error.to_string().contains("Tls::moved()"), "{error}");
}

#[test]
fn plain_text_on_a_shared_port_moves_only_with_a_movable_acceptor() {
    let [staying, moving] = acceptors().map(|acceptor| {
        let mut server = End::new(acceptor.detect());
        server.channel.receive("plain");
        server.move_to(Tls::moved())
    });
    let mut server = moving.unwrap();
    server.write("text");
    assert_eq!((staying.is_err(), server.channel.take_output()), (true, b"text".into()));
}

#[test]
fn a_stage_that_was_not_imported_sends_nothing() {
    let mut end = End::new(Tls::moved());
    assert_eq!((end.failure(), end.channel.take_output()), (TlsError::NoKeys, Vec::new()));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn damaged_state_is_refused_or_comes_back_the_same(at in 0..8_usize, byte: u8, length in 80..90_usize) {
        let mut state = SAMPLE.to_vec();
        state[at] = byte;
        state.resize(length, 0);
        if let Ok(tls) = imported(&state) {
            prop_assert_eq!(tls.export().unwrap(), state);
            End::new(tls).channel.receive(hex(CLIENT_RECORD));
        }
    }
}
