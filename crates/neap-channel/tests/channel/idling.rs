use std::time::Duration;

use neap_channel::{Context, Handler, Idle, MemoryChannel, Raw, Result};

use crate::probe::{Log, Probe, obey, tell};
use crate::stages::{Frames, LINES};

const SECOND: Duration = Duration::from_secs(1);
const TICK: Duration = Duration::from_nanos(1);

/// Obeys, and besides sets an interval of some seconds on `Reader 2` and the like.
fn watch(log: &Log, commands: &[&str]) -> MemoryChannel<(Frames, Probe)> {
    let successors = log.clone();
    let mut channel = log.lines(move |cx, call| {
        let words: Vec<_> = call.split(' ').collect();
        let seconds = || SECOND * words[2].parse().unwrap();
        match words[..] {
            ["event", "Reader", _] => cx.set_idle(Idle::Reader, seconds()),
            ["event", "Writer", _] => cx.set_idle(Idle::Writer, seconds()),
            ["event", "All", _] => cx.set_idle(Idle::All, seconds()),
            ["event", "stuck", _] => cx.set_write_timeout(seconds()),
            ["event", "hold", _] => cx.pause_until(cx.now() + seconds()),
            ["event", "upgrade"] => cx.upgrade((LINES, successors.probe(obey))),
            _ => return obey(cx, call),
        }
        Ok(())
    });
    commands.iter().for_each(|command| tell(&mut channel, command));
    log.take();
    channel
}

#[test]
fn three_silent_intervals_give_three_events_and_only_the_first_is_marked() {
    for kind in ["Reader", "Writer", "All"] {
        let log = Log::new();
        let mut channel = watch(&log, &[&format!("{kind} 1")]);
        channel.advance(SECOND - TICK);
        assert_eq!(log.trace(), "");
        channel.advance(2 * SECOND + TICK);
        assert_eq!(log.trace(), format!("first idle {kind}, idle {kind}, idle {kind}"));
        channel.receive("echo\n");
        channel.advance(SECOND);
        assert_eq!(log.calls(), format!("read echo, first idle {kind}"));
    }
}

#[test]
fn each_direction_defers_its_own_interval_and_the_common_one() {
    let log = Log::new();
    let mut channel = watch(&log, &["Reader 2", "Writer 2", "All 2"]);
    channel.advance(SECOND);
    channel.receive("part of a line");
    channel.advance(SECOND);
    assert_eq!(log.trace(), "first idle Writer");
    tell(&mut channel, "out");
    channel.advance(SECOND);
    assert_eq!(log.trace(), "event out, first idle Reader");
    channel.advance(SECOND);
    assert_eq!(log.trace(), "first idle Writer, first idle All");
}

#[test]
fn only_bytes_that_the_kernel_takes_are_write_activity() {
    let log = Log::new();
    let mut channel = watch(&log, &["Writer 2"]);
    channel.set_window(0);
    channel.advance(SECOND);
    tell(&mut channel, "queued");
    channel.advance(SECOND);
    assert_eq!(log.trace(), "event queued, first idle Writer");
    for _ in 0..5 {
        channel.advance(SECOND);
        channel.set_window(1);
    }
    assert_eq!(log.trace(), "");
}

#[test]
fn a_pause_is_not_the_peers_silence() {
    for pause in ["pause", "hold 11"] {
        let log = Log::new();
        let mut channel = watch(&log, &["Reader 2", "All 2", "Writer 10"]);
        channel.advance(SECOND);
        tell(&mut channel, pause);
        channel.advance(11 * SECOND);
        tell(&mut channel, "resume");
        channel.advance(2 * SECOND - TICK);
        assert_eq!(log.trace(), format!("event {pause}, first idle Writer, event resume"));
        channel.advance(TICK);
        assert_eq!(log.trace(), "first idle Reader, first idle All");
    }
}

#[test]
fn an_interval_can_be_changed_and_ends_with_zero_an_upgrade_or_a_close() {
    for end in ["Reader 0", "upgrade", "close"] {
        let log = Log::new();
        let mut channel = watch(&log, &["Reader 60", "Reader 1"]);
        channel.advance(SECOND);
        assert_eq!(log.trace(), "first idle Reader");
        tell(&mut channel, end);
        channel.advance(100 * SECOND);
        assert!(!log.trace().contains("idle"), "{end}");
        assert_eq!(channel.deadline(), None);
    }
}

struct Impatient(Idle);

impl Handler for Impatient {
    type Stage = Raw;
    type Event = ();

    fn active(&mut self, cx: &mut Context<Self>) -> Result {
        cx.set_idle(self.0, SECOND);
        Ok(())
    }

    fn read(&mut self, cx: &mut Context<Self>, _: &[u8]) -> Result {
        cx.set_idle(self.0, Duration::MAX);
        Ok(())
    }
}

#[test]
fn by_default_each_kind_closes_with_its_own_reason() {
    let kinds = [Idle::Reader, Idle::Writer, Idle::All];
    for (kind, label) in kinds.into_iter().zip(["reader_idle", "writer_idle", "all_idle"]) {
        let mut channel = MemoryChannel::new(Impatient(kind));
        channel.advance(SECOND);
        assert!(channel.is_output_closed());
        channel.receive_eof();
        assert_eq!(channel.close_reason().unwrap().label(), label);
    }
}

#[test]
fn an_endless_interval_sets_no_deadline() {
    let mut channel = MemoryChannel::new(Impatient(Idle::All));
    channel.receive("x");
    assert!(channel.deadline().is_none() && channel.closing_reason().is_none());
}

#[test]
fn the_write_timeout_runs_only_while_output_makes_no_progress() {
    let log = Log::new();
    let mut channel = watch(&log, &["stuck 2"]);
    channel.set_window(0);
    channel.advance(10 * SECOND);
    tell(&mut channel, "0123456789");
    for _ in 0..5 {
        channel.advance(2 * SECOND - TICK);
        channel.set_window(1);
    }
    channel.advance(SECOND);
    tell(&mut channel, "more");
    channel.advance(SECOND - TICK);
    assert!(channel.closing_reason().is_none());
    channel.advance(TICK);
    assert_eq!(channel.close_reason().unwrap().label(), "write_timeout");
    assert_eq!(channel.queued(), 11);
}

#[test]
fn the_longest_timed_pause_counts_and_is_independent_of_resume() {
    let log = Log::new();
    let mut channel = watch(&log, &["hold 2", "hold 1", "resume"]);
    channel.receive("a\n");
    channel.advance(2 * SECOND - TICK);
    assert_eq!(channel.unread(), 2);
    channel.advance(TICK);
    assert_eq!(log.calls(), "read a");

    let mut channel = watch(&log, &["hold 1", "pause"]);
    channel.receive("a\n");
    channel.advance(2 * SECOND);
    assert_eq!(channel.unread(), 2);
}
