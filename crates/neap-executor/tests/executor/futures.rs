use std::cell::Cell;
use std::future::{pending, poll_fn};
use std::rc::Rc;
use std::sync::mpsc;
use std::task::Poll;
use std::thread;

use futures::channel::{mpsc as async_mpsc, oneshot};
use futures::{SinkExt, StreamExt};
use neap_executor::{TaskError, spawn_local, yield_now};

use crate::{HOUR, executor, ms, next};

#[test]
fn futures_that_are_not_send_share_state_on_their_loop() {
    let executor = executor();
    let sum = executor.spawn(|| async {
        let sum = Rc::new(Cell::new(0));
        for term in 1..=100 {
            let sum = sum.clone();
            spawn_local(async move { sum.set(sum.get() + term) });
        }
        yield_now().await;
        sum.get()
    });
    assert_eq!(futures::executor::block_on(sum), Ok(5050));
}

#[test]
fn no_wake_up_from_another_thread_is_lost() {
    let executor = executor();
    let (mut sender, receiver) = async_mpsc::channel(0);
    let count = executor.spawn(|| receiver.count());
    futures::executor::block_on(async move {
        for _ in 0..2_000 {
            sender.send(()).await.unwrap();
        }
    });
    assert_eq!(count.wait(), Ok(2_000));
}

#[test]
fn a_finished_futures_waker_does_not_poll_its_successor() {
    let executor = executor();
    let polls = executor.spawn(|| async {
        let (sender, receiver) = oneshot::channel();
        spawn_local(async { _ = sender.send(poll_fn(|cx| Poll::Ready(cx.waker().clone())).await) });
        let stale = receiver.await.unwrap();

        let polls = Rc::new(Cell::new(0));
        let counted = polls.clone();
        spawn_local(poll_fn(move |_| {
            counted.update(|polls| polls + 1);
            Poll::Pending
        }));
        stale.wake();
        yield_now().await;
        yield_now().await;
        polls.get()
    });
    assert_eq!(polls.wait(), Ok(1));
}

#[test]
fn a_future_fails_when_it_panics_or_is_cancelled() {
    let executor = executor();
    let panicked = executor.spawn(|| async {
        yield_now().await;
        panic!("late");
    });
    assert_eq!(panicked.wait(), Err::<(), _>(TaskError::Panicked("late".to_owned())));

    let (started, has_started) = mpsc::channel();
    let cancelled = executor.spawn(move || {
        started.send(()).unwrap();
        pending::<()>()
    });
    next(&has_started);
    cancelled.cancel();
    assert_eq!(cancelled.wait(), Err(TaskError::Cancelled));
}

#[test]
fn an_unfinished_future_is_dropped_on_its_loop_and_fails_its_waiter() {
    struct Witness(mpsc::Sender<thread::ThreadId>);
    impl Drop for Witness {
        fn drop(&mut self) {
            self.0.send(thread::current().id()).unwrap();
        }
    }

    let executor = executor();
    let home = executor.call(|| thread::current().id()).wait().unwrap();
    let (dropped, was_dropped) = mpsc::channel();
    let (waker, stray_waker) = mpsc::channel();
    let task = executor.spawn(|| {
        let witness = Witness(dropped);
        poll_fn(move |cx| {
            let _ = &witness;
            waker.send(cx.waker().clone()).unwrap();
            Poll::<()>::Pending
        })
    });
    let report = executor.shutdown_gracefully(ms(0), HOUR).wait();
    assert_eq!(report.loops[0].dropped_futures, 1);
    assert_eq!(next(&was_dropped), home);
    next(&stray_waker).wake();
    assert_eq!(task.wait(), Err(TaskError::Dropped));
}

#[test]
#[should_panic = "on the thread of a neap executor"]
fn spawning_locally_needs_a_loop() {
    spawn_local(async {});
}
