//! Commands that overlap, with `clients.concurrency`.

use neap_protocol::Error;

use super::*;
use crate::backend::Rejection;

fn rig() -> Rig {
    Rig::anonymous("clients.concurrency = 3")
}

impl Rig {
    fn answer_for(&mut self, channel: &str, answer: Answer) {
        self.host.overlapping.remove(channel).expect("the channel has a call");
        self.step(|session, step| session.overlapping_answered(step, channel, answer));
    }

    fn calling(&self) -> Vec<&str> {
        self.host.overlapping.keys().map(String::as_str).collect()
    }
}

#[test]
fn a_slow_channel_holds_up_only_its_own_commands_until_the_limit_is_reached() {
    let mut rig = rig();
    rig.receive(together(2, ["slow", "slow", "typing", "other"].map(publish)));
    assert_eq!(rig.calling(), ["slow", "typing"]);
    rig.answer_for("typing", Answer::Publish);
    assert_eq!(rig.calling(), ["other", "slow"]);
    for channel in ["other", "slow", "slow"] {
        assert!(rig.session.export(rig.start).is_none());
        rig.answer_for(channel, Answer::Publish);
    }
    assert_eq!(rig.answered_ids(), [4, 5, 2, 3]);
    assert!(rig.session.export(rig.start).is_some());
}

#[test]
fn a_subscribe_waits_only_for_its_own_channel_and_survives_anothers_error() {
    let mut rig = rig();
    rig.receive(together(2, [publish("a"), publish("b"), subscribe("c"), subscribe("b")]));
    rig.answer_for("a", Answer::Rejected(Rejection::Error(Error::internal())));
    rig.settle();
    assert_eq!((rig.answered_ids(), rig.host.attached.len()), (vec![2, 4], 1));
    rig.answer_for("b", Answer::Publish);
    rig.settle();
    assert_eq!((rig.answered_ids(), rig.host.attached.len()), (vec![2, 4, 3, 5], 2));
}

#[test]
fn a_drain_answers_every_call_and_begins_no_other() {
    let mut rig = rig();
    rig.receive(together(2, ["a", "b", "a", "c"].map(publish)));
    for channel in ["a", "b"] {
        assert!(!rig.step(Session::drain));
        rig.answer_for(channel, Answer::Publish);
    }
    assert!(rig.calling().is_empty() && rig.step(Session::drain));
    assert_eq!((rig.answered_ids(), rig.host.closed), (vec![2, 3], Some(3001)));
}
