//! Phases 5 to 7: what the program sees.

use std::sync::mpsc::{self, Sender};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::executor::block_on;
use neap::executor::{Outcome, sleep};
use neap::{CloseReason, Context, Handler, HookOutcome, Raw, Result, ServerBuilder};

use crate::support::*;

/// A queue producer: it takes records until it is flushed, and none after that.
#[derive(Clone)]
struct Producer(Arc<Mutex<Option<Vec<&'static str>>>>);

impl Producer {
    fn record(&self, record: &'static str) {
        self.0.lock().unwrap().as_mut().expect("flushed too early").push(record);
    }

    fn flush(&self) -> Vec<&'static str> {
        self.0.lock().unwrap().take().unwrap()
    }
}

struct Audited {
    producer: Producer,
    follow_up: bool,
}

impl Handler for Audited {
    type Stage = Raw;
    type Event = ();

    fn read(&mut self, cx: &mut Context<Self>, bytes: &[u8]) -> Result {
        cx.write(bytes)
    }

    fn closed(&mut self, cx: &mut Context<Self>, reason: &CloseReason) {
        self.producer.record(reason.label());
        if self.follow_up {
            let producer = self.producer.clone();
            cx.detach(async move {
                sleep(millis(100)).await;
                producer.record("follow-up");
            });
        }
    }
}

/// A server whose stop hook flushes the producer into the log.
fn audited(follow_up: bool) -> (ServerBuilder, Log<Vec<&'static str>>) {
    let producer = Producer(Arc::new(Mutex::new(Some(Vec::new()))));
    let (shared, (sender, flushed)) = (producer.clone(), log());
    let builder = builder(move || Audited { producer: shared.clone(), follow_up })
        .on_stop("producer", move || Ok(sender.send(producer.flush())?));
    (builder, flushed)
}

#[test]
fn a_closed_callback_can_use_what_a_stop_hook_then_flushes() {
    let (builder, flushed) = audited(false);
    let server = builder.drain(patient().grace(millis(500))).start().unwrap();
    let (polite, _stubborn) = (Client::served_by(&server), Client::served_by(&server));
    server.handle().drain();
    polite.rest();

    assert!(server.wait().is_clean());
    let records = flushed.next();
    assert_eq!(records.len(), 2);
    assert!(records.contains(&"forced"));
}

#[test]
fn work_that_a_handler_started_settles_before_the_hooks() {
    let (builder, flushed) = audited(true);
    let server = builder.start().unwrap();
    let client = Client::served_by(&server);
    server.handle().drain();
    client.rest();

    assert_eq!(server.wait().unfinished_work, 0);
    assert_eq!(flushed.next(), ["drained", "follow-up"]);
}

#[test]
fn work_that_a_forced_connection_starts_last_is_waited_for_too() {
    let (builder, flushed) = audited(true);
    let server =
        builder.drain(patient().settle(Duration::ZERO).grace(Duration::ZERO)).start().unwrap();
    let _stubborn = Client::served_by(&server);
    assert!(server.drain().is_clean());
    assert_eq!(flushed.next(), ["forced", "follow-up"]);
}

struct Endless;

impl Handler for Endless {
    type Stage = Raw;
    type Event = ();

    fn read(&mut self, cx: &mut Context<Self>, bytes: &[u8]) -> Result {
        cx.detach(std::future::pending());
        cx.write(bytes)
    }
}

#[test]
fn a_drain_that_abandons_work_is_not_clean() {
    let server = builder(|| Endless).drain(patient().settle(millis(20))).start().unwrap();
    drop(Client::served_by(&server));
    let report = server.drain();
    assert!(!report.is_clean() && report.to_string().contains("unfinished work: 1"), "{report}");
}

#[test]
fn dropping_a_server_gives_notice_and_runs_the_hooks() {
    let (builder, flushed) = audited(false);
    let server = builder.drain(patient().announce(TEST_TIMEOUT)).start().unwrap();
    let (handle, client) = (server.handle(), Client::served_by(&server));
    drop(server);

    assert_eq!(flushed.so_far(), [["forced"]]);
    assert_eq!(client.rest(), b"");
    let report = block_on(handle.closed());
    assert!(report.hurried && report.is_clean());
    assert_eq!(report.totals.notified, 1);
}

#[test]
fn hooks_run_in_reverse_and_none_keeps_the_others_from_running() {
    let (order, log) = log();
    let note = |name: &'static str| {
        let order: Sender<_> = order.clone();
        move || order.send(name).unwrap()
    };
    let (first, second, third) = (note("store"), note("queue"), note("cache"));
    let (_never, stuck) = mpsc::channel::<()>();
    let server = builder(echo().0)
        .drain(patient().grace(Duration::ZERO).settle(Duration::ZERO).deadline(millis(4_000)))
        .on_stop_async("store", async move {
            first();
            Ok(())
        })
        .on_stop("stuck", move || Ok(stuck.recv()?))
        .on_stop("queue", move || {
            second();
            Err("the broker is away".into())
        })
        .on_stop("cache", move || {
            third();
            panic!("as the test asked")
        })
        .start()
        .unwrap();

    let report = server.drain();
    assert_eq!([log.next(), log.next(), log.next()], ["cache", "queue", "store"]);
    let outcomes: Vec<_> = report.hooks.iter().map(|hook| hook.outcome.clone()).collect();
    let failed = HookOutcome::Failed("the broker is away".into());
    assert_eq!(outcomes[..3], [HookOutcome::Panicked, failed, HookOutcome::TimedOut]);
    assert!(!report.is_clean());
    assert!(report.to_string().contains("failed: the broker is away"));
}

#[test]
fn a_stuck_loop_is_named_and_the_hooks_still_run() {
    let (builder, flushed) = audited(false);
    let server = builder.drain(patient().deadline(millis(2_000))).start().unwrap();
    let (_never, stuck) = mpsc::channel::<()>();
    let worker = server.workers().next().clone();
    worker.execute(move || _ = stuck.recv()).unwrap();

    let report = server.drain();
    let named = report.loops.loops.iter().find(|each| each.name == worker.name()).unwrap();
    assert_eq!(named.outcome, Outcome::Stuck);
    assert!(!report.is_clean() && report.to_string().contains(worker.name()));
    flushed.next();
}
