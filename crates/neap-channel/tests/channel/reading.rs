use std::io::ErrorKind;
use std::net::SocketAddr;

use neap_channel::{ByteStage, Chunk, Input, Limits, MemoryChannel, Payload, Result, Stage, Wire};

use crate::probe::{Log, feed, hello_and, obey, sealed_splits, splits};
use crate::rig::Rig;
use crate::stages::{GREETING, HANDSHAKE_TIME, HELLO, LINES, Records, seal, unseal};

#[test]
fn frames_cross_two_stages_at_every_split() {
    for packets in sealed_splits("one\n\nthree\n") {
        let log = Log::new();
        let mut channel = log.stacked(obey);
        feed(&mut channel, &packets);
        assert_eq!(log.calls(), "active, read one, read , read three");
        assert_eq!(unseal(&channel.take_output()), "one\n\nthree\n");
    }
}

#[test]
fn the_handler_is_active_only_after_the_handshake_and_knows_its_outcome() {
    let log = Log::new();
    let mut channel = log.stacked(|cx, _| {
        let name = cx.tls().unwrap().server_name.clone().unwrap();
        cx.write(name)
    });
    channel.receive(&HELLO[..1]);
    assert_eq!(log.trace(), "");
    channel.receive(&HELLO[1..]);
    assert_eq!(log.trace(), "active");
    assert_eq!(unseal(&channel.take_output()), "example.test\n");
}

#[test]
fn a_round_of_several_reads_completes_once() {
    let (log, mut rig) = (Log::new(), Rig::new(Limits::default()));
    rig.open((LINES, log.probe(obey)));
    rig.receive(0, &["a"]);
    assert_eq!(log.trace(), "active");
    rig.pipes[0].input.push_back(Err(ErrorKind::Interrupted));
    rig.receive(0, &["\nb\n", "c\n", ""]);
    assert_eq!(log.trace(), "read a, read b, read c, complete, end, closed peer");
}

#[test]
fn a_last_frame_is_read_and_completed_before_the_end_of_input() {
    for packets in sealed_splits("a\nlast") {
        let log = Log::new();
        let mut channel = log.stacked(obey);
        feed(&mut channel, &packets);
        log.take();
        channel.receive_eof();
        assert_eq!(log.trace(), "read last, complete, end, closed peer");
        assert_eq!(unseal(&channel.take_output()), "a\nlast\n$");
    }
}

#[test]
fn an_absent_stage_passes_bytes_through() {
    for packets in splits(b"one\ntwo") {
        let mut channel = MemoryChannel::new((None::<Records>, LINES, Log::new().probe(obey)));
        feed(&mut channel, &packets);
        channel.receive_eof();
        assert_eq!(channel.take_output(), b"one\ntwo\n");
    }
}

fn assert_acts_like_records<S: ByteStage>(stage: impl Fn() -> S) {
    for packets in sealed_splits("a\nclose\n") {
        let log = Log::new();
        let mut channel = MemoryChannel::new((stage(), LINES, log.probe(obey)));
        assert_eq!(log.trace(), "");
        feed(&mut channel, &packets);
        assert_eq!(unseal(&channel.take_output()), "a\n$");
    }
    let log = Log::new();
    let mut silent = MemoryChannel::new((stage(), LINES, log.probe(obey)));
    silent.advance(HANDSHAKE_TIME);
    silent.receive_eof();
    assert_eq!(log.trace(), "closed error: handshake timed out");
}

#[test]
fn an_optional_stage_acts_like_the_stage_itself() {
    assert_acts_like_records(|| Some(Records::default()));
}

#[test]
fn a_boxed_stage_acts_like_the_stage_itself() {
    assert_acts_like_records(|| Records::default().boxed());
}

#[test]
fn layers_start_from_the_socket_inwards_and_close_from_the_handler_outwards() {
    for packets in sealed_splits(hello_and("a\nclose\n")) {
        let (outer, inner) = (Records::default(), Records::default().boxed());
        let probe = Log::new().probe(obey);
        let mut channel =
            MemoryChannel::new((outer, None::<Records>, inner, None::<Records>, LINES, probe));
        assert_eq!(channel.take_output(), GREETING);
        feed(&mut channel, &packets);
        let inner_stream = [GREETING, &seal("a\n"), &[0]].concat();
        let expected: String = inner_stream.into_iter().map(char::from).chain(['$']).collect();
        assert_eq!(unseal(&[GREETING, &channel.take_output()].concat()), expected);
    }
}

/// Takes the client's port from the first byte, and passes on copies of the rest.
struct Proxied(bool);

impl Stage for Proxied {
    type In<'a> = Chunk<'a>;
    type Out<'a> = Payload<'a>;

    fn decode<'a>(&mut self, input: &mut Input<'a>, wire: &mut Wire) -> Result<Option<Chunk<'a>>> {
        if self.0 {
            return Ok((!input.is_empty()).then(|| input.take_all().to_vec().into()));
        }
        if let Some([port]) = input.take(1) {
            let proxy = wire.peer_addr().ok_or("no address")?;
            wire.set_peer_addr(SocketAddr::new(proxy.ip(), (*port).into()));
            self.0 = true;
        }
        Ok(None)
    }

    fn encode(&mut self, bytes: Payload<'_>, wire: &mut Wire) -> Result {
        wire.write(bytes);
        Ok(())
    }
}

#[test]
fn a_stage_can_replace_the_peer_address() {
    let probe = Log::new().probe(|cx, call| match call {
        "read who" => cx.write(cx.peer_addr().unwrap().to_string()),
        _ => Ok(()),
    });
    let mut channel = MemoryChannel::new((Proxied(false), LINES, probe));
    channel.receive(b"\x07who\n");
    assert_eq!(channel.take_output(), b"127.0.0.1:7\n");
}
