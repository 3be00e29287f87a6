use std::time::{Duration, Instant};

use neap_channel::{Chunk, Input, MemoryChannel, Payload, Result, Stage, Wire};

use crate::probe::{Log, feed, hello_and, obey, sealed_splits};
use crate::stages::{HANDSHAKE_TIME, HELLO, LINES, Records, seal, unseal};

const SECOND: Duration = Duration::from_secs(1);
const TICK: Duration = Duration::from_nanos(1);

#[test]
fn an_unfinished_handshake_times_out_on_the_dot() {
    for sent in 0..HELLO.len() {
        let log = Log::new();
        let mut channel = log.stacked(obey);
        channel.receive(&HELLO[..sent]);
        channel.advance(HANDSHAKE_TIME - TICK);
        assert!(!channel.is_output_closed());
        channel.advance(TICK);
        assert!(channel.is_output_closed());
        channel.receive_eof();
        assert_eq!(log.trace(), "closed error: handshake timed out");
    }
}

#[test]
fn a_deadline_moves_with_each_frame_and_fires_once() {
    let log = Log::new();
    let mut channel = log.stacked(|cx, call| {
        match call {
            "read on" => cx.set_deadline(cx.now() + 2 * SECOND),
            "read off" => cx.set_deadline(None),
            _ => {}
        }
        Ok(())
    });
    channel.receive(hello_and("on\n"));
    channel.advance(SECOND);
    channel.receive(seal("on\n"));
    channel.advance(2 * SECOND - TICK);
    assert_eq!(log.calls(), "active, read on, read on");
    channel.advance(TICK);
    assert_eq!(log.calls(), "timeout");
    channel.receive(seal("on\noff\n"));
    channel.advance(100 * SECOND);
    assert_eq!(log.calls(), "read on, read off");
}

/// Delays its input by a second, and writes `tick` when it lets it through.
#[derive(Default)]
struct Delay {
    until: Option<Instant>,
    due: bool,
}

impl Stage for Delay {
    type In<'a> = Chunk<'a>;
    type Out<'a> = Payload<'a>;

    fn decode<'a>(&mut self, input: &mut Input<'a>, wire: &mut Wire) -> Result<Option<Chunk<'a>>> {
        if std::mem::take(&mut self.due) {
            return Ok(Some(input.take_all().into()));
        }
        if !input.is_empty() {
            self.until.get_or_insert(wire.now() + SECOND);
        }
        Ok(None)
    }

    fn encode(&mut self, bytes: Payload<'_>, wire: &mut Wire) -> Result {
        wire.write(bytes);
        Ok(())
    }

    fn deadline(&self) -> Option<Instant> {
        self.until
    }

    fn timeout(&mut self, wire: &mut Wire) -> Result {
        *self = Self { until: None, due: true };
        wire.write("tick ");
        Ok(())
    }
}

#[test]
fn an_inner_stage_writes_and_delivers_at_its_own_deadline_at_every_split() {
    for packets in sealed_splits("a\nb\n") {
        let log = Log::new();
        let probe = log.probe(|cx, call| {
            if call == "active" {
                cx.set_deadline(cx.now() + 2 * SECOND);
            }
            obey(cx, call)
        });
        let mut channel = MemoryChannel::new((Records::default(), Delay::default(), LINES, probe));
        feed(&mut channel, &packets);
        channel.advance(SECOND - TICK);
        assert_eq!(log.trace(), "active");
        channel.advance(TICK);
        assert_eq!(log.trace(), "read a, read b, complete");
        assert_eq!(unseal(&channel.take_output()), "tick a\nb\n");
        channel.advance(SECOND);
        assert_eq!(log.trace(), "timeout");
    }
}

#[test]
fn a_deadline_fires_while_paused_but_not_while_closing() {
    for (command, expected) in [("pause", "read pause, timeout"), ("close", "read close")] {
        let log = Log::new();
        let mut channel = log.lines(|cx, call| {
            if call == "active" {
                cx.set_deadline(cx.now() + SECOND);
            }
            obey(cx, call)
        });
        channel.receive(format!("{command}\n"));
        channel.advance(SECOND);
        assert_eq!(log.calls(), expected);
    }
}

/// Moves its deadline by this much each time, whatever the clock says.
struct Metronome(Option<Instant>, Duration);

impl Stage for Metronome {
    type In<'a> = Chunk<'a>;
    type Out<'a> = Payload<'a>;

    fn start(&mut self, wire: &mut Wire) -> Result {
        self.0 = wire.now().checked_sub(10 * TICK);
        Ok(())
    }

    fn decode<'a>(&mut self, _: &mut Input<'a>, _: &mut Wire) -> Result<Option<Chunk<'a>>> {
        Ok(None)
    }

    fn encode(&mut self, _: Payload<'_>, _: &mut Wire) -> Result {
        Ok(())
    }

    fn deadline(&self) -> Option<Instant> {
        self.0
    }

    fn timeout(&mut self, wire: &mut Wire) -> Result {
        self.0 = self.0.map(|at| at + self.1);
        wire.write(".");
        Ok(())
    }
}

#[test]
fn a_stage_that_leaves_its_deadline_in_the_past_closes_its_connection() {
    let stuck = Metronome(None, Duration::ZERO);
    let mut channel = MemoryChannel::new((stuck, LINES, Log::new().probe(obey)));
    assert_eq!(channel.take_output(), b".");
    let reason = channel.closing_reason().unwrap().to_string();
    assert_eq!(reason, "error: a stage left its deadline in the past");
}

#[test]
fn a_stage_may_catch_up_on_deadlines_that_it_missed() {
    let late = Metronome(None, 3 * TICK);
    let mut channel = MemoryChannel::new((late, LINES, Log::new().probe(obey)));
    assert_eq!(channel.take_output(), b"....");
    assert!(channel.closing_reason().is_none());
}
