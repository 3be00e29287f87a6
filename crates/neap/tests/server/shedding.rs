//! Connections that are drained while their server goes on, and the pace that servers share.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Instant;

use futures::executor::block_on;
use neap::{
    CloseReason, Context, Drain, DrainSettings, HandOver, Handler, Raw, Result, Server, ShedOutcome,
};

use crate::support::*;

/// A shed waits this long for clients to come back.
fn quick() -> DrainSettings {
    patient().grace(millis(100)).settle(millis(100))
}

fn clients(server: &Server, count: usize) -> Vec<Client> {
    (0..count).map(|_| Client::served_by(server)).collect()
}

#[test]
fn shedding_drains_the_surplus_and_leaves_the_server_ready() {
    let server = builder(echo().0).drain(quick().rate(1_000)).start().unwrap();
    let (mut clients, handle) = (clients(&server, 30), server.handle());
    let report = block_on(handle.shed(12));
    assert_eq!((report.outcome, report.moved), (ShedOutcome::Reached, 18));
    clients.retain_mut(|client| client.ask("still there?") != "bye");
    assert!(clients.len() == 12 && handle.is_ready());
    assert_eq!(block_on(handle.shed(12)).moved, 0);
}

#[test]
fn clients_that_come_back_are_made_up_for_until_all_have_moved_once() {
    let (sender, closes) = log();
    let server = builder(move || Stubborn { busy_answers: 0, closes: sender.clone() });
    let server = server.drain(quick().settle(millis(1_000))).start().unwrap();
    let mut open = clients(&server, 4);
    let shed = server.handle().shed(2);
    for _ in 0..4 {
        closes.next();
        open.push(Client::served_by(&server));
    }
    let report = block_on(shed);
    assert_eq!((report.outcome, report.moved, report.open), (ShedOutcome::Exhausted, 4, 4));
}

#[test]
fn a_later_shed_or_a_drain_ends_it() {
    let server = builder(echo().0).drain(quick()).shared_pace(|wanted| Some(*wanted.start()));
    let server = server.start().unwrap();
    let (_clients, handle) = (clients(&server, 3), server.handle());
    let (first, second) = (handle.shed(0), handle.shed(1));
    assert_eq!(block_on(first).outcome, ShedOutcome::Interrupted);
    handle.hurry();
    let report = block_on(second);
    assert_eq!((report.outcome, report.moved), (ShedOutcome::Interrupted, 0));
}

/// Echoes. It is busy for some requests to drain, and then says `bye` without closing.
struct Stubborn {
    busy_answers: usize,
    closes: mpsc::Sender<&'static str>,
}

impl Handler for Stubborn {
    type Stage = Raw;
    type Event = ();

    fn read(&mut self, cx: &mut Context<Self>, bytes: &[u8]) -> Result {
        cx.write(bytes)
    }

    fn drain(&mut self, cx: &mut Context<Self>) -> Result<Drain> {
        let Some(left) = self.busy_answers.checked_sub(1) else {
            return cx.write("bye\n").map(|()| Drain::Notified);
        };
        self.busy_answers = left;
        Ok(Drain::Busy)
    }

    fn export(&self, _: Instant) -> Option<Vec<u8>> {
        Some(Vec::new())
    }

    fn closed(&mut self, _: &mut Context<Self>, reason: &CloseReason) {
        _ = self.closes.send(reason.label());
    }
}

/// They could all become free at the same moment, and would then give notice together.
#[test]
fn shedding_asks_no_more_while_two_batches_are_busy() {
    let (sender, closes) = log();
    let server = builder(move || Stubborn { busy_answers: usize::MAX, closes: sender.clone() });
    let server =
        server.drain(quick().rate(400).interval(millis(5)).deadline(millis(300))).start().unwrap();
    let _clients = clients(&server, 20);
    let shed = server.handle().shed(0);
    closes.next();
    drop(server.handle().shed(usize::MAX));
    assert!(block_on(shed).moved <= 10, "five at a time may be busy");
}

#[test]
fn an_old_connection_is_asked_until_it_gives_notice_and_is_then_forced() {
    for (busy_answers, deadline, farewell) in
        [(3, TEST_TIMEOUT, "bye\n"), (usize::MAX, millis(200), "")]
    {
        let (sender, closes) = log();
        let server = builder(move || Stubborn { busy_answers, closes: sender.clone() });
        let server = server.drain(quick().deadline(deadline)).max_age(millis(200)).start().unwrap();
        let began = Instant::now();
        assert_eq!(Client::connect(server.local_addr()).rest(), farewell.as_bytes());
        assert!(began.elapsed() >= millis(100), "it was drained before half of its age");
        assert_eq!((closes.next(), server.handle().is_ready()), ("forced", true));
    }
}

#[cfg(target_os = "linux")]
#[test]
fn a_connection_keeps_its_age_through_a_hand_over() {
    let home = tempfile::tempdir().unwrap();
    let start = |max_age| {
        let stubborn = || Stubborn { busy_answers: 0, closes: log().0 };
        let hand_over = HandOver::new(home.path().join("socket"), move |_| Ok(stubborn()));
        builder(stubborn).drain(quick()).max_age(max_age).hand_over(hand_over).start().unwrap()
    };
    let old = start(millis(2_000));
    let mut client = Client::served_by(&old);
    let _new = start(100 * TEST_TIMEOUT);
    assert_eq!(client.line(), "bye");
}

#[test]
fn a_drain_gives_only_the_notices_that_the_shared_pace_permits() {
    let (permits, (sender, requests)) = (Arc::new(AtomicUsize::new(3)), log());
    let bucket = Arc::clone(&permits);
    let (pipeline, closes) = echo();
    let server = builder(pipeline).shared_pace(move |_| {
        _ = sender.send(());
        Some(bucket.swap(0, SeqCst))
    });
    let server = server.start().unwrap();
    let leave = |client: Client| thread::spawn(|| client.rest());
    let _leaving: Vec<_> = clients(&server, 8).into_iter().map(leave).collect();
    server.handle().drain();
    (0..3).for_each(|_| _ = closes.next());
    requests.so_far();
    (0..4).for_each(|_| requests.next());
    assert_eq!(server.handle().progress().notified, 3);
    permits.store(5, SeqCst);
    assert_eq!(server.wait().totals.notified, 8);
}

#[test]
fn a_shared_pace_that_fails_or_gives_nothing_does_not_hold_up_the_drain() {
    let paces: [fn(usize) -> Option<usize>; 4] = [
        Some,
        |_| None,
        |_| panic!("as the test asked"),
        |_| loop {
            thread::park();
        },
    ];
    thread::scope(|scope| {
        for pace in paces {
            scope.spawn(move || {
                let server = builder(echo().0).shared_pace(move |wanted| pace(*wanted.start()));
                let server = server.drain(patient().deadline(millis(4_000))).start().unwrap();
                let leave = |client: Client| scope.spawn(|| assert_eq!(client.rest(), b"bye\n"));
                clients(&server, 5).into_iter().for_each(|client| _ = leave(client));
                assert_eq!(server.drain().totals.notified, 5);
            });
        }
    });
}
