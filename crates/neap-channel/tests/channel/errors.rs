use neap_channel::{Codec, Context, Handler, Input, MemoryChannel, Result, Wire};

use crate::probe::{Log, Shared, feed, hello_and, obey, outcome, sealed_splits};
use crate::stages::{Fault, GREETING, LINES, MAX_FRAME, Records, unseal};

#[test]
fn an_unhandled_decoding_error_closes_after_sending_earlier_answers() {
    for packets in sealed_splits("a\nbad\nb\n") {
        let log = Log::new();
        let mut channel = log.stacked(obey);
        feed(&mut channel, &packets);
        channel.receive_eof();
        assert_eq!(log.calls(), "active, read a, error bad frame, closed error: bad frame");
        assert_eq!(unseal(&channel.take_output()), "a\n$");
    }
}

#[test]
fn a_good_frame_behind_a_recovered_error_is_read_at_once() {
    for packets in sealed_splits("bad\nb\n") {
        let log = Log::new();
        let probe = log.probe(obey).tolerant();
        feed(&mut MemoryChannel::new((Records::default(), LINES, probe)), &packets);
        assert_eq!(log.calls(), "active, error bad frame, read b");
    }
}

#[test]
fn an_error_that_consumed_nothing_closes_even_if_it_is_handled() {
    let log = Log::new();
    let mut channel = MemoryChannel::new((LINES, log.probe(obey).tolerant()));
    channel.receive("stuck\nb\n");
    assert!(channel.is_output_closed());
    assert_eq!(log.calls(), "active, error stuck frame");
}

#[test]
fn an_error_callback_that_fails_is_not_called_again() {
    let log = Log::new();
    let mut channel =
        log.lines(|_, call| if call == "active" { Ok(()) } else { Err("worse".into()) });
    channel.receive("bad\nbad\n");
    channel.receive_eof();
    assert_eq!(log.trace(), "error bad frame, closed error: worse");
}

#[test]
fn a_message_that_cannot_be_encoded_fails_its_write_alone() {
    let mut channel = Log::new().stacked(|cx, _| {
        let error = cx.write("a\nb").unwrap_err();
        cx.write(error.to_string())
    });
    channel.receive(hello_and(""));
    assert_eq!(unseal(&channel.take_output()), "delimiter in frame\n");
}

#[test]
fn an_outer_stage_that_fails_closes_the_connection_without_asking_the_handler() {
    for method in ["start", "decode", "decode_last", "encode", "flush", "close"] {
        let (log, fault) = (Log::new(), Fault::default());
        fault.fail(method);
        let probe = log.probe(obey).tolerant();
        let mut channel = MemoryChannel::new((Records::with(&fault), LINES, probe));
        channel.receive(hello_and("a\n"));
        if method == "close" {
            channel.handle().close();
        }
        channel.receive_eof();
        let calls = log.trace();
        assert!(calls.ends_with(&format!("closed error: {method} failed")), "{calls}");
        assert_eq!(calls.matches("error").count(), 1, "{calls}");
    }
}

#[test]
fn a_stage_that_cannot_flush_fails_the_write_and_nothing_follows_the_hole() {
    let (log, fault, receipts) = (Log::new(), Fault::default(), Shared::new());
    let (stage, kept) = (Records::with(&fault), receipts.clone());
    let probe = log.probe(move |cx, call| {
        if call == "read a" {
            cx.write("lost")?;
            fault.fail("flush");
            kept.push(cx.flushed());
            fault.fail("nothing");
        }
        Ok(())
    });
    let mut channel = MemoryChannel::new((stage, LINES, probe));
    channel.receive(hello_and("a\n"));
    assert_eq!(outcome(&mut receipts.take()[0]), Some(false));
    assert_eq!(log.calls(), "active, read a, closed error: flush failed");
    assert_eq!(channel.take_output(), GREETING);
}

#[test]
fn an_unfinished_frame_may_reach_the_stages_maximum_but_not_pass_it() {
    let log = Log::new();
    let mut channel = log.lines(obey);
    channel.receive("x".repeat(MAX_FRAME));
    assert!(!channel.is_output_closed());
    channel.receive("x");
    channel.receive_eof();
    assert_eq!(log.trace(), "closed error: an unfinished message is longer than 64 bytes");
}

#[test]
fn frames_held_by_a_pause_do_not_count_as_unfinished() {
    let mut channel = Log::new().stacked(obey);
    let frames = "frame\n".repeat(MAX_FRAME);
    channel.receive(hello_and(&format!("pause\n{frames}")));
    channel.handle().send("resume".into()).unwrap();
    assert_eq!(unseal(&channel.take_output()), frames);
}

#[test]
fn a_codec_that_makes_no_progress_is_stopped() {
    struct Endless;

    impl Codec for Endless {
        type In<'a> = ();
        type Out<'a> = ();

        fn decode<'a>(&mut self, _: &mut Input<'a>) -> Result<Option<()>> {
            Ok(Some(()))
        }

        fn encode(&mut self, (): (), _: &mut Wire) -> Result {
            Ok(())
        }
    }

    impl Handler for Endless {
        type Stage = Self;
        type Event = ();

        fn read(&mut self, _: &mut Context<Self>, (): ()) -> Result {
            Err("it was delivered".into())
        }
    }

    let mut channel = MemoryChannel::new((Endless, Endless));
    channel.receive("x");
    channel.receive_eof();
    let reason = channel.close_reason().unwrap().to_string();
    assert_eq!(reason, "error: the codec returned a message without consuming input");
}
