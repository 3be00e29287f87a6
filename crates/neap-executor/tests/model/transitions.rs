//! The rules of shutdown, on a clock that counts milliseconds from an arbitrary start.

use std::time::{Duration, Instant};

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::lifecycle::{State, Step, Stop};

fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

/// Plays a loop that was asked to stop at 0 and has a task at each of `tasks`. It wakes only for a
/// task or at the time that `step` names.
fn play(quiet: u64, timeout: u64, tasks: &[u64]) -> (Duration, Step) {
    let start = Instant::now();
    let stop = Stop::new(start, ms(quiet), ms(timeout));
    let mut tasks = tasks.iter().map(|&time| start + ms(time)).peekable();
    let (mut now, mut last_task) = (start, start);
    loop {
        let step = stop.step(now, last_task);
        let Step::WaitUntil(wake) = step else { return (now - start, step) };
        assert!(wake > now, "the loop would spin");
        now = tasks.next_if(|task| *task < wake).inspect(|task| last_task = *task).unwrap_or(wake);
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn the_end_comes_at_the_first_quiet_moment_or_the_timeout(
        quiet in 0..40u64,
        timeout in 0..200u64,
        tasks in prop::collection::btree_set(0..200u64, 0..30),
    ) {
        let is_quiet = |now: u64| {
            now >= quiet && !tasks.iter().any(|&task| task < now && now < task + quiet)
        };
        let expected = match (0..=timeout).find(|&now| is_quiet(now)) {
            Some(now) => (ms(now), Step::Quiet),
            None => (ms(timeout), Step::TimedOut),
        };
        prop_assert_eq!(play(quiet, timeout, &Vec::from_iter(tasks.clone())), expected);
    }

    #[test]
    fn a_later_request_never_delays_the_end(times in prop::array::uniform7(0..100u64)) {
        let [quiet, timeout, asked, new_quiet, new_timeout, last_task, since] = times.map(ms);
        let start = Instant::now();
        let first = Stop::new(start, quiet, timeout);
        let both = first.merge(Stop::new(start + asked, new_quiet, new_timeout));
        let waits = |stop: Stop, now| matches!(stop.step(now, start + last_task), Step::WaitUntil(_));
        prop_assert!(waits(first, start + asked + since) || !waits(both, start + asked + since));
        prop_assert!(!waits(both, start + asked + new_timeout));
    }

    #[test]
    fn states_never_go_back_and_refusal_is_final(
        attempts in prop::collection::vec(prop::sample::select(&State::ALL), 0..10),
    ) {
        let mut state = State::NotStarted;
        for wanted in attempts {
            let next = state.advance(wanted);
            prop_assert!(next >= state && next >= wanted && (next == state || next == wanted));
            prop_assert_eq!(next.accepts_tasks(), state.accepts_tasks() && wanted <= State::ShuttingDown);
            state = next;
        }
    }
}

#[test]
fn the_largest_durations_do_not_overflow() {
    let now = Instant::now();
    let step = Stop::new(now, Duration::MAX, Duration::MAX).step(now, now);
    assert!(matches!(step, Step::WaitUntil(time) if time > now + Duration::from_hours(24 * 365)));
}
