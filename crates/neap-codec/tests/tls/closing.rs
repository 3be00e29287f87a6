use neap_channel::{CloseReason, Context, Handler, Input, MemoryChannel, Result, Stage, Wire};
use neap_codec::tls::TlsError;
use neap_codec::tls::rustls::{self, AlertDescription};

use crate::support::*;

#[test]
fn a_graceful_close_sends_close_notify_after_the_last_byte() {
    for acceptor in acceptors() {
        for version in VERSIONS {
            let (mut peer, mut server) = Peer::with(acceptor.accept(), version);
            server.act(|cx| {
                cx.write("bye").unwrap();
                cx.close();
            });
            assert_eq!(peer.decrypt(&server.channel.take_output()).unwrap(), b"bye");
            assert!(peer.has_close_notify() && server.channel.is_output_closed());
        }
    }
}

#[test]
fn output_that_an_error_cut_short_is_sent_without_close_notify() {
    for acceptor in acceptors() {
        let (mut peer, mut server) = Peer::with(acceptor.accept(), VERSIONS[1]);
        server.try_to(|cx| cx.write("half a file").and(Err("disk error".into())));
        assert_eq!(peer.decrypt(&server.channel.take_output()).unwrap(), b"half a file");
        assert!(!peer.has_close_notify() && server.channel.is_output_closed());
    }
}

#[test]
fn an_abort_sends_no_close_notify() {
    for acceptor in acceptors() {
        let (_, mut server) = Peer::with(acceptor.accept(), VERSIONS[1]);
        server.act(|cx| cx.abort());
        assert_eq!(server.channel.take_output(), b"");
    }
}

#[test]
fn close_notify_ends_one_direction_only() {
    for acceptor in acceptors() {
        let (mut client, mut server) = join(client(), acceptor.accept().require_close_notify());
        client.write("question");
        client.act(|cx| cx.close_output());
        pump(&mut client, &mut server);
        assert!(server.seen.borrow().has_ended && !client.seen.borrow().has_ended);

        server.write("answer");
        server.act(|cx| cx.close());
        pump(&mut client, &mut server);
        assert_eq!((server.bytes(), client.bytes()), ("question".into(), "answer".into()));
        for mut end in [client, server] {
            end.channel.receive_eof();
            assert!(end.channel.close_reason().unwrap().is_orderly());
        }
    }
}

#[test]
fn close_notify_waits_behind_paused_data_and_what_follows_it_is_ignored() {
    for acceptor in acceptors() {
        let (mut peer, mut server) = Peer::with(acceptor.accept(), VERSIONS[1]);
        server.act(|cx| cx.pause());
        server
            .channel
            .receive([peer.encrypt(b"last"), peer.close_notify(), pattern(9000)].concat());
        assert!(!server.seen.borrow().has_ended);
        server.act(|cx| cx.resume());
        assert_eq!(server.bytes(), b"last");
        assert!(server.seen.borrow().has_ended && !server.channel.is_output_closed());
    }
}

#[test]
fn a_bare_eof_ends_input_and_drops_an_unfinished_record() {
    for acceptor in acceptors() {
        let (mut peer, mut server) = Peer::with(acceptor.accept(), VERSIONS[1]);
        server.channel.receive(peer.encrypt(b"whole"));
        server.channel.receive(&peer.encrypt(b"cut")[..20]);
        server.channel.receive_eof();
        assert_eq!(server.bytes(), b"whole");
        server.act(|cx| cx.close());
        assert!(matches!(server.channel.close_reason(), Some(CloseReason::Peer)));
    }
}

#[test]
fn a_bare_eof_is_an_error_where_close_notify_is_required() {
    for acceptor in acceptors() {
        let (_, mut server) = Peer::with(acceptor.accept().require_close_notify(), VERSIONS[1]);
        assert_eq!(server.failure(), TlsError::Truncated);
        assert!(!server.seen.borrow().has_ended);
    }
}

fn tampered(mut record: Vec<u8>) -> Vec<u8> {
    *record.last_mut().unwrap() ^= 1;
    record
}

#[test]
fn a_tampered_record_fails_after_the_good_ones_are_delivered() {
    for acceptor in acceptors() {
        for version in VERSIONS {
            let (mut peer, mut server) = Peer::with(acceptor.accept(), version);
            let records =
                [peer.encrypt(b"good"), tampered(peer.encrypt(b"bad")), peer.encrypt(b"!")];
            server.channel.receive(records.concat());
            assert_eq!(server.bytes(), b"good");
            let told = peer.decrypt(&server.channel.take_output());
            assert_eq!(told, Err(rustls::Error::AlertReceived(AlertDescription::BadRecordMac)));
            assert_eq!(server.failure(), TlsError::Protocol(rustls::Error::DecryptError));
        }
    }
}

/// A protocol with last words, as WebSocket has.
struct Polite;

impl Stage for Polite {
    type In<'a> = ();
    type Out<'a> = ();

    fn decode(&mut self, _: &mut Input<'_>, _: &mut Wire) -> Result<Option<()>> {
        Ok(None)
    }

    fn encode(&mut self, (): (), _: &mut Wire) -> Result {
        Ok(())
    }

    fn close(&mut self, _: &CloseReason, wire: &mut Wire) -> Result {
        wire.write("farewell");
        Ok(())
    }
}

impl Handler for Polite {
    type Stage = Self;
    type Event = ();

    fn read(&mut self, _: &mut Context<Self>, (): ()) -> Result {
        Ok(())
    }
}

#[test]
fn the_last_words_of_an_inner_stage_precede_close_notify_but_never_displace_an_alert() {
    for acceptor in acceptors() {
        let connect = || {
            let mut server = MemoryChannel::new((acceptor.accept(), Polite, Polite));
            let mut peer = Peer::client(VERSIONS[1]);
            peer.shake_hands(&mut server);
            (peer, server)
        };
        let (mut peer, mut server) = connect();
        server.drain();
        assert_eq!(peer.decrypt(&server.take_output()).unwrap(), b"farewell");
        assert!(peer.has_close_notify());

        let (mut peer, mut server) = connect();
        server.receive(tampered(peer.encrypt(b"bad")));
        let told = peer.decrypt(&server.take_output());
        assert_eq!(told, Err(rustls::Error::AlertReceived(AlertDescription::BadRecordMac)));
    }
}
