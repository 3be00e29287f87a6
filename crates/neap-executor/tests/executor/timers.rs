use std::cell::Cell;
use std::rc::Rc;
use std::sync::mpsc;
use std::task::{Context, Waker};
use std::thread;
use std::time::{Duration, Instant};

use futures::FutureExt;
use neap_executor::{Executor, TaskError, Timer, sleep, timeout, yield_now};

use crate::{HOUR, executor, ms, next, requeue_forever};

#[test]
fn timers_fire_by_deadline_then_by_age_and_never_early() {
    let executor = executor();
    let (log, logged) = mpsc::channel();
    let set = move || {
        let now = Instant::now();
        for (name, delay) in [('d', 30), ('a', 10), ('b', 10), ('x', 15), ('c', 20)] {
            let (log, due) = (log.clone(), now + ms(delay));
            let timer = Timer::at(due, move || log.send((name, Instant::now() >= due)).unwrap());
            assert!(name != 'x' || timer.cancel());
        }
    };
    executor.call(set).wait().unwrap();
    for name in ['a', 'b', 'c', 'd'] {
        assert_eq!(next(&logged), (name, true));
    }
}

#[test]
fn cancelling_a_timer_that_has_fired_says_so() {
    let executor = executor();
    let was_set = executor.spawn(|| async {
        let (fire, fired) = futures::channel::oneshot::channel();
        let timer = Timer::at(Instant::now(), || fire.send(()).unwrap());
        fired.await.unwrap();
        timer.cancel()
    });
    assert_eq!(was_set.wait(), Ok(false));
}

#[test]
fn a_timer_that_is_always_overdue_starves_nothing() {
    fn again(past: Instant, runs: Rc<Cell<u64>>) {
        runs.update(|runs| runs + 1);
        Timer::at(past, move || again(past, runs));
    }
    let executor = executor();
    let counts = executor.spawn(|| async {
        let runs = Rc::default();
        again(Instant::now(), Rc::clone(&runs));
        sleep(ms(5)).await;
        (runs.get(), Executor::current().unwrap().stats().turns)
    });
    let (runs, turns) = counts.wait().unwrap();
    assert!(runs > 1 && runs <= turns + 1, "{runs} runs in {turns} turns");
}

#[test]
fn a_flood_of_tasks_does_not_starve_timers() {
    let executor = executor();
    executor.execute(|| requeue_forever(|| {})).unwrap();
    assert_eq!(executor.schedule(ms(5), || "fired").wait(), Ok("fired"));
}

#[test]
fn a_sleep_wakes_whoever_polled_it_last() {
    let executor = executor();
    let began = Instant::now();
    let slept = executor.spawn(|| async {
        let mut sleep = sleep(ms(20));
        if sleep.poll_unpin(&mut Context::from_waker(Waker::noop())).is_pending() {
            sleep.await;
        }
    });
    slept.wait().unwrap();
    assert!(began.elapsed() >= ms(20));
}

#[test]
fn late_runs_at_a_fixed_rate_catch_up_in_consecutive_turns() {
    let executor = executor();
    let (log, logged) = mpsc::channel();
    let mut first = true;
    let series = executor.schedule_at_fixed_rate(ms(0), ms(20), move || {
        if std::mem::take(&mut first) {
            thread::sleep(ms(81));
        }
        _ = log.send(Executor::current().unwrap().stats());
    });
    // Waiting on a timer would add that timer to the count of tasks.
    let first = next(&logged);
    for run in 1..=4 {
        let stats = next(&logged);
        assert_eq!(stats.turns, first.turns + run);
        assert_eq!(stats.tasks, 1 + run);
    }
    series.cancel();
}

#[test]
fn a_fixed_delay_counts_from_the_end_of_each_run_until_cancelled() {
    let executor = executor();
    let (log, logged) = mpsc::channel();
    let series = executor.schedule_with_fixed_delay(ms(0), ms(20), move || {
        log.send(Instant::now()).unwrap();
        thread::sleep(ms(11));
    });
    let starts = [(); 4].map(|()| next(&logged));
    assert!(starts.windows(2).all(|pair| pair[1] - pair[0] >= ms(31)));

    series.cancel();
    assert_eq!(series.wait(), Err(TaskError::Cancelled));
    logged.try_iter().for_each(drop);
    assert_eq!(logged.try_recv(), Err(mpsc::TryRecvError::Disconnected));
}

#[test]
fn a_panic_ends_a_series() {
    let executor = executor();
    let series = executor.schedule_at_fixed_rate(ms(0), ms(1), || panic!("once"));
    assert_eq!(series.wait(), Err(TaskError::Panicked("once".to_owned())));
}

#[test]
fn the_largest_delay_does_not_overflow_and_can_be_cancelled() {
    let executor = executor();
    let never = executor.schedule(Duration::MAX, || "fired");
    executor.schedule(ms(20), || ()).wait().unwrap();
    never.cancel();
    assert_eq!(never.wait(), Err(TaskError::Cancelled));
    assert!(executor.shutdown_gracefully(ms(0), Duration::MAX).wait().is_clean());
}

#[test]
fn shutdown_cancels_timers_so_that_they_cannot_prolong_it() {
    let executor = executor();
    let series = [ms(0), ms(1)].map(|period| executor.schedule_at_fixed_rate(ms(0), period, || ()));
    let late = executor.spawn(|| async {
        Executor::current().unwrap().shutdown_gracefully(ms(30), HOUR);
        yield_now().await;
        yield_now().await;
        Timer::at(Instant::now(), || panic!("it fired"));
    });
    late.wait().unwrap_or_else(|error| panic!("{error}"));
    assert!(executor.terminated().wait().is_clean());
    assert_eq!(series.map(|series| series.wait()), [const { Err(TaskError::Dropped) }; 2]);
    assert_eq!(executor.stats().panics, 0);
}

#[test]
fn a_timeout_gives_the_output_or_drops_the_future_at_its_limit() {
    let executor = executor();
    let task = executor.spawn(|| async {
        assert_eq!(timeout(Duration::MAX, sleep(ms(1)).map(|()| 7)).await, Ok(7));
        assert_eq!(timeout(Duration::ZERO, async { 7 }).await, Ok(7));

        let (held, began) = (Rc::new(()), Instant::now());
        let endless = std::future::pending::<()>().map({
            let held = held.clone();
            |()| held
        });
        assert!(timeout(ms(20), endless).await.is_err());
        assert!(began.elapsed() >= ms(20));
        assert_eq!(Rc::strong_count(&held), 1);
    });
    task.wait().unwrap();
}
