//! What is forgotten when, by age and by `engine.max_history`.

use tokio::time::sleep;

use super::*;
use crate::memory::streams::{BLANK_POSITION_TTL, POSITION_TTL};
use crate::memory::sweep::{SWEEP_DELAY, SWEEP_SLICE};

#[test]
fn each_publication_expires_on_its_own_and_the_position_stays() {
    run(ROOMY, async |rig| {
        rig.publish("c", 2).await;
        sleep(RETENTION.ttl / 2).await;
        let top = rig.publish("c", 1).await;
        sleep(RETENTION.ttl / 2).await;
        assert_eq!(rig.history("c").await, (vec![3], top));
        sleep(RETENTION.ttl).await;
        assert_eq!(rig.subscribe("c", Some(since(top, 2))).await.recovered, None);
        assert_eq!(rig.subscribe("c", Some(since(top, 3))).await.recovered, Some(vec![]));
    });
}

#[test]
fn memory_is_freed_unasked_and_then_no_alarm_is_set() {
    run(ROOMY, async |rig| {
        // An alarm is set for a month before the one for a minute.
        let old = rig.publish("old", 1).await;
        sleep(2 * RETENTION.ttl).await;
        for number in 0..2 * SWEEP_SLICE {
            let publish = Publish { idempotency_key: "k".into(), ..message(10_000) };
            rig.send(&number.to_string(), publish).await;
        }
        rig.store.block("ann", "", SECOND).await.unwrap();
        let (streams, full) = rig.size();

        sleep(RETENTION.ttl + 2 * SWEEP_DELAY).await;
        assert!(rig.size().0 == streams && rig.size().1 < full / 10);
        assert!(rig.store.contents().blocks.is_empty());
        sleep(KEY_TTL).await;
        assert!(rig.store.contents().keys.is_empty());
        sleep(POSITION_TTL).await;
        assert_eq!((rig.size(), rig.store.alarm.time()), ((0, 0), None));

        let new = rig.publish("old", 1).await;
        assert!(new.offset == 1 && new.epoch != old.epoch);
    });
}

#[test]
fn a_position_is_kept_while_subscribed_and_a_blank_one_for_an_hour_more() {
    run(ROOMY, async |rig| {
        let top = rig.subscribe("c", None).await.top;
        assert_eq!((rig.size(), rig.store.alarm.time()), ((1, 0), None));
        sleep(2 * POSITION_TTL).await;
        rig.engine.unsubscribe("c".into(), &rig.feed);
        sleep(BLANK_POSITION_TTL - SECOND).await;
        assert_eq!(rig.subscribe("c", None).await.top, top);
        sleep(2 * POSITION_TTL).await;
        assert_eq!(rig.size(), (1, 0));
        rig.engine.unsubscribe("c".into(), &rig.feed);
        sleep(BLANK_POSITION_TTL + 2 * SWEEP_DELAY).await;
        assert_eq!(rig.size(), (0, 0));
    });
}

#[test]
fn the_oldest_publications_go_first_and_then_unsubscribed_positions() {
    const LIMIT: usize = 35_000;
    run(LIMIT, async |rig| {
        let held = rig.subscribe("held", None).await.top.unwrap();
        for channel in ["z", "held", "z", "a"] {
            rig.send(channel, message(10_000)).await;
            sleep(SECOND).await;
        }
        let (kept, z) = rig.history("z").await;
        assert_eq!((kept, rig.history("held").await.0), (vec![2], vec![1]));

        for number in 0..1000 {
            rig.publish(&format!("{number:04}"), 1).await;
            assert!(rig.size().1 <= LIMIT);
            sleep(SECOND / 100).await;
        }
        assert_eq!(rig.history("held").await, (vec![], Position { offset: 1, ..held }));
        assert_eq!(rig.history("0999").await.1.offset, 1);
        assert_ne!(rig.history("z").await.1.epoch, z.epoch);
    });
}

#[test]
fn naming_channels_does_not_push_out_history() {
    run(100_000, async |rig| {
        rig.publish("c", 3).await;
        for number in 0..1000 {
            rig.history(&number.to_string()).await;
        }
        assert_eq!(rig.history("c").await.0, [1, 2, 3]);
        assert!(rig.size().1 <= 100_000);
    });
}

#[test]
fn no_position_is_issued_twice_and_every_recovery_is_whole() {
    run(4000, async |rig| {
        let mut rng = fastrand::Rng::with_seed(4);
        let mut issued = Vec::<(String, Position)>::new();
        let mut recoveries = 0;
        for _ in 0..3000 {
            let channel = rng.u8(..12).to_string();
            match rng.u8(..8) {
                0..3 => {
                    let position = rig.send(&channel, message(rng.usize(1..200))).await;
                    assert!(issued.iter().all(|&(_, earlier)| earlier != position));
                    issued.push((channel, position));
                }
                3 if let Some((channel, from)) = rng.choice(issued.iter().rev().take(9)) => {
                    let answer = rig.subscribe(channel, Some(since(*from, from.offset))).await;
                    if let Some(list) = answer.recovered {
                        let later = issued.iter().filter(|(name, _)| name == channel);
                        let missed = later.map(|(_, at)| at).skip_while(|at| *at != from).skip(1);
                        assert_eq!(offsets(&list), missed.map(|at| at.offset).collect::<Vec<_>>());
                        recoveries += usize::from(!list.is_empty());
                    }
                }
                4 => sleep(RETENTION.ttl / 4).await,
                _ => rig.engine.unsubscribe(channel.into(), &rig.feed),
            }
            rig.delivered();
            assert!(rig.size().1 <= 4000);
        }
        let restarts = issued.iter().filter(|(_, position)| position.offset == 1).count();
        assert!(recoveries > 0 && restarts > 12, "{recoveries} recoveries, {restarts} restarts");
    });
}

#[test]
fn one_channel_may_use_the_whole_budget_and_gives_way_to_all_shards() {
    const LIMIT: usize = 1 << 20;
    run(LIMIT, async |rig| {
        let history = Some(Retention { size: 1000, ..RETENTION });
        for _ in 0..200 {
            rig.send("busy", Publish { history, ..message(10_000) }).await;
        }
        assert!((LIMIT * 9 / 10..=LIMIT).contains(&rig.size().1), "{:?}", rig.size());
        sleep(SECOND).await;
        for number in 0..80 {
            rig.send(&number.to_string(), message(10_000)).await;
        }
        for number in 0..80 {
            assert_eq!(rig.history(&number.to_string()).await.0, [1]);
        }
        assert!(rig.size().1 <= LIMIT && rig.history("busy").await.0.last() == Some(&200));
    });
}
