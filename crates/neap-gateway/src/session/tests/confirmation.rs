//! Which pong confirms which publication.

use super::*;

fn written(rig: &mut Rig, offset: u64) {
    rig.step(|session, step| session.await_confirmation(step, vec![position(offset)]));
}

/// Takes the replies, and counts the pings among them.
fn pings(rig: &mut Rig) -> usize {
    rig.host.replies.drain(..).filter(|reply| *reply == Reply::default()).count()
}

#[test]
fn a_pong_of_a_regular_ping_does_not_confirm_what_was_written_after_that() {
    let mut rig = Rig::ann("");
    rig.wait();
    written(&mut rig, 1);
    assert_eq!(pings(&mut rig), 1);
    rig.receive("{}");
    assert_eq!((pings(&mut rig), rig.host.confirmed.len()), (1, 0));
    rig.receive("{}");
    assert_eq!((pings(&mut rig), &rig.host.confirmed[..]), (0, &[1][..]));
    assert_eq!(rig.wait(), Duration::from_secs(25));
}

#[test]
fn an_excused_ping_confirms_nothing_and_its_late_pong_is_not_taken_for_a_later_one() {
    let mut rig = Rig::ann("");
    written(&mut rig, 1);
    rig.step(|session, step| session.excuse_pong(step));
    written(&mut rig, 2);
    assert_eq!(pings(&mut rig), 1);
    rig.receive("{}");
    assert_eq!((pings(&mut rig), rig.host.confirmed.len()), (1, 0));
    rig.receive("{}");
    rig.host.confirmed.sort_unstable();
    assert_eq!(rig.host.confirmed, [1, 2]);
}
