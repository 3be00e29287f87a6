use std::time::{Duration, Instant};

use neap_channel::{Limiter, Rate};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::probe::{Log, obey};

const SECOND: Duration = Duration::from_secs(1);

#[test]
fn a_limiter_starts_full_and_saves_up_no_more_than_its_burst() {
    let (rate, now) = (Rate::per_second(3).burst(5), Instant::now());
    let mut limiter = Limiter::default();
    for left in (1..=5).rev() {
        assert_eq!(limiter.available(rate, now), left);
        limiter.take(rate, 1, now);
    }
    let after = |seconds| limiter.available(rate, now + SECOND * seconds);
    assert_eq!([0, 1, 100].map(after), [0, 3, 5]);
}

#[test]
fn a_debt_is_paid_off_before_anything_more_is_allowed() {
    let (rate, now) = (Rate::new(1, 60 * SECOND), Instant::now());
    let mut limiter = Limiter::default();
    limiter.take(rate, 10, now);
    assert_eq!(limiter.ready_at(rate, 1, now), now + 600 * SECOND);
    assert_eq!(limiter.ready_at(rate, 99, now), now + 600 * SECOND);
}

#[test]
fn a_limited_handler_gets_every_message_at_its_rate() {
    let (log, rate, mut limiter) = (Log::new(), Rate::per_second(1).burst(2), Limiter::default());
    let mut channel = log.lines(move |cx, call| {
        if call.starts_with("read") {
            limiter.take(rate, 1, cx.now());
            cx.pause_until(limiter.ready_at(rate, 1, cx.now()));
        }
        obey(cx, call)
    });
    channel.receive("a\nb\nc\n");
    channel.receive("d\n");
    channel.receive_eof();
    assert_eq!(channel.unread(), 2);
    for expected in ["read a, read b", "read c", "read d", "end, closed peer"] {
        assert_eq!(log.calls(), expected);
        channel.advance(SECOND);
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn waiting_until_ready_is_just_enough_and_keeps_to_the_rate(
        count in 1..100_000_u32,
        burst in 1..1000_u32,
        wishes in prop::collection::vec(1..1000_u32, 1..50),
    ) {
        let (rate, start) = (Rate::per_second(count).burst(burst), Instant::now());
        let (mut limiter, mut now, mut total) = (Limiter::default(), start, 0);
        for units in wishes.into_iter().map(|wish| wish.min(burst)) {
            let ready = limiter.ready_at(rate, units, now);
            prop_assert!(limiter.available(rate, ready) >= units);
            let just_before = ready - Duration::from_nanos(1);
            prop_assert!(ready == now || limiter.available(rate, just_before) < units);
            now = ready;
            limiter.take(rate, units, now);
            total += units;
        }
        let earned = (now - start).as_secs_f64() * f64::from(count);
        prop_assert!((f64::from(total.saturating_sub(burst)) - earned).abs() < 0.01);
    }
}
