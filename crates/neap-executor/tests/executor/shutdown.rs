use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Instant;

use neap_executor::{
    Builder, Executor, Outcome, Rejected, State, TaskError, on_shutdown, yield_now,
};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::{HOUR, block, executor, final_report, ms, next, requeue_forever, until};

#[test]
fn tasks_queued_before_shutdown_all_run() {
    let executor = executor();
    let release = block(&executor);
    let tasks: Vec<_> = (0..300).map(|number| executor.call(move || number)).collect();
    let terminated = executor.shutdown_gracefully(ms(0), HOUR);
    assert_eq!(executor.state(), State::ShuttingDown);
    drop(release);
    assert!(terminated.wait().is_clean());
    assert_eq!(executor.state(), State::Terminated);
    assert!(tasks.into_iter().map(|task| task.wait().unwrap()).eq(0..300));
}

#[test]
fn each_task_restarts_the_quiet_period() {
    let executor = executor();
    let release = block(&executor);
    let terminated = executor.shutdown_gracefully(ms(100), HOUR);
    // A chain of tasks that outlasts the quiet period, each accepted during the shutdown.
    let chain = executor.spawn(|| async {
        for _ in 0..15 {
            Executor::current().unwrap().call(|| thread::sleep(ms(10))).await.unwrap();
        }
        Instant::now()
    });
    drop(release);
    let last = chain.wait().unwrap();
    assert!(terminated.wait().is_clean());
    assert!(last.elapsed() >= ms(100));
}

#[test]
fn an_idle_loop_sleeps_through_a_quiet_period_counted_from_the_request() {
    let executor = executor();
    executor.call(|| ()).wait().unwrap();
    let (began, turns) = (Instant::now(), executor.stats().turns);
    assert!(executor.shutdown_gracefully(ms(300), HOUR).wait().is_clean());
    assert!(began.elapsed() >= ms(300));
    assert!(executor.stats().turns - turns <= 6);
}

#[test]
fn a_steady_producer_is_accepted_until_the_timeout_and_then_refused() {
    let executor = executor();
    let began = Instant::now();
    executor.shutdown_gracefully(ms(200), ms(200));
    until(|| executor.execute(|| ()) == Err(Rejected::ShutDown));
    assert!(began.elapsed() >= ms(200));
}

#[test]
fn the_timeout_bounds_a_task_that_requeues_itself() {
    let executor = executor();
    executor.execute(|| requeue_forever(|| {})).unwrap();
    executor.shutdown_gracefully(HOUR, ms(50));
    let report = final_report(&executor);
    assert_eq!((report.outcome, report.dropped_tasks), (Outcome::TimedOut, 1));
}

#[test]
fn without_a_quiet_period_endless_work_does_not_delay_the_end() {
    let executor = executor();
    executor.execute(|| requeue_forever(|| {})).unwrap();
    let _endless = executor.spawn::<_>(|| async {
        while Executor::current().is_some() {
            yield_now().await;
        }
    });
    executor.shutdown_gracefully(ms(0), HOUR);
    let report = final_report(&executor);
    assert_eq!((report.outcome, report.dropped_futures), (Outcome::Finished, 1));
}

#[test]
fn a_later_call_shortens_the_deadline_but_cannot_lengthen_it() {
    let executor = executor();
    executor.shutdown_gracefully(HOUR, HOUR);
    executor.call(|| ()).wait().unwrap();
    executor.shutdown_gracefully(HOUR, ms(30));
    executor.shutdown_gracefully(HOUR, HOUR);
    assert_eq!(final_report(&executor).outcome, Outcome::TimedOut);
}

#[test]
fn a_stuck_loop_is_reported_at_the_deadline_and_its_leftovers_fail() {
    let executor = Builder::new().name("wedged").build().unwrap();
    let release = block(&executor);
    let leftover = executor.call(|| ());
    let early = executor.shutdown_gracefully(ms(0), HOUR);
    let awaited = thread::spawn(|| futures::executor::block_on(early));
    executor.shutdown_gracefully(ms(0), ms(20));

    let report = awaited.join().unwrap();
    assert_eq!(report.to_string(), "0 of 1 loops finished; wedged is stuck (tasks not run: 1)");
    assert_eq!(executor.terminated().wait(), report);

    drop(release);
    assert_eq!(leftover.wait(), Err(TaskError::Dropped));
    let report = final_report(&executor);
    assert_eq!((report.outcome, report.dropped_tasks), (Outcome::TimedOut, 1));
}

#[test]
fn a_terminated_loop_refuses_a_task_and_releases_what_it_held() {
    let executor = executor();
    executor.shutdown_gracefully(ms(0), HOUR).wait();
    let held = Arc::new(());
    let captured = held.clone();
    assert_eq!(executor.execute(|| drop(captured)), Err(Rejected::ShutDown));
    assert_eq!(Arc::strong_count(&held), 1);
}

#[test]
fn hooks_run_once_in_order_after_the_tasks_and_may_add_more() {
    let executor = executor();
    let (log, logged) = mpsc::channel();
    let note = move |name| {
        let log = log.clone();
        move || log.send(name).unwrap()
    };
    let set_up = move || {
        let (added, late) = (note("added hook"), note("hook's task"));
        on_shutdown(note("first hook"));
        on_shutdown(|| panic!("in a hook"));
        on_shutdown(|| {
            on_shutdown(added);
            Executor::current().unwrap().execute(late).unwrap();
        });
        let executor = Executor::current().unwrap();
        executor.execute(note("task")).unwrap();
        executor.shutdown_gracefully(ms(0), HOUR);
    };
    executor.execute(set_up).unwrap();
    assert!(executor.terminated().wait().is_clean());
    assert!(logged.iter().eq(["task", "first hook", "hook's task", "added hook"]));
}

#[test]
fn hooks_run_even_when_the_timeout_has_passed() {
    let executor = executor();
    let (ran, has_run) = mpsc::channel();
    executor.call(move || on_shutdown(move || ran.send(()).unwrap())).wait().unwrap();
    executor.execute(|| requeue_forever(|| {})).unwrap();
    executor.shutdown_gracefully(HOUR, ms(0));
    next(&has_run);
}

#[test]
fn dropping_the_last_handle_finishes_queued_work_and_ends_the_thread() {
    thread_local!(static LIFE: std::cell::Cell<Option<mpsc::Sender<()>>> = const { std::cell::Cell::new(None) });
    let executor = executor();
    let (life, thread_ended) = mpsc::channel();
    let release = block(&executor);
    let task = executor.call(|| LIFE.set(Some(life)));
    let terminated = executor.terminated();
    drop(executor.clone());
    assert_eq!(executor.state(), State::Started);

    drop((executor, release));
    assert_eq!(task.wait(), Ok(()));
    assert!(terminated.wait().is_clean());
    assert_eq!(thread_ended.recv(), Err(mpsc::RecvError));
}

#[test]
fn a_producer_racing_shutdown_always_ends_with_a_clean_refusal() {
    for _ in 0..1_000 {
        let executor = Builder::new().queue_capacity(16).build().unwrap();
        let ran = Arc::new(AtomicUsize::new(0));
        let stop = || _ = Executor::current().unwrap().shutdown_gracefully(ms(0), HOUR);
        executor.execute(stop).unwrap();
        let mut accepted = 0;
        loop {
            match executor.execute_with(ran.clone(), |ran| _ = ran.fetch_add(1, Relaxed)) {
                Ok(()) => accepted += 1,
                Err((Rejected::Full, _)) => thread::sleep(ms(1) / 20),
                Err((cause, _)) => break assert_eq!(cause, Rejected::ShutDown),
            }
        }
        assert!(executor.terminated().wait().is_clean());
        assert_eq!(ran.load(Relaxed), accepted);
    }
}

#[derive(Clone, Debug)]
enum Action {
    /// A task that submits a chain of this many more.
    Submit(u8),
    Panic,
    Block,
    Release,
    Stop {
        quiet: u64,
        timeout: u64,
    },
}

#[derive(Default)]
struct Tally {
    submitted: AtomicUsize,
    ran: AtomicUsize,
    refused: AtomicUsize,
}

fn submit(executor: &Executor, tally: &Arc<Tally>, then: impl FnOnce(Arc<Tally>) + Send + 'static) {
    tally.submitted.fetch_add(1, Relaxed);
    let task = |tally: Arc<Tally>| {
        tally.ran.fetch_add(1, Relaxed);
        then(tally);
    };
    if executor.execute_with(tally.clone(), task).is_err() {
        tally.refused.fetch_add(1, Relaxed);
    }
}

fn chain(tally: Arc<Tally>, more: u8) {
    if more > 0 {
        submit(&Executor::current().unwrap(), &tally, move |tally| chain(tally, more - 1));
    }
}

fn action() -> impl Strategy<Value = Action> {
    prop_oneof![
        20 => (0..4u8).prop_map(Action::Submit),
        1 => Just(Action::Panic),
        2 => Just(Action::Block),
        2 => Just(Action::Release),
        1 => (0..2u64, 0..3u64).prop_map(|(quiet, timeout)| Action::Stop { quiet, timeout }),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 128,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn every_task_runs_or_is_refused_or_is_counted_as_dropped(
        capacity in 1..100usize,
        actions in prop::collection::vec(action(), 0..150),
    ) {
        let executor = Builder::new().queue_capacity(capacity).build().unwrap();
        let tally = Arc::default();
        let mut blocks = Vec::new();
        for action in actions {
            match action {
                Action::Submit(more) => submit(&executor, &tally, move |tally| chain(tally, more)),
                Action::Panic => submit(&executor, &tally, |_| std::panic::resume_unwind(Box::new(()))),
                Action::Block => {
                    let (release, released) = mpsc::channel::<()>();
                    blocks.push(release);
                    submit(&executor, &tally, move |_| _ = released.recv());
                }
                Action::Release => blocks.clear(),
                Action::Stop { quiet, timeout } => {
                    executor.shutdown_gracefully(ms(quiet), ms(timeout));
                }
            }
        }
        executor.shutdown_gracefully(ms(0), HOUR);
        drop(blocks);

        let dropped = final_report(&executor).dropped_tasks;
        let Tally { submitted, ran, refused } = Arc::into_inner(tally).expect("no task is kept");
        prop_assert_eq!(submitted.into_inner(), ran.into_inner() + refused.into_inner() + dropped);
    }
}
