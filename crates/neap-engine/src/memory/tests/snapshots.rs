//! The snapshot's format, and what time does to its contents.

use aws_lc_rs::digest::{SHA256, digest};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;

use super::*;
use crate::memory::snapshot::{self, Moment, ReadError, VERSION};

/// Format 1, which every later version must read. It was written at [`WRITTEN`], and holds:
///
/// - `#zoë`, a position at offset 0 with an hour left;
/// - `news`, with a day left, version 5 of the epoch `v`, and offsets 7 and 8, which are 40 and
///   10 s old and are kept for 60;
/// - the key `once` of `news`, with 290 s left, and a block of `mallory` with 600.
const SAMPLE: &[u8] = include_bytes!("snapshot-v1.bin");
const WRITTEN: u64 = 1_800_000_000;

fn at(seconds: u64) -> Moment {
    Moment { instant: Instant::now(), wall: SystemTime::UNIX_EPOCH + Duration::from_secs(seconds) }
}

fn write(contents: &Contents, now: Moment) -> Vec<u8> {
    let mut file = Vec::new();
    snapshot::write(contents, &mut file, now).unwrap();
    file
}

fn is_damaged(file: &[u8]) -> bool {
    matches!(snapshot::read(file, ROOMY, at(WRITTEN)), Err(ReadError::Damaged(_)))
}

impl Rig {
    /// Replaces the engine with one that has loaded `file`.
    async fn load(&mut self, file: &[u8], max_history: usize, now: Moment) {
        *self = Self::start(max_history, snapshot::read(file, max_history, now).unwrap()).await;
    }

    fn save(&self, now: Moment) -> Vec<u8> {
        write(&self.store.contents(), now)
    }
}

#[test]
fn the_sample_is_read_as_described_and_written_back_the_same() {
    run(ROOMY, async |rig| {
        rig.load(SAMPLE, ROOMY, at(WRITTEN)).await;
        assert_eq!(rig.save(at(WRITTEN)), SAMPLE);

        rig.load(SAMPLE, ROOMY, at(WRITTEN)).await;
        let (log, top) = rig.store.history("news".into(), RETENTION, ALL).await.unwrap();
        assert_eq!((top.epoch.to_string(), top.offset), ("SampleAb".into(), 8));
        assert_eq!(
            serde_json::to_string(&log).unwrap(),
            r#"[{"data":"old","offset":7},{"data":"new","info":{"user":"ann","client":"c1"},"offset":8,"tags":{"lang":"en"}}]"#
        );
        assert_eq!(rig.history("#zoë").await.1.epoch.to_string(), "QuietOne");
        assert!(rig.store.users.lock().is_blocked("mallory", "phone"));

        let versioned = |version| Publish { version, version_epoch: "v".into(), ..message(1) };
        assert_eq!(rig.send("news", versioned(5)).await, top);
        assert_eq!(rig.send("news", versioned(6)).await, Position { offset: 9, ..top });
        let repeat = Publish { idempotency_key: "once".into(), ..message(1) };
        assert_eq!(rig.send("news", repeat).await, top);
    });
}

/// The sample of format 2 has step 1 of message 7, made at time 500, in the partition `a/0`.
#[test]
fn the_sample_with_a_queues_progress_suppresses_only_what_has_been_published() {
    let sample = include_bytes!("snapshot-v2.bin");
    run(ROOMY, async |rig| {
        rig.load(sample, ROOMY, at(WRITTEN)).await;
        assert_eq!(rig.save(at(WRITTEN)), sample);
        for (partition, sequence, time, step, is_new) in [
            ("a/0", 6, 500, 0, false),
            ("a/0", 7, 500, 1, false),
            ("a/0", 7, 500, 0, true),
            ("a/1", 0, 0, 0, true),
            ("a/1", 0, 0, 0, false),
            ("a/0", 8, 400, 0, true),
            ("a/0", 7, 500, 2, false),
            // The topic has been made anew.
            ("a/0", 0, 501, 0, true),
            ("a/0", 1, 501, 0, true),
            ("a/0", 0, 501, 0, false),
        ] {
            let consumed = Some(Consumed { partition: partition.into(), sequence, time, step });
            let sent = rig.engine.publish("news".into(), Publish { consumed, ..message(1) }).await;
            assert_eq!(
                sent.err(),
                (!is_new).then(Consumed::repeat),
                "{partition} {sequence} {time} {step}"
            );
        }
    });
}

#[test]
fn lifetimes_run_on_by_the_wall_clock_between_two_processes() {
    run(ROOMY, async |rig| {
        // The publications, keys, blocks and streams that are left after so many seconds.
        for (downtime, expected) in [
            (-1000, (2, 1, 1, 2)),
            (19, (2, 1, 1, 2)),
            (20, (1, 1, 1, 2)),
            (50, (0, 1, 1, 2)),
            (290, (0, 0, 1, 2)),
            (600, (0, 0, 0, 2)),
            (3600, (0, 0, 0, 1)),
            (86_400, (0, 0, 0, 0)),
        ] {
            rig.load(SAMPLE, ROOMY, at(WRITTEN.strict_add_signed(downtime))).await;
            let (streams, _) = rig.size();
            let keys = rig.store.contents().keys.iter().len();
            let blocks = rig.store.contents().blocks.iter().len();
            let publications = rig.history("news").await.0.len();
            assert_eq!((publications, keys, blocks, streams), expected, "after {downtime} s");
        }

        rig.load(SAMPLE, ROOMY, at(WRITTEN + 15)).await;
        tokio::time::sleep(4 * SECOND).await;
        assert_eq!(rig.history("news").await.0, [7, 8]);
        tokio::time::sleep(SECOND).await;
        assert_eq!(rig.history("news").await.0, [8]);
    });
}

#[test]
fn a_channel_that_still_had_subscribers_keeps_its_position_for_the_usual_time() {
    run(ROOMY, async |rig| {
        let top = rig.subscribe("quiet", None).await.top.unwrap();
        let file = rig.save(at(0));
        rig.load(&file, ROOMY, at(3599)).await;
        assert_eq!(rig.history("quiet").await.1, top);
        rig.load(&file, ROOMY, at(3600)).await;
        assert_eq!(rig.size(), (0, 0));
    });
}

#[test]
fn a_smaller_max_history_drops_the_oldest_publications_and_keeps_the_positions() {
    run(ROOMY, async |rig| {
        let older = rig.send("b", message(10_000)).await;
        tokio::time::sleep(SECOND).await;
        let newer = rig.send("a", message(10_000)).await;
        rig.load(&rig.save(at(0)), 15_000, at(0)).await;
        assert_eq!(rig.history("a").await, (vec![1], newer));
        assert_eq!(rig.history("b").await, (vec![], older));
    });
}

#[test]
fn every_cut_flipped_bit_and_added_byte_is_damage() {
    for index in 0..SAMPLE.len() {
        assert!(is_damaged(&SAMPLE[..index]), "cut at {index}");
        for bit in 0..8 {
            let mut file = SAMPLE.to_vec();
            file[index] ^= 1 << bit;
            assert!(is_damaged(&file), "bit {bit} of byte {index}");
        }
    }
    assert!(is_damaged(&[SAMPLE, &[0]].concat()));
}

#[test]
fn a_newer_format_is_known_by_its_header_alone() {
    let outcome = snapshot::read(&snapshot::header(VERSION + 1)[..], ROOMY, at(0));
    assert!(matches!(outcome, Err(ReadError::Newer(version)) if version == VERSION + 1));
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(5),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn whatever_was_published_comes_back(
        publishes in vec(("[aé#]{1,2}", vec(any::<u8>(), 0..200), "[xy]?", 0..4u64, 0..9u32), 0..40),
    ) {
        run(ROOMY, async |rig| {
            for (channel, data, idempotency_key, version, pause) in publishes.clone() {
                let publication = Publication::default().data(data);
                let publish = Publish { publication, idempotency_key, version, ..message(0) };
                rig.send(&channel, publish).await;
                tokio::time::sleep(pause * SECOND).await;
            }
            let histories = async |rig: &Rig| {
                let mut all = Vec::new();
                for (channel, ..) in &publishes {
                    all.push(rig.store.history(channel[..].into(), RETENTION, ALL).await.unwrap());
                }
                all
            };
            let before = histories(rig).await;
            let file = rig.save(at(WRITTEN));
            rig.load(&file, ROOMY, at(WRITTEN)).await;
            assert_eq!(histories(rig).await, before);
        });
    }

    /// The checksum is made right, so that only the parser stands in the way.
    #[test]
    fn an_edited_body_is_damage_or_gives_contents_that_can_be_saved_again(
        edits in vec((any::<Index>(), 0..9usize, vec(prop_oneof![Just(0u8), Just(255), any::<u8>()], 0..9)), 1..4),
        overwrite: bool,
    ) {
        let (header, mut body) = (&SAMPLE[..16], SAMPLE[16..SAMPLE.len() - 32].to_vec());
        for (place, removed, added) in edits {
            let start = place.index(body.len());
            let end = body.len().min(start + if overwrite { added.len() } else { removed });
            body.splice(start..end, added);
        }
        let mut file = [header, &body].concat();
        file.extend(digest(&SHA256, &file).as_ref());
        let now = at(WRITTEN);
        match snapshot::read(&file[..], ROOMY, now) {
            Ok(contents) => {
                let saved = write(&contents, now);
                prop_assert_eq!(write(&snapshot::read(&saved[..], ROOMY, now).unwrap(), now), saved);
            }
            Err(error) => prop_assert!(matches!(error, ReadError::Damaged(_)), "{}", error),
        }
    }
}
