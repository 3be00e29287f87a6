use std::io::ErrorKind;
use std::time::Duration;

use neap_channel::{CloseReason, Limits, MemoryChannel};

use crate::probe::{Log, Shared, Stacked, hello_and, obey, tell};
use crate::rig::Rig;
use crate::stages::{GOODBYE, GREETING, HELLO, LINES, PING, Records, seal, unseal};

const LINGER: Duration = Duration::from_secs(5);

fn half_closable(log: &Log) -> Stacked {
    let mut channel = MemoryChannel::new((Records::default(), LINES, log.probe(obey).tolerant()));
    channel.receive(HELLO);
    log.take();
    channel
}

#[test]
fn closed_comes_last_and_once_with_the_reason_of_each_path() {
    type Path = fn(&mut Stacked);
    let paths: [(&str, Path); 13] = [
        ("local", |channel| tell(channel, "close")),
        ("local", |channel| channel.handle().close()),
        ("peer", |channel| channel.receive_eof()),
        ("peer", |channel| channel.receive([GOODBYE])),
        ("aborted", |channel| tell(channel, "abort")),
        ("aborted", |channel| channel.handle().abort()),
        ("error: told to", |channel| tell(channel, "fail")),
        ("io: connection reset", |channel| channel.reset()),
        ("drained", |channel| {
            channel.drain();
            channel.receive_eof();
        }),
        ("lingered", |channel| {
            channel.set_window(0);
            tell(channel, "close");
        }),
        ("error: told to", |channel| {
            channel.set_window(0);
            tell(channel, "fail");
        }),
        ("io: connection reset", |channel| {
            channel.set_window(0);
            tell(channel, "close");
            channel.reset();
        }),
        ("local", |channel| {
            tell(channel, "close");
            channel.reset();
        }),
    ];
    for (reason, path) in paths {
        let log = Log::new();
        let mut channel = log.stacked(obey);
        channel.receive(HELLO);
        path(&mut channel);
        channel.advance(LINGER);
        assert_eq!(channel.close_reason().expect(reason).to_string(), reason);
        channel.handle().abort();
        channel.receive(seal("late\n"));
        channel.receive_eof();
        channel.reset();
        let calls = log.take();
        let first = calls.iter().position(|call| call.starts_with("closed")).unwrap();
        assert_eq!(calls[first..], [format!("closed {reason}")]);
    }
}

#[test]
fn the_driver_can_abort_with_its_own_reason_and_learn_what_was_unsent() {
    for reason in [CloseReason::Forced, CloseReason::Shutdown] {
        let (log, mut rig, label) = (Log::new(), Rig::new(Limits::default()), reason.label());
        rig.open((LINES, log.probe(obey)));
        rig.pipes[0].answers.extend([Ok(2), Err(ErrorKind::WouldBlock)]);
        rig.receive(0, &["hello\nclose\n"]);
        rig.round(0, |round| round.abort(reason));
        assert_eq!(log.calls(), format!("active, read hello, read close, closed {label}"));
        assert_eq!((rig.channels[0].sent(), rig.channels[0].unsent()), (2, 4));
    }
}

#[test]
fn a_close_that_the_server_cuts_short_says_so_even_if_all_output_was_sent() {
    for reason in [CloseReason::Forced, CloseReason::Shutdown] {
        let (log, mut rig, label) = (Log::new(), Rig::new(Limits::default()), reason.label());
        rig.open((LINES, log.probe(obey)));
        rig.receive(0, &["close\n"]);
        assert_eq!(rig.pipes[0].shutdowns, 1);
        rig.round(0, |round| round.abort(reason));
        assert_eq!(log.calls(), format!("active, read close, closed {label}"));
    }
}

#[test]
fn an_eof_during_the_handshake_gives_closed_without_active() {
    let log = Log::new();
    let mut channel = log.stacked(obey);
    channel.receive(&HELLO[..1]);
    channel.receive_eof();
    assert_eq!(log.trace(), "closed peer");
}

#[test]
fn a_graceful_close_sends_everything_and_discards_input_until_the_peers_eof() {
    let log = Log::new();
    let mut channel = log.stacked(obey);
    channel.set_window(2);
    channel.receive(hello_and("kicked\npause\n"));
    tell(&mut channel, "close");
    channel.receive(seal("still talking\n"));
    assert!(!channel.is_output_closed());
    channel.set_window(None);
    assert_eq!(unseal(&channel.take_output()), "kicked\n$");
    assert!(channel.is_output_closed());
    channel.receive("and talking");
    assert_eq!(channel.unread(), 0);
    assert_eq!(log.calls(), "active, read kicked, read pause, event close");
    channel.receive_eof();
    assert_eq!(log.calls(), "closed local");
}

#[test]
fn frames_behind_a_close_are_not_read_and_later_writes_fail() {
    let (log, errors) = (Log::new(), Shared::new());
    let seen = errors.clone();
    let mut channel = log.lines(move |cx, call| {
        if call != "active" {
            cx.close();
            seen.push((cx.is_closing(), cx.is_writable(), cx.write("x").unwrap_err().to_string()));
        }
        Ok(())
    });
    channel.receive("a\nb\n");
    channel.receive_eof();
    assert_eq!(log.trace(), "read a, closed local");
    assert_eq!(
        errors.take(),
        vec![(true, false, "the connection is closed for writing".into()); 2]
    );
    assert_eq!(channel.take_output(), b"");
}

#[test]
fn the_peers_eof_does_not_cost_it_the_queued_output() {
    let log = Log::new();
    let mut channel = log.lines(obey);
    channel.set_window(0);
    channel.receive("a\n");
    channel.receive_eof();
    assert_eq!(log.calls(), "read a, end");
    channel.set_window(None);
    assert_eq!(channel.take_output(), b"a\n");
    assert_eq!(log.calls(), "closed peer");
}

#[test]
fn neither_progress_nor_another_close_extends_the_linger_time() {
    let limits = Limits::default().linger(Duration::from_secs(2));
    let mut channel = MemoryChannel::with_limits((LINES, Log::new().probe(obey)), limits);
    channel.set_window(0);
    channel.receive("hello\nclose\n");
    channel.advance(Duration::from_millis(1999));
    channel.handle().close();
    channel.set_window(2);
    assert!(channel.close_reason().is_none());
    channel.advance(Duration::from_millis(1));
    assert!(matches!(channel.close_reason(), Some(CloseReason::Lingered)));
    assert_eq!(channel.queued(), 4);
}

#[test]
fn an_abort_drops_all_output_and_closed_is_told_how_much() {
    let unsent = Shared::new();
    let seen = unsent.clone();
    let mut channel = Log::new().lines(move |cx, call| {
        if call == "closed aborted" {
            seen.push(cx.queued());
        }
        obey(cx, call)
    });
    channel.set_window(0);
    channel.receive("queued\n");
    channel.receive("new\nabort\n");
    channel.set_window(None);
    assert_eq!(unsent.take(), [11]);
    assert_eq!(channel.take_output(), b"");
    assert!(!channel.is_output_closed());
}

#[test]
fn a_half_closed_peer_is_reported_once_and_can_still_be_written_to() {
    for last in ["close", "close_output"] {
        let log = Log::new();
        let mut channel = half_closable(&log);
        channel.receive([GOODBYE]);
        channel.receive_eof();
        channel.advance(10 * LINGER);
        for event in ["pause", "resume", "answer"] {
            tell(&mut channel, event);
        }
        assert_eq!(log.trace(), "end, event pause, event resume, event answer");
        tell(&mut channel, last);
        assert_eq!(log.trace(), format!("event {last}, closed peer"));
        assert_eq!(unseal(&channel.take_output()), "answer\n$");
    }
}

#[test]
fn reading_goes_on_after_output_is_closed() {
    let log = Log::new();
    let mut channel = half_closable(&log);
    channel.receive(seal("a\nclose_output\nclose_output\n"));
    assert!(channel.is_output_closed());
    log.take();
    channel.advance(10 * LINGER);
    channel.receive(seal("resume\n"));
    channel.receive_eof();
    assert_eq!(log.calls(), "read resume, end, closed peer");
    assert_eq!(unseal(&channel.take_output()), "a\n$");
}

#[test]
fn nothing_that_a_stage_writes_follows_its_last_words() {
    let mut channel = half_closable(&Log::new());
    channel.set_window(0);
    channel.receive([PING]);
    tell(&mut channel, "close_output");
    channel.receive([PING]);
    channel.set_window(None);
    channel.receive([PING]);
    assert_eq!(channel.take_output(), [GREETING, &[PING, GOODBYE]].concat());
    assert_eq!(channel.queued(), 0);
}

#[test]
fn a_failed_write_still_lets_received_input_be_read() {
    let log = Log::new();
    let mut channel = log.lines(obey);
    channel.set_window(0);
    channel.receive("a\npause\nresume\n");
    channel.receive("resume\n");
    channel.reset();
    assert_eq!(log.calls(), "read a, read pause");
    tell(&mut channel, "resume");
    assert_eq!(log.calls(), "event resume, read resume, read resume, closed io: broken pipe");
}

#[test]
fn a_paused_connection_whose_write_failed_ends_after_the_linger_time() {
    let log = Log::new();
    let mut channel = log.lines(obey);
    tell(&mut channel, "pause");
    channel.reset();
    tell(&mut channel, "a");
    channel.advance(LINGER);
    assert_eq!(log.calls(), "event pause, event a, closed io: broken pipe");
}
