//! Answers to a drain, and the handler's other defaults.

use std::time::Duration;

use neap_channel::{CloseReason, Context, Drain, Handler, MemoryChannel, Result};

use crate::probe::{Gates, Log, hello_and, obey};
use crate::stages::{Frames, LINES, Records, seal, unseal};

/// Answers each frame from a future, and leaves everything else to the defaults.
struct Lookup(Gates);

impl Handler for Lookup {
    type Stage = Frames;
    type Event = String;

    fn read(&mut self, cx: &mut Context<Self>, _: &[u8]) -> Result {
        cx.spawn(self.0.future());
        cx.set_deadline(cx.now() + Duration::from_secs(1));
        Ok(())
    }

    fn event(&mut self, cx: &mut Context<Self>, answer: String) -> Result {
        cx.write(format!("{answer}, draining: {}", cx.is_draining()))
    }
}

fn lookup(gates: &Gates, input: &str) -> MemoryChannel<(Records, Frames, Lookup)> {
    let mut channel = MemoryChannel::new((Records::default(), LINES, Lookup(gates.clone())));
    channel.receive(hello_and(input));
    channel
}

#[test]
fn the_default_closes_an_idle_connection_gracefully() {
    let mut channel = lookup(&Gates::new(), "");
    assert_eq!(channel.drain(), Some(Drain::Notified));
    assert_eq!(unseal(&channel.take_output()), "$");
    channel.receive_eof();
    assert!(matches!(channel.close_reason(), Some(CloseReason::Drained)));
}

#[test]
fn the_default_is_busy_until_work_in_flight_is_answered_and_starts_no_more() {
    let gates = Gates::new();
    let mut channel = lookup(&gates, "first\n");
    assert_eq!(channel.drain(), Some(Drain::Busy));
    channel.receive(seal("second\n"));
    assert_eq!(channel.drain(), Some(Drain::Busy));
    gates.open_oldest("answer");
    assert_eq!(channel.drain(), Some(Drain::Notified));
    assert_eq!(unseal(&channel.take_output()), "answer, draining: true\n$");
    assert!(gates.take().is_empty());
}

#[test]
fn the_default_timeout_closes_gracefully() {
    let gates = Gates::new();
    let mut channel = lookup(&gates, "first\nsecond\n");
    gates.open_oldest("answer");
    channel.advance(Duration::from_secs(1));
    assert_eq!(unseal(&channel.take_output()), "answer, draining: false\n$");
}

#[test]
fn a_connection_that_is_closing_is_not_asked() {
    let log = Log::new();
    let mut channel = log.lines(obey);
    channel.receive("close\n");
    assert_eq!(channel.drain(), None);
    channel.receive_eof();
    assert_eq!(log.calls(), "read close, closed local");
}

#[test]
fn an_unfinished_handshake_is_closed_without_asking_the_handler() {
    let log = Log::new();
    let mut channel = log.stacked(obey);
    assert_eq!(channel.drain(), Some(Drain::Notified));
    channel.receive_eof();
    assert_eq!(log.trace(), "closed drained");
}

#[test]
fn a_notice_follows_the_backlog_and_is_not_cut_off_by_the_linger_time() {
    let mut channel = Log::new().stacked(|cx, call| {
        if call == "drain" {
            cx.write("reconnect")?;
            cx.close();
        }
        obey(cx, call)
    });
    channel.set_window(0);
    channel.receive(hello_and("backlog\n"));
    assert_eq!(channel.drain(), Some(Drain::Notified));
    channel.advance(Duration::from_secs(60));
    channel.set_window(None);
    assert_eq!(unseal(&channel.take_output()), "backlog\nreconnect\n$");
}

#[test]
fn a_handler_may_give_notice_and_go_on_serving() {
    let mut channel = Log::new().lines(obey);
    assert_eq!(channel.drain(), Some(Drain::Notified));
    channel.receive("a\n");
    assert_eq!(channel.take_output(), b"a\n");
}
