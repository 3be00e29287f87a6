//! Positions, and publications that race with a subscribe.

use super::*;

fn recover(offset: u64) -> Value {
    let epoch = epoch(1).to_string();
    json!({"id": 2, "subscribe": {"channel": "a", "recover": true, "epoch": epoch, "offset": offset}})
}

#[test]
fn wherever_the_top_falls_among_racing_publications_each_comes_once_and_after_the_reply() {
    for (top, early) in (3..=9).flat_map(|top| (0..=3).map(move |early| (top, early))) {
        let batches = [4..=5, 6..=6, 7..=9];
        let mut rig = Rig::anonymous("");
        rig.receive(recover(1));
        batches[..early].iter().for_each(|batch| rig.deliver("a", batch.clone()));
        assert!(rig.host.replies.is_empty());
        rig.answer(Answer::Activate(vec![start(top, Some(publications(2..=top)))]));
        batches[early..].iter().for_each(|batch| rig.deliver("a", batch.clone()));

        let result = rig.host.replies[0].subscribe.as_ref().unwrap();
        assert_eq!((result.recovered, result.offset), (true, 1));
        assert_eq!(rig.offsets(), Vec::from_iter(2..=9), "top {top}, {early} early");
    }
}

#[test]
fn a_failed_recovery_starts_at_the_top_or_is_an_error_on_request() {
    let mut rig = Rig::anonymous("");
    rig.receive(recover(1));
    rig.answer(Answer::Activate(vec![start(900, None)]));
    let result = rig.host.replies[0].subscribe.as_ref().unwrap();
    assert_eq!((result.was_recovering, result.recovered, result.offset), (true, false, 900));

    let (mut rig, mut command) = (Rig::anonymous(""), recover(1));
    command["subscribe"]["flag"] = 3.into();
    assert_eq!((rig.code(command), rig.host.attached.len()), (112, 0));
}

#[test]
fn a_gap_or_a_new_epoch_makes_the_sdk_recover_and_the_close_is_scheduled() {
    let revealing: [fn(Arc<str>) -> Batch; 4] = [
        |channel| Batch::of(channel, Some(epoch(1)), publications([2])),
        |channel| Batch::of(channel, Some(epoch(2)), publications([1])),
        |channel| Batch::of_top(channel, position(1)),
        |channel| Batch::of_top(channel, Position { epoch: epoch(2), offset: 0 }),
    ];
    for batch in revealing {
        let mut rig = Rig::new("");
        rig.sign_in(Credentials::new("ann").subscribe("b", backend::Grant::default()));
        rig.code(subscribe("a"));
        rig.host.turn = Some(rig.start + Duration::from_secs(3));
        for channel in ["a", "b", "#ann"] {
            let batch = Arc::new(batch(channel.into()));
            assert!(rig.step(|session, step| session.deliver(
                step,
                BatchKind::Publications,
                &batch
            )));
            rig.deliver(channel, [1]);
        }
        assert_eq!(rig.last()["push"]["unsubscribe"]["code"], 2500);
        assert_eq!((rig.offsets(), rig.host.closed), (vec![], None));
        assert_eq!((rig.wait(), rig.host.closed), (Duration::from_secs(3), Some(3010)));
    }
}

#[test]
fn a_top_that_the_client_has_reached_changes_nothing() {
    let mut rig = Rig::anonymous("");
    rig.code(subscribe("a"));
    rig.deliver("a", [1]);
    for top in [0, 1] {
        let batch = Arc::new(Batch::of_top("a".into(), position(top)));
        rig.step(|session, step| session.deliver(step, BatchKind::Publications, &batch));
    }
    rig.deliver("a", [2]);
    assert_eq!((rig.host.replies.len(), rig.offsets()), (2, vec![1, 2]));
}

#[test]
fn a_flood_during_a_subscribe_is_not_held_but_has_the_client_try_again() {
    let mut rig = Rig::anonymous("clients.max_queue = '16KiB'");
    rig.receive(subscribe("a"));
    (1..=900).for_each(|offset| rig.deliver("a", [offset]));
    rig.settle();
    assert_eq!((rig.outcome(), rig.offsets(), rig.host.attached.len()), (111, vec![], 0));
}

#[test]
fn a_large_reply_is_refused_for_now_or_for_good_instead_of_dropping_the_client() {
    for (queued, count, code) in [(0, 100, 0), (15_000, 100, 111), (0, 900, 106)] {
        let mut rig = Rig::anonymous("clients.max_queue = '16KiB'");
        rig.queued = queued;
        rig.receive(command("history", "a"));
        rig.answer(Answer::History(publications(1..=count), position(count)));
        assert_eq!(rig.outcome(), code);
    }
}
