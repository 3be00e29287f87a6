use std::collections::HashSet;
use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::task::{Poll, Wake, Waker};
use std::thread;

use futures::FutureExt;
use futures::executor::block_on;
use neap_channel::{Limits, MemoryChannel, SendError};

use crate::probe::{Log, obey, tell};
use crate::rig::Rig;
use crate::stages::LINES;

#[test]
fn a_full_mailbox_gives_the_event_back_until_it_is_emptied() {
    let limits = Limits::default().max_events(2);
    let mut channel = MemoryChannel::with_limits((LINES, Log::new().probe(obey)), limits);
    let handle = channel.handle();
    let sent = ["a", "b", "c"].map(|event| handle.send(event.into()));
    assert_eq!(sent, [Ok(()), Ok(()), Err(SendError::Full("c".into()))]);
    channel.run();
    ["d", "e"].into_iter().for_each(|event| handle.send(event.into()).unwrap());
    handle.close();
    assert_eq!(channel.take_output(), b"a\nb\nd\ne\n");
    assert!(channel.is_output_closed());
}

#[test]
fn events_behind_a_close_are_dropped_and_those_after_the_end_are_given_back() {
    let log = Log::new();
    let mut channel = log.lines(obey);
    let handle = channel.handle();
    handle.close();
    tell(&mut channel, "behind");
    channel.receive_eof();
    assert_eq!(log.trace(), "closed local");
    assert_eq!(handle.send("late".into()), Err(SendError::Closed("late".into())));
}

#[test]
fn closed_resolves_at_the_end_and_not_when_closing_starts() {
    let mut channel = Log::new().lines(obey);
    let handle = channel.handle();
    let mut early = handle.closed();
    (0..100).for_each(|_| drop(handle.closed()));
    let waiter = thread::spawn({
        let closed = handle.closed();
        || block_on(closed)
    });
    tell(&mut channel, "close");
    assert_eq!((&mut early).now_or_never(), None);
    channel.receive_eof();
    assert_eq!([early.now_or_never(), handle.closed().now_or_never()], [Some(()); 2]);
    waiter.join().unwrap();
}

#[test]
fn a_first_handle_taken_after_the_end_is_closed() {
    let mut channel = Log::new().lines(obey);
    channel.receive_eof();
    assert_eq!(channel.handle().closed().now_or_never(), Some(()));
    assert!(channel.handle().send("late".into()).is_err());
}

#[test]
fn dropping_a_channel_closes_its_handles() {
    let handle = Log::new().lines(obey).handle();
    assert_eq!(handle.closed().now_or_never(), Some(()));
}

#[test]
#[expect(clippy::mutable_key_type, reason = "a handle is hashed by its address")]
fn handles_are_equal_if_they_lead_to_the_same_connection() {
    let (mut one, mut other) = (Log::new().lines(obey), Log::new().lines(obey));
    assert_eq!(one.handle(), one.handle());
    let handles = HashSet::from([one.handle(), other.handle(), one.handle()]);
    assert_eq!(handles.len(), 2);
}

#[test]
fn interleaved_events_keep_their_order_and_cost_each_connection_one_write() {
    let mut rig = Rig::new(Limits::default());
    let handles = [(); 3].map(|()| rig.open((LINES, Log::new().probe(obey))));
    for number in 0..100 {
        handles.iter().rev().for_each(|handle| handle.send(number.to_string()).unwrap());
    }
    assert!(rig.deliver());
    assert!(!rig.deliver());
    let expected: String = (0..100).map(|number| format!("{number}\n")).collect();
    for key in 0..3 {
        assert_eq!((rig.text(key), rig.pipes[key].writes.len()), (&*expected, 1));
    }
}

#[test]
fn mail_for_an_ended_connection_never_reaches_the_heir_of_its_key() {
    let mut rig = Rig::new(Limits::default());
    rig.open((LINES, Log::new().probe(obey))).send("old".into()).unwrap();
    rig.open_at(0, (LINES, Log::new().probe(obey))).send("new".into()).unwrap();
    rig.deliver();
    assert_eq!(rig.text(0), "new\n");
}

#[test]
fn the_inbox_wakes_once_per_request_and_at_once_if_mail_is_waiting() {
    struct Wakes(AtomicU32);

    impl Wake for Wakes {
        fn wake(self: Arc<Self>) {
            self.0.fetch_add(1, Ordering::Relaxed);
        }
    }

    let (wakes, mut rig) = (Arc::new(Wakes(0.into())), Rig::new(Limits::default()));
    let (waker, count) = (Waker::from(wakes.clone()), || wakes.0.load(Ordering::Relaxed));
    let handle = rig.open((LINES, Log::new().probe(obey)));
    rig.inbox.wake_on_mail(&waker);
    assert_eq!(count(), 0);
    (0..3).for_each(|_| handle.send("e".into()).unwrap());
    assert_eq!(count(), 1);
    rig.inbox.wake_on_mail(&waker);
    assert_eq!(count(), 2);
}

#[test]
fn events_from_each_thread_arrive_in_order_and_wake_the_inbox() {
    const EVENTS: usize = 1000;
    let (log, mut rig) = (Log::new(), Rig::new(Limits::default()));
    let handle = rig.open((LINES, log.probe(obey)));
    let senders = ["a", "b", "c"].map(|name| {
        let handle = handle.clone();
        thread::spawn(move || (0..EVENTS).try_for_each(|n| handle.send(format!("{name}{n}"))))
    });
    block_on(poll_fn(|task| {
        rig.deliver();
        rig.inbox.wake_on_mail(task.waker());
        if rig.text(0).lines().count() == 3 * EVENTS { Poll::Ready(()) } else { Poll::Pending }
    }));
    for (name, sender) in ["a", "b", "c"].into_iter().zip(senders) {
        sender.join().unwrap().unwrap();
        let numbers = rig.text(0).lines().filter_map(|line| line.strip_prefix(name));
        assert!(numbers.map(|number| number.parse::<usize>().unwrap()).eq(0..EVENTS));
    }
}
