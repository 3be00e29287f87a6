use std::time::Duration;

use neap_channel::{CloseReason, Limits, MemoryChannel, Result};

use crate::probe::{Log, Stacked, hello_and, obey};
use crate::rig::Rig;
use crate::stages::{Fault, HANDSHAKE_TIME, LINES, Records, explode, seal};

const CALLBACKS: [&str; 9] = [
    "active",
    "read a",
    "complete",
    "unwritable",
    "event e",
    "error bad frame",
    "timeout",
    "end",
    "drain",
];

/// Brings about each of [`CALLBACKS`], and lets one of them go wrong.
fn tour(log: &Log, faulty: &'static str, fault: fn() -> Result) -> Stacked {
    let probe = log.probe(move |cx, call| match call {
        _ if call == faulty => fault(),
        "active" => {
            cx.set_deadline(cx.now() + Duration::from_secs(1));
            Ok(())
        }
        _ => obey(cx, call),
    });
    let limits = Limits::default().water_marks(0, 0);
    let mut channel =
        MemoryChannel::with_limits((Records::default(), LINES, probe.tolerant()), limits);
    channel.set_window(0);
    channel.receive(hello_and("a\n"));
    channel.set_window(None);
    _ = channel.handle().send("e".into());
    channel.receive(seal("bad\n"));
    channel.advance(Duration::from_secs(1));
    channel.receive_eof();
    channel.drain();
    channel
}

#[test]
fn a_panic_in_any_callback_aborts_the_connection() {
    for callback in CALLBACKS {
        let log = Log::new();
        assert!(!tour(&log, callback, explode).is_output_closed());
        let calls = log.trace();
        assert!(calls.ends_with(&format!("{callback}, closed panicked")), "{calls}");
    }
}

#[test]
fn an_error_from_any_callback_closes_the_connection_gracefully() {
    for callback in CALLBACKS {
        let log = Log::new();
        assert!(tour(&log, callback, || Err("no".into())).is_output_closed());
        let calls = log.trace();
        assert!(calls.ends_with(&format!("{callback}, closed error: no")), "{calls}");
    }
}

#[test]
fn a_panic_in_closed_changes_nothing() {
    let log = Log::new();
    let mut channel = log.lines(|_, call| if call == "closed peer" { explode() } else { Ok(()) });
    let handle = channel.handle();
    channel.receive_eof();
    assert_eq!(log.trace(), "end, closed peer");
    assert!(matches!(channel.close_reason(), Some(CloseReason::Peer)));
    assert!(handle.is_closed());
}

#[test]
fn a_panic_in_any_method_of_a_stage_aborts_the_connection() {
    let methods =
        ["start", "decode", "decode_last", "encode", "flush", "close", "timeout", "deadline"];
    for method in methods {
        let (log, fault) = (Log::new(), Fault::default());
        fault.panic(method);
        let mut channel = MemoryChannel::new((Records::with(&fault), LINES, log.probe(obey)));
        if method == "timeout" {
            channel.advance(HANDSHAKE_TIME);
        }
        channel.receive(hello_and("a\n"));
        channel.receive_eof();
        let calls = log.trace();
        assert!(calls.ends_with("closed panicked"), "{method}: {calls}");
        assert_eq!(calls.matches("closed").count(), 1, "{method}: {calls}");
    }
}

#[test]
fn a_panic_in_a_future_aborts_the_connection_unless_it_was_detached() {
    for (how, then) in
        [("wait", "closed panicked"), ("spawn", "closed panicked"), ("detach", "read a")]
    {
        let log = Log::new();
        let mut channel = log.lines(|cx, call| {
            match call {
                "read wait" => cx.wait(async { explode() }),
                "read spawn" => cx.spawn(async { explode() }),
                "read detach" => cx.detach(async { explode() }),
                _ => {}
            }
            Ok(())
        });
        channel.receive(format!("{how}\n"));
        channel.receive("a\n");
        assert_eq!(log.calls(), format!("read {how}, {then}"));
    }
}

#[test]
fn a_panic_leaves_the_other_connections_and_their_output_alone() {
    let mut rig = Rig::new(Limits::default());
    let faulty = Log::new().probe(|cx, call| match call {
        "event e" => cx.write("secret").and_then(|()| explode()),
        _ => Ok(()),
    });
    for probe in [faulty, Log::new().probe(obey)] {
        rig.open((LINES, probe)).send("e".into()).unwrap();
    }
    rig.deliver();
    assert!(rig.channels[0].is_closed() && !rig.channels[1].is_closing());
    assert_eq!([rig.text(0), rig.text(1)], ["", "e\n"]);
}

#[test]
fn a_round_that_the_driver_never_finished_leaks_nothing_to_the_next_peer() {
    let mut rig = Rig::new(Limits::default());
    (0..2).for_each(|_| drop(rig.open((LINES, Log::new().probe(obey)))));
    rig.pipes[0].input.push_back(Ok("secret\n"));
    assert_eq!(rig.begin(0).read(&mut [0; 16]), 7);
    rig.receive(1, &["a\n"]);
    assert_eq!(rig.text(1), "a\n");
}
