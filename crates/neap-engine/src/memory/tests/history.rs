//! Positions, reading, recovery, keys and versions.

use bytes::Bytes;

use super::*;

#[test]
fn only_stored_publications_take_an_offset() {
    run(ROOMY, async |rig| {
        let start = rig.subscribe("c", None).await.top.unwrap();
        assert_eq!(start.offset, 0);
        rig.publish("c", 1).await;
        let unstored = Publish { history: None, ..message(1) };
        assert_eq!(rig.engine.publish("c".into(), unstored).await, Ok(None));
        assert_eq!(rig.publish("c", 1).await, Position { offset: 2, ..start });

        let places = rig.delivered().into_iter().map(|item| match item {
            Item::Publication(_, epoch, publication, _) => (epoch, publication.offset),
            other => panic!("got {other:?}"),
        });
        let epoch = Some(start.epoch);
        assert_eq!(places.collect::<Vec<_>>(), [(epoch, 1), (None, 0), (epoch, 2)]);
    });
}

#[test]
fn history_is_read_from_a_position_in_either_direction() {
    run(ROOMY, async |rig| {
        let top = rig.publish("c", 8).await;
        let cases: [(Option<u64>, usize, bool, &[u64]); 11] = [
            (None, 9, false, &[4, 5, 6, 7, 8]),
            (None, 0, false, &[]),
            (None, 2, true, &[8, 7]),
            (Some(1), 2, false, &[4, 5]),
            (Some(6), 9, false, &[7, 8]),
            (Some(8), 9, false, &[]),
            (Some(u64::MAX), 9, false, &[]),
            (Some(6), 9, true, &[5, 4]),
            (Some(4), 9, true, &[]),
            (Some(1), 9, true, &[]),
            (Some(u64::MAX), 1, true, &[8]),
        ];
        for (offset, limit, reverse, expected) in cases {
            let query =
                HistoryQuery { since: offset.map(|at| since(top, at)), limit, reverse, ..ALL };
            assert_eq!(rig.read("c", query.clone()).await, Ok((expected.into(), top)), "{query:?}");
        }

        let foreign = StreamPosition::default().offset(1).epoch("_");
        for (query, code) in [
            (HistoryQuery { since: Some(foreign), ..ALL }, 112),
            (HistoryQuery { since: Some(since(top, 0)), reverse: true, ..ALL }, 107),
            (HistoryQuery { max_bytes: 100, ..ALL }, 106),
        ] {
            assert_eq!(rig.read("c", query).await.unwrap_err().code, code);
        }

        rig.store.history_remove("c", None).await.unwrap();
        assert_eq!(rig.history("c").await, (vec![], top));
    });
}

#[test]
fn recovery_is_all_or_nothing() {
    run(ROOMY, async |rig| {
        let top = rig.publish("c", 8).await;
        let recover = async |since| {
            rig.subscribe("c", Some(since)).await.recovered.map(|list| offsets(&list))
        };
        assert_eq!(recover(since(top, 3)).await, Some(vec![4, 5, 6, 7, 8]));
        assert_eq!(recover(since(top, 8)).await, Some(vec![]));
        assert_eq!(recover(since(top, 2)).await, None);
        assert_eq!(recover(since(top, 9)).await, None);
        assert_eq!(recover(StreamPosition::default().offset(7).epoch("")).await, Some(vec![8]));
        assert_eq!(recover(StreamPosition::default().offset(8).epoch("_")).await, None);
        rig.send("c", message(1000)).await;
        assert_eq!(recover(since(top, 8)).await, None, "it is too large");
    });
}

#[test]
fn a_key_repeats_the_first_position_on_its_channel_for_five_minutes() {
    run(ROOMY, async |rig| {
        let keyed = || Publish { idempotency_key: "k".into(), ..message(1) };
        rig.subscribe("c", None).await;
        let first = rig.send("c", keyed()).await;
        rig.publish("c", 1).await;
        assert_ne!(rig.send("other", keyed()).await, first);
        tokio::time::sleep(KEY_TTL - SECOND).await;
        assert_eq!(rig.send("c", keyed()).await, first);
        assert_eq!(rig.delivered().len(), 2);
        tokio::time::sleep(SECOND).await;
        assert_eq!(rig.send("c", keyed()).await.offset, 3);
    });
}

#[test]
fn a_full_table_of_keys_refuses_new_ones_and_forgets_none() {
    run(ROOMY, async |rig| {
        rig.store.keys.each().for_each(|mut keys| *keys = Expiring::new(1));
        let shard = |key: &str| digest::Digest::of("c", key).shard();
        let rival =
            (0..).map(|number: u32| number.to_string()).find(|it| shard(it) == shard("a")).unwrap();
        let keyed = |key: &str| Publish { idempotency_key: key.into(), ..message(1) };
        let first = rig.send("c", keyed("a")).await;
        assert!(rig.engine.publish("c".into(), keyed(&rival)).await.unwrap_err().temporary);
        assert_eq!(rig.send("c", keyed("a")).await, first);
        tokio::time::sleep(KEY_TTL).await;
        assert_eq!(rig.send("c", keyed(&rival)).await.offset, 2);
    });
}

#[test]
fn a_version_must_rise_within_its_epoch() {
    run(ROOMY, async |rig| {
        rig.subscribe("c", None).await;
        let steps = [
            (5, "a", 1),
            (5, "a", 1),
            (4, "", 1),
            (0, "", 2),
            (3, "a", 2),
            (6, "a", 3),
            (1, "b", 4),
        ];
        for (version, epoch, top) in steps {
            let publish = Publish { version, version_epoch: epoch.into(), ..message(1) };
            assert_eq!(rig.send("c", publish).await.offset, top, "{version} of {epoch:?}");
        }
        assert_eq!(rig.delivered().len(), 4);
    });
}

#[test]
fn history_does_not_hold_on_to_the_message_that_a_payload_came_in() {
    run(ROOMY, async |rig| {
        let buffer = Bytes::from(vec![b'1'; 1000]);
        let part = || buffer.slice(..1);
        let info = ClientInfo::default().conn_info(part()).chan_info(part());
        let publication = Publication::default().data(part()).info(info);
        rig.send("c", Publish { publication, ..message(1) }).await;
        assert_eq!(rig.history("c").await.0, [1]);
        assert!(buffer.is_unique());
    });
}
