use std::time::{Duration, Instant};

use crate::health::{Action, Health, Polled};
use crate::support::ms;

const EMPTY: Polled = Polled::Returned { empty: true, dead: false };
const USEFUL: Polled = Polled::Returned { empty: false, dead: false };
const HAUNTED: Polled = Polled::Returned { empty: false, dead: true };

/// Observes one poll in each millisecond, and returns the times of the rebuilds.
fn rebuilds(threshold: u32, polls: impl IntoIterator<Item = Polled>) -> Vec<u64> {
    let (mut health, start) = (Health::new(threshold), Instant::now());
    let rebuilt = |(time, polled)| {
        matches!(health.observe(polled, || start + ms(time)), Action::Rebuild(_)).then_some(time)
    };
    (1..).zip(polls).filter_map(rebuilt).collect()
}

#[test]
fn a_useful_poll_ends_a_streak_of_empty_ones() {
    assert_eq!(rebuilds(3, [EMPTY, EMPTY, USEFUL, EMPTY, EMPTY, EMPTY]), [6]);
}

#[test]
fn dead_events_add_up_between_useful_polls() {
    assert_eq!(rebuilds(3, [HAUNTED, USEFUL, HAUNTED, USEFUL, USEFUL, HAUNTED]), [6]);
}

#[test]
fn a_poll_error_rebuilds_even_with_detection_off() {
    assert_eq!(rebuilds(0, [EMPTY, HAUNTED, Polled::Failed]), [3]);
}

#[test]
fn the_time_between_useless_rebuilds_doubles_up_to_ten_seconds() {
    for polled in [EMPTY, HAUNTED, Polled::Failed] {
        let times = rebuilds(3, vec![polled; 40_000]);
        let gaps: Vec<_> = times.windows(2).map(|pair| pair[1] - pair[0]).collect();
        assert_eq!(gaps, [100, 200, 400, 800, 1_600, 3_200, 6_400, 10_000, 10_000]);
    }
}

#[test]
fn a_healthy_spell_resets_the_back_off() {
    let (mut health, start) = (Health::new(3), Instant::now());
    let hour = Duration::from_hours(1);
    let remedies = [ms(0), ms(100), ms(299), hour, hour + ms(99), hour + ms(100)]
        .map(|time| health.observe(Polled::Failed, || start + time) == Action::Sleep);
    assert_eq!(remedies, [false, false, true, false, true, false]);
}
