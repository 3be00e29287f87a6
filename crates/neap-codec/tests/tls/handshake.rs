use std::sync::Arc;
use std::time::Duration;

use neap_channel::CloseReason;
use neap_codec::tls::TlsError;
use neap_codec::tls::rustls::crypto::aws_lc_rs;
use neap_codec::tls::rustls::pki_types::PrivateKeyDer;
use neap_codec::tls::rustls::pki_types::pem::PemObject;
use neap_codec::tls::rustls::{self, AlertDescription, ServerConfig, ServerConnection};

use crate::pki::Authority;
use crate::support::*;

const SECOND: Duration = Duration::from_secs(1);

#[test]
fn the_handler_becomes_active_only_when_the_handshake_is_over() {
    let (mut client, mut server) = (End::new(client()), End::new(acceptor().accept()));
    server.channel.receive(client.channel.take_output());
    assert!(!client.seen.borrow().is_active && !server.seen.borrow().is_active);

    pump(&mut client, &mut server);
    assert_eq!(server.tls().server_name.as_deref(), Some(NAME));
    assert_eq!(client.tls().server_name.as_deref(), Some(NAME));
    assert_eq!(client.tls().peer_certificates, [&SERVER.der[..]]);
    assert!(server.tls().peer_certificates.is_empty());
}

#[test]
fn a_client_talks_to_plain_rustls() {
    for version in VERSIONS {
        let key = PrivateKeyDer::from_pem_slice(SERVER.key_text.as_bytes()).unwrap();
        let config = ServerConfig::builder_with_provider(aws_lc_rs::default_provider().into())
            .with_protocol_versions(&[version])
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(vec![SERVER.der.clone()], key)
            .unwrap();
        let mut peer = Peer(ServerConnection::new(Arc::new(config)).unwrap().into());
        let mut client = End::new(client());
        peer.shake_hands(&mut client.channel);

        client.write("ping");
        assert_eq!(peer.decrypt(&client.channel.take_output()).unwrap(), b"ping");
        client.channel.receive(peer.encrypt(b"pong"));
        assert_eq!(client.bytes(), b"pong");
    }
}

#[test]
fn the_name_chooses_the_certificate_and_the_first_is_the_default() {
    let [default, exact, wild] = ["127.0.0.1", "a.test", "*.b.test"].map(|n| AUTHORITY.issue(n));
    let acceptor = default.acceptor().certificate(exact.chain(), exact.key());
    let acceptor = acceptor.certificate(wild.chain(), wild.key()).build().unwrap();
    let connector = AUTHORITY.connector().build().unwrap();
    for (name, leaf) in [("A.Test", &exact), ("x.b.test", &wild), ("127.0.0.1", &default)] {
        let (client, _) = join(connector.connect(name).unwrap(), acceptor.accept());
        assert_eq!(client.tls().peer_certificates, [&leaf.der[..]], "{name}");
    }
}

#[test]
fn a_client_refuses_a_wrong_name_or_an_unknown_authority_and_says_so() {
    let wrong_name = AUTHORITY.issue("other.test");
    let unknown = Authority::new("unknown").issue(NAME);
    for (leaf, told) in
        [(wrong_name, AlertDescription::BadCertificate), (unknown, AlertDescription::UnknownCA)]
    {
        let (mut client, mut server) = join(client(), leaf.acceptor().build().unwrap().accept());
        assert!(!client.seen.borrow().is_active);
        let failure = client.failure();
        assert!(matches!(failure, TlsError::Protocol(rustls::Error::InvalidCertificate(_))));
        assert_eq!(server.failure(), alert(told));
    }
}

#[test]
fn alpn_follows_the_order_of_the_server() {
    let acceptor = SERVER.acceptor().protocols(["h2", "http/1.1"]).build().unwrap();
    let offer = |names: &[&str]| {
        let connector = AUTHORITY.connector().protocols(names.iter().copied()).build().unwrap();
        join(connector.connect(NAME).unwrap(), acceptor.accept())
    };
    let (client, server) = offer(&["http/1.1", "h2"]);
    assert_eq!(client.tls().protocol.unwrap(), b"h2");
    assert_eq!(server.tls().protocol.unwrap(), b"h2");
    assert_eq!(offer(&[]).1.tls().protocol, None);
    assert_eq!(offer(&["smtp"]).0.failure(), alert(AlertDescription::NoApplicationProtocol));
}

#[test]
fn a_client_certificate_is_verified_whether_required_or_optional() {
    let required = SERVER.acceptor().require_client_certificate(AUTHORITY.roots());
    let optional = SERVER.acceptor().request_client_certificate(AUTHORITY.roots());
    let (friend, stranger) = (AUTHORITY.issue("ada"), Authority::new("unknown").issue("eve"));
    for acceptor in [required.build().unwrap(), optional.build().unwrap()] {
        let [(_, welcomed), (mut refused, guarded)] = [&friend, &stranger].map(|leaf| {
            let connector = AUTHORITY.connector().certificate(leaf.chain(), leaf.key());
            join(connector.build().unwrap().connect(NAME).unwrap(), acceptor.accept())
        });
        assert_eq!(welcomed.tls().peer_certificates, [&friend.der[..]]);
        assert!(!guarded.seen.borrow().is_active);
        assert_eq!(refused.failure(), alert(AlertDescription::UnknownCA));
    }

    let (_, server) = join(client(), optional.build().unwrap().accept());
    assert!(server.tls().peer_certificates.is_empty());
    let (mut client, server) = join(client(), required.build().unwrap().accept());
    assert!(!server.seen.borrow().is_active);
    assert_eq!(client.failure(), alert(AlertDescription::CertificateRequired));
}

#[test]
fn a_handshake_times_out_even_if_it_trickles() {
    for tls in [acceptor().accept(), acceptor().detect(), client()] {
        let mut end = End::new(tls);
        end.channel.advance(9 * SECOND);
        end.channel.receive([22]);
        assert!(!end.channel.is_output_closed());
        end.channel.advance(SECOND);
        assert_eq!(end.failure(), TlsError::TimedOut);
    }
}

#[test]
fn the_timeout_can_be_set_and_ends_with_the_handshake() {
    let mut silent = End::new(acceptor().detect().handshake_timeout(SECOND));
    silent.channel.advance(SECOND);
    assert_eq!(silent.channel.take_output(), b"");
    assert_eq!(silent.failure(), TlsError::TimedOut);

    let (_, mut server) = join(client(), acceptor().accept());
    server.channel.advance(3600 * SECOND);
    assert!(!server.channel.is_output_closed());
}

#[test]
fn leaving_in_mid_handshake_is_an_error_but_a_health_check_is_not() {
    assert_eq!(End::new(client()).failure(), TlsError::Interrupted);
    let mut checked = End::new(acceptor().accept());
    checked.channel.receive_eof();
    assert!(matches!(checked.channel.close_reason(), Some(CloseReason::Peer)));
}

#[test]
fn plain_text_on_a_tls_port_gets_an_alert() {
    let mut server = End::new(acceptor().accept());
    server.channel.receive("GET / HTTP/1.1\r\n\r\n");
    assert_eq!(server.channel.take_output(), [21, 3, 3, 0, 2, 2, 50]);
    assert!(matches!(server.failure(), TlsError::Protocol(rustls::Error::InvalidMessage(_))));
}

#[test]
fn a_handshake_message_cannot_grow_past_64_kib() {
    let mut server = End::new(acceptor().accept());
    server.channel.receive([22, 3, 3, 0, 4, 1, 0, 0xff, 0xff]);
    let record = [&[22, 3, 3, 0x40, 0][..], &[0; 0x4000]].concat();
    server.channel.receive(record.repeat(4));
    assert_eq!(server.failure(), TlsError::HandshakeTooLong);
}

#[test]
fn early_output_waits_for_the_handshake() {
    let (mut client, mut server) = (End::new(client()), End::new(acceptor().accept()));
    server.write(pattern(100_000));
    assert_eq!(server.channel.take_output(), b"");
    pump(&mut client, &mut server);
    assert!(client.bytes() == pattern(100_000));
}

#[test]
fn early_output_is_bounded_and_never_lost_in_silence() {
    let mut flooded = End::new(client());
    flooded.write(vec![0; 1024 * 1024]);
    flooded.write("!");
    assert_eq!(flooded.failure(), TlsError::TooMuchEarlyOutput);

    let mut hasty = End::new(acceptor().accept());
    hasty.write("unsent");
    hasty.act(|cx| cx.close());
    assert_eq!(hasty.failure(), TlsError::Interrupted);
}

#[test]
fn the_first_byte_tells_tls_from_plain_text() {
    let (mut peer, mut secure) = Peer::with(acceptor().detect(), VERSIONS[1]);
    secure.channel.receive(peer.encrypt(b"secret"));
    assert_eq!((secure.bytes(), secure.tls().server_name), ("secret".into(), Some(NAME.into())));

    let mut plain = End::new(acceptor().detect());
    plain.write("early, ");
    assert!(!plain.seen.borrow().is_active);
    plain.channel.receive("h");
    plain.channel.receive("\x16i");
    plain.channel.advance(3600 * SECOND);
    plain.write("late");
    plain.act(|cx| cx.close());
    assert!(plain.seen.borrow().is_active && plain.seen.borrow().tls.is_none());
    assert_eq!(plain.bytes(), b"h\x16i");
    assert_eq!(plain.channel.take_output(), b"early, late");
}
