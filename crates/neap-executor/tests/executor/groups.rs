use std::io;

use neap_executor::{Builder, Outcome, State};

use crate::drivers::Probe;
use crate::{HOUR, block, executor, ms, until};

#[test]
fn a_group_and_its_clones_hand_out_loops_in_turn() {
    let group = Builder::new().name("g").threads(3).build_group().unwrap();
    let clone = group.clone();
    let names = [&group, &clone, &group, &clone].map(|group| group.next().name());
    assert_eq!(names, ["g-0", "g-1", "g-2", "g-0"]);
    assert!(group.iter().all(|executor| executor.state() == State::NotStarted));
}

#[test]
fn another_loop_can_await_a_groups_end() {
    let group = Builder::new().threads(3).build_group().unwrap();
    let terminated = group.terminated();
    let observer = executor();
    let report = observer.spawn(|| terminated);
    observer.call(|| ()).wait().unwrap();
    group.shutdown_gracefully(ms(5), HOUR);
    assert_eq!(report.wait().unwrap().to_string(), "3 of 3 loops finished");
    assert!(group.iter().all(|executor| executor.state() == State::Terminated));
}

#[test]
fn the_report_names_each_loop_that_panicked_or_is_stuck() {
    let mut faults = [false, true, false].into_iter();
    let builder = Builder::new().name("g").threads(3);
    let group = builder.build_group_with(|| Ok(Probe::new(faults.next().unwrap()).0)).unwrap();
    let [healthy, faulty, stuck] = [(); 3].map(|()| group.next());
    faulty.execute(|| ()).unwrap();
    until(|| faulty.state() == State::Terminated);
    healthy.shutdown_gracefully(ms(0), HOUR).wait();
    let _release = block(stuck);

    let report = group.shutdown_gracefully(ms(0), ms(10)).wait();
    let outcomes: Vec<_> = report.loops.iter().map(|l| (&*l.name, l.outcome.clone())).collect();
    let panicked = Outcome::Panicked("faulty driver".to_owned());
    assert_eq!(outcomes, [("g-0", Outcome::Finished), ("g-1", panicked), ("g-2", Outcome::Stuck)]);
    assert!(!report.is_clean());
}

#[test]
fn a_driver_that_cannot_be_built_fails_the_group_and_releases_the_others() {
    let (probe, log) = Probe::new(false);
    let mut drivers = [Ok(probe), Err(io::Error::other("no selector"))].into_iter();
    let error = Builder::new().threads(2).build_group_with(|| drivers.next().unwrap()).unwrap_err();
    assert_eq!(error.to_string(), "no selector");
    until(|| log.lock().unwrap().dropped);
}
