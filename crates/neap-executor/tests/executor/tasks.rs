use std::io::ErrorKind;
use std::sync::mpsc;
use std::thread;

use neap_executor::{Builder, Executor, Rejected, State, TaskError};

use crate::{block, executor, ms, next, until};

#[test]
fn the_thread_starts_on_first_use_and_has_its_name() {
    let executor = Builder::new().name("lazy").build().unwrap();
    assert_eq!(executor.state(), State::NotStarted);
    let name = executor.call(|| thread::current().name().map(str::to_owned));
    assert_eq!(executor.state(), State::Started);
    assert_eq!(name.wait().unwrap().unwrap(), "lazy");
}

#[test]
fn a_loop_knows_itself_and_no_other() {
    let (this, other) = (executor(), executor());
    assert!(Executor::current().is_none() && !this.in_loop());
    let handle = this.clone();
    let seen = this.call(move || (Executor::current(), handle.in_loop(), other.in_loop()));
    assert_eq!(seen.wait().unwrap(), (Some(this), true, false));
}

#[test]
fn each_producers_tasks_run_in_order() {
    let executor = executor();
    let (log, logged) = mpsc::channel();
    thread::scope(|scope| {
        for producer in 0..4 {
            let (executor, log) = (&executor, &log);
            scope.spawn(move || {
                for serial in 0..2_000 {
                    let log = log.clone();
                    executor.execute(move || log.send((producer, serial)).unwrap()).unwrap();
                }
            });
        }
    });
    let mut expected = [0; 4];
    for _ in 0..8_000 {
        let (producer, serial) = next(&logged);
        assert_eq!(serial, expected[producer]);
        expected[producer] += 1;
    }
}

#[test]
fn a_task_from_the_loop_itself_is_queued_rather_than_run_inline() {
    let executor = executor();
    let (log, logged) = mpsc::channel();
    let outer = move || {
        let inner = log.clone();
        Executor::current().unwrap().execute(move || inner.send("inner").unwrap()).unwrap();
        log.send("outer").unwrap();
    };
    executor.execute(outer).unwrap();
    assert_eq!([next(&logged), next(&logged)], ["outer", "inner"]);
}

#[test]
fn a_full_queue_refuses_gives_the_value_back_and_recovers() {
    let executor = Builder::new().queue_capacity(2).build().unwrap();
    let release = block(&executor);
    let accepted = [executor.call(|| 1), executor.call(|| 2)];
    assert_eq!(executor.execute_with("kept", drop), Err((Rejected::Full, "kept")));
    assert_eq!(executor.call(|| 3).wait(), Err(TaskError::Rejected(Rejected::Full)));
    assert_eq!(executor.stats().queued, 2);
    drop(release);
    assert_eq!(accepted.map(|task| task.wait().unwrap()), [1, 2]);
    assert_eq!(executor.call(|| 4).wait(), Ok(4));
}

#[test]
fn a_panic_fails_its_own_task_alone() {
    let executor = executor();
    executor.execute(|| panic!("unheard")).unwrap();
    let failed = executor.call(|| panic!("number {}", std::hint::black_box(7)));
    assert_eq!(failed.wait(), Err::<(), _>(TaskError::Panicked("number 7".to_owned())));
    assert_eq!(executor.call(|| "alive").wait(), Ok("alive"));
    assert_eq!(executor.stats().panics, 2);
}

#[test]
fn a_task_cancelled_in_the_queue_does_not_run() {
    let executor = executor();
    let release = block(&executor);
    let task = executor.call(|| panic!("it ran"));
    task.cancel();
    drop(release);
    assert_eq!(task.wait(), Err::<(), _>(TaskError::Cancelled));
}

#[test]
fn waiting_on_the_loops_own_thread_panics_instead_of_hanging() {
    let executor = executor();
    let task = executor.call(|| _ = Executor::current().unwrap().call(|| ()).wait());
    let end = executor.call(|| _ = Executor::current().unwrap().terminated().wait());
    for result in [task.wait(), end.wait()] {
        assert!(matches!(result, Err(TaskError::Panicked(why)) if why.contains("its own")));
    }
}

#[test]
fn lag_grows_while_a_task_blocks_the_loop() {
    let executor = executor();
    let release = block(&executor);
    until(|| executor.stats().lag >= ms(20));
    drop(release);
    until(|| executor.stats().lag.is_zero());
    until(|| executor.stats().busy >= ms(20) && executor.stats().tasks == 1);
}

#[test]
fn a_bad_setting_is_named() {
    for (builder, setting) in [
        (Builder::new().threads(0), "threads"),
        (Builder::new().io_ratio(0), "io_ratio"),
        (Builder::new().io_ratio(101), "io_ratio"),
        (Builder::new().queue_capacity(0), "queue_capacity"),
        (Builder::new().name("a\0b"), "name"),
    ] {
        let error = builder.build_group().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidInput);
        assert!(error.to_string().starts_with(setting), "{error}");
    }
}
