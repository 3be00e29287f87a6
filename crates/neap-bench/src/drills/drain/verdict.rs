//! Judges a drain by what its clients, its publisher and its parent process saw.

use std::process::ExitStatus;
use std::time::{Duration, SystemTime};

use crate::drills::check::Check;
use crate::gateway::Received;

const SECOND: Duration = Duration::from_secs(1);
/// No second may hold more than this many times the planned rate of notices.
const BURST: f64 = 1.2;
/// A client must get what was acknowledged before the drain reached it. That moment cannot be seen
/// from outside, so it is assumed to be after the signal and at most this long before the notice.
const TURN_TO_NOTICE: Duration = Duration::from_secs(1);

pub(super) struct Plan {
    pub(super) rate: f64,
    pub(super) deadline: Duration,
}

pub(super) struct Observed {
    pub(super) received: Vec<Received>,
    pub(super) broadcast: Broadcast,
    pub(super) signal_time: SystemTime,
    /// The status and the time since the signal, unless the gateway outlived the deadline.
    pub(super) exit: Option<(ExitStatus, Duration)>,
}

#[derive(Default)]
pub(super) struct Broadcast {
    /// When the API acknowledged each number, in order.
    pub(super) acknowledged: Vec<(SystemTime, u64)>,
    /// The failed call that ended the broadcast.
    pub(super) failure: Option<(SystemTime, String)>,
}

pub(super) fn judge(plan: &Plan, observed: &Observed) -> [Check; 5] {
    let Observed { received, broadcast, signal_time, exit } = observed;
    let mut notices: Vec<_> = received.iter().filter_map(|client| client.notice).collect();
    notices.sort();
    [
        all_notified(received),
        paced(&notices, plan.rate),
        kept_publishing(broadcast, &notices),
        kept_receiving(received, broadcast, *signal_time),
        exited_on_time(*exit, plan.deadline),
    ]
}

fn all_notified(clients: &[Received]) -> Check {
    let notified = clients.iter().filter(|client| client.notice.is_some()).count();
    let mut finding = format!("{notified} of {} got close code 3001", clients.len());
    if let Some(error) = clients.iter().find_map(|client| client.error.as_ref()) {
        finding += &format!("; one that did not: {error}");
    }
    Check { name: "notice", passed: notified == clients.len(), finding }
}

fn paced(notices: &[SystemTime], rate: f64) -> Check {
    // The busiest second can be taken to start at a notice.
    let in_second_from =
        |first: usize| notices[first..].partition_point(|&at| at < notices[first] + SECOND);
    let peak = (0..notices.len()).map(in_second_from).max().unwrap_or(0);
    let limit = (rate * BURST) as usize;
    let finding = format!("{peak} notices in the busiest second, of {limit} allowed");
    Check { name: "pace", passed: peak <= limit, finding }
}

/// Without this, a gateway that stopped taking publications would seem to deliver them all.
fn kept_publishing(broadcast: &Broadcast, notices: &[SystemTime]) -> Check {
    let (first, last) = (notices.first(), notices.last());
    let is_in_drain = |at: &SystemTime| first.is_some_and(|first| at >= first) && Some(at) <= last;
    let in_drain = broadcast.acknowledged.iter().filter(|(at, _)| is_in_drain(at)).count();
    let mut finding = format!("{in_drain} publications between the first notice and the last");
    let early_failure = broadcast.failure.as_ref().filter(|(at, _)| Some(at) < last);
    if let Some((_, error)) = early_failure {
        finding += &format!("; then: {error}");
    }
    Check { name: "broadcast", passed: in_drain > 0 && early_failure.is_none(), finding }
}

fn kept_receiving(clients: &[Received], broadcast: &Broadcast, signal_time: SystemTime) -> Check {
    let is_behind = |client: &&Received| {
        let is_due = |at: SystemTime| {
            client.notice.is_some_and(|notice| at <= signal_time || at + TURN_TO_NOTICE <= notice)
        };
        broadcast.acknowledged.iter().any(|&(at, number)| number > client.last && is_due(at))
    };
    let behind = clients.iter().filter(is_behind).count();
    let with_gap = clients.iter().filter(|client| client.out_of_sequence > 0).count();
    let finding = format!("{with_gap} saw a gap or a repeat, {behind} stopped before their notice");
    Check { name: "delivery", passed: with_gap == 0 && behind == 0, finding }
}

fn exited_on_time(exit: Option<(ExitStatus, Duration)>, deadline: Duration) -> Check {
    let passed = exit.is_some_and(|(status, after)| status.success() && after < deadline);
    let finding = match exit {
        Some((status, after)) => format!("{status}, after {after:.1?} of {deadline:?}"),
        None => format!("still running after {deadline:?}"),
    };
    Check { name: "exit", passed, finding }
}

#[cfg(test)]
mod tests {
    use std::os::unix::process::ExitStatusExt;

    use super::*;

    fn at(millis: u64) -> SystemTime {
        SystemTime::UNIX_EPOCH + Duration::from_millis(millis)
    }

    /// The checks that fail when `change` alters a perfect drain of 50 clients at 10 a second.
    fn failures(change: impl FnOnce(&mut Observed)) -> Vec<&'static str> {
        let client =
            |n: u64| Received { last: n / 5, notice: Some(at(n * 100)), ..Received::default() };
        let acknowledged = (1..10).map(|number| (at(number * 500), number)).collect();
        let mut observed = Observed {
            received: (0..50).map(client).collect(),
            broadcast: Broadcast { acknowledged, failure: Some((at(5000), "refused".into())) },
            signal_time: at(0),
            exit: Some((ExitStatus::default(), 5 * SECOND)),
        };
        change(&mut observed);
        let checks = judge(&Plan { rate: 10.0, deadline: 25 * SECOND }, &observed);
        checks.iter().filter(|check| !check.passed).map(|check| check.name).collect()
    }

    #[test]
    fn a_perfect_drain_passes() {
        assert_eq!(failures(|_| ()), [""; 0]);
    }

    #[test]
    fn one_client_without_a_notice_fails() {
        assert_eq!(failures(|seen| seen.received[7].notice = None), ["notice"]);
    }

    #[test]
    fn a_burst_fails_even_when_it_straddles_two_whole_seconds() {
        let move_notices = |times: &'static [u64]| {
            failures(|seen| {
                for (client, &time) in seen.received.iter_mut().rev().zip(times) {
                    client.notice = Some(at(time));
                }
            })
        };
        assert_eq!(move_notices(&[950, 1050]), [""; 0]);
        assert_eq!(move_notices(&[950, 1050, 1050]), ["pace"]);
    }

    #[test]
    fn a_gap_or_a_client_that_stopped_receiving_fails() {
        assert_eq!(failures(|seen| seen.received[7].out_of_sequence = 1), ["delivery"]);
        assert_eq!(failures(|seen| seen.received[49].last = 6), ["delivery"]);
    }

    #[test]
    fn missing_what_was_acknowledged_just_before_the_signal_fails() {
        assert_eq!(failures(|seen| seen.broadcast.acknowledged[0].0 = at(0)), ["delivery"]);
    }

    #[test]
    fn an_api_that_fails_or_hangs_during_the_drain_fails() {
        let refused = Some((at(4800), "refused".into()));
        assert_eq!(failures(|seen| seen.broadcast.failure = refused), ["broadcast"]);
        assert_eq!(failures(|seen| seen.broadcast.acknowledged.clear()), ["broadcast"]);
    }

    #[test]
    fn a_late_or_unclean_exit_fails() {
        let late = (ExitStatus::default(), 25 * SECOND);
        let unclean = (ExitStatus::from_raw(1 << 8), SECOND);
        for exit in [None, Some(late), Some(unclean)] {
            assert_eq!(failures(|seen| seen.exit = exit), ["exit"]);
        }
    }
}
