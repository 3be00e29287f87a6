use std::time::Duration;

use neap_channel::{Chunk, Context, Handler, MemoryChannel, Raw, Result};

use crate::probe::{Gates, Log, Probe, feed, hello_and, obey, sealed_splits, splits, tell};
use crate::stages::{BYTES, CLAUSES, Frames, HANDSHAKE_TIME, LINES, Records, seal, unseal};

/// Obeys, but on `trigger` answers `ok` and moves on from lines to clauses.
fn upgrader(log: &Log, next: &Log, trigger: &'static str) -> Probe {
    let next = next.clone();
    log.probe(move |cx, call| {
        if call != trigger {
            return obey(cx, call);
        }
        cx.upgrade((CLAUSES, next.probe(obey)));
        cx.write("ok")
    })
}

fn start_tls(log: &Log, next: &Log) -> MemoryChannel<(Frames, Probe)> {
    let next = next.clone();
    log.lines(move |cx, call| {
        if call != "read starttls" {
            return Ok(());
        }
        cx.upgrade((Records::default(), LINES, next.probe(obey)));
        cx.write("ok")
    })
}

#[test]
fn undecoded_bytes_follow_an_upgrade_at_every_split() {
    for packets in sealed_splits("a\nup\nb\nc;d;") {
        let (old, new) = (Log::new(), Log::new());
        let probe = upgrader(&old, &new, "read up");
        let mut channel = MemoryChannel::new((Records::default(), LINES, probe));
        feed(&mut channel, &packets);
        channel.receive_eof();
        assert_eq!(old.calls(), "active, read a, read up");
        assert_eq!(new.calls(), "active, read b\nc, read d, end, closed peer");
        assert_eq!(unseal(&channel.take_output()), "a\nok\nb\nc;d;$");
    }
}

#[test]
fn an_upgrade_to_raw_bytes_gets_the_rest_after_the_frames() {
    let (old, new) = (Log::new(), Log::new());
    let next = new.clone();
    let mut channel = old.lines(move |cx, call| {
        if call == "read 4" {
            cx.upgrade((BYTES, next.probe(obey)));
        }
        Ok(())
    });
    channel.receive("1\n2\n3\n4\n5\n");
    assert_eq!(old.trace(), "read 1, read 2, read 3, read 4");
    assert_eq!(new.trace(), "active, read 5\n, complete");
}

#[test]
fn an_upgrade_can_start_a_handshake_at_every_split() {
    for packets in splits(&[b"starttls\n", &hello_and("a\n")[..], &seal("b\n")].concat()) {
        let (old, new) = (Log::new(), Log::new());
        let mut channel = start_tls(&old, &new);
        feed(&mut channel, &packets);
        assert_eq!(old.calls(), "read starttls");
        assert_eq!(new.calls(), "active, read a, read b");
        assert_eq!(unseal(channel.take_output().strip_prefix(b"ok\n").unwrap()), "a\nb\n");
    }
}

#[test]
fn plain_text_behind_the_request_for_a_handshake_never_reaches_the_new_handler() {
    let new = Log::new();
    let mut channel = start_tls(&Log::new(), &new);
    channel.receive("starttls\ninjected\n");
    channel.receive_eof();
    assert_eq!(new.trace(), "closed error: bad hello");
}

#[test]
fn the_new_stages_have_their_deadlines_and_the_new_handler_its_events() {
    let new = Log::new();
    let mut channel = start_tls(&Log::new(), &new);
    let handle = channel.handle();
    channel.receive("starttls\n");
    handle.send("resume".into()).unwrap();
    channel.advance(HANDSHAKE_TIME);
    channel.receive_eof();
    assert_eq!(new.trace(), "event resume, closed error: handshake timed out");
}

/// Numbers one frame, and leaves the next to a successor.
struct Relay(u32);

impl Handler for Relay {
    type Stage = Frames;
    type Event = ();

    fn read(&mut self, cx: &mut Context<Self>, frame: &[u8]) -> Result {
        cx.upgrade((LINES, Relay(self.0 + 1)));
        cx.write(format!("{}{}", str::from_utf8(frame)?, self.0))
    }
}

#[test]
fn upgrades_can_be_chained_at_every_split() {
    for packets in sealed_splits("a\nb\nc\nd\n") {
        let mut channel = MemoryChannel::new((Records::default(), LINES, Relay(0)));
        feed(&mut channel, &packets);
        assert_eq!(unseal(&channel.take_output()), "a0\nb1\nc2\nd3\n");
    }
}

#[test]
fn a_packet_full_of_upgrades_does_not_deepen_the_stack() {
    let mut channel = MemoryChannel::new((Records::default(), LINES, Relay(0)));
    channel.receive(hello_and(&"\n".repeat(60_000)));
    let expected: String = (0..60_000).map(|number| format!("{number}\n")).collect();
    assert!(unseal(&channel.take_output()) == expected);
}

#[test]
fn an_upgrade_clears_the_pause_and_the_deadline() {
    let (old, new) = (Log::new(), Log::new());
    let next = new.clone();
    let mut channel = old.lines(move |cx, call| {
        match call {
            "event up" => cx.upgrade((CLAUSES, next.probe(obey))),
            "read a" => {
                cx.pause();
                cx.set_deadline(cx.now() + Duration::from_secs(1));
            }
            _ => {}
        }
        Ok(())
    });
    channel.receive("a\nb;");
    tell(&mut channel, "up");
    channel.advance(Duration::from_secs(2));
    assert_eq!(new.calls(), "active, read b");
}

#[test]
fn a_wait_carries_over_to_the_new_handler() {
    let (new, gates) = (Log::new(), Gates::new());
    let (next, work) = (new.clone(), gates.clone());
    let mut channel = Log::new().lines(move |cx, call| {
        if call == "read up" {
            cx.wait(work.future());
            cx.upgrade((CLAUSES, next.probe(obey)));
        }
        Ok(())
    });
    channel.receive("up\nb;");
    gates.open_oldest("done");
    channel.run();
    assert_eq!(new.calls(), "active, event done, read b");
}

#[test]
fn the_new_handler_hears_of_an_end_of_input_that_came_before_it() {
    for (input, trigger) in [("up", "read up"), ("", "end")] {
        let (old, new) = (Log::new(), Log::new());
        let mut channel = MemoryChannel::new((LINES, upgrader(&old, &new, trigger).tolerant()));
        channel.receive(input);
        channel.receive_eof();
        assert_eq!(new.calls(), "active, end, closed peer");
    }
}

#[test]
fn input_that_one_stage_refuses_can_be_handed_to_another() {
    let (old, new) = (Log::new(), Log::new());
    let probe = upgrader(&old, &new, "error stuck frame").tolerant();
    MemoryChannel::new((LINES, probe)).receive("stuck\n;");
    assert_eq!(new.calls(), "active, read stuck\n");
}

#[test]
fn a_close_in_the_same_callback_cancels_the_upgrade() {
    let (old, new) = (Log::new(), Log::new());
    let mut channel = MemoryChannel::new((LINES, upgrader(&old, &new, "end")));
    channel.receive_eof();
    assert_eq!(old.calls(), "active, end, closed peer");
    assert_eq!(new.calls(), "");
}

#[test]
fn what_the_old_stage_holds_is_sent_before_the_new_handler_writes() {
    struct Downgrade;
    struct Plain;

    impl Handler for Downgrade {
        type Stage = Records;
        type Event = ();

        fn read(&mut self, cx: &mut Context<Self>, _: Chunk<'_>) -> Result {
            cx.upgrade(Plain);
            cx.write("held")
        }
    }

    impl Handler for Plain {
        type Stage = Raw;
        type Event = ();

        fn read(&mut self, cx: &mut Context<Self>, bytes: &[u8]) -> Result {
            cx.write(bytes)
        }
    }

    let mut channel = MemoryChannel::new((Records::default(), Downgrade));
    channel.take_output();
    channel.receive([&hello_and("down")[..], b"plain"].concat());
    assert_eq!(channel.take_output(), [&seal("held")[..], b"plain"].concat());
}
