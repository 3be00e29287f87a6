//! When users go offline and publications count as undelivered, also across a restart and an upgrade.

use super::*;
use crate::memory::snapshot::{self, Moment};

const LINGER: Duration = Duration::from_secs(15);

/// Format 3, written at [`WRITTEN`]. Each of its lists has what [`fill`] puts there.
const SAMPLE: &[u8] = include_bytes!("snapshot-v3.bin");
const WRITTEN: Duration = Duration::from_secs(1_800_000_000);

fn written() -> Moment {
    Moment { wall: SystemTime::UNIX_EPOCH + WRITTEN, ..Moment::now() }
}

fn position(offset: u64) -> Position {
    Position { epoch: Epoch::from_letters(*b"SampleAb").unwrap(), offset }
}

fn hold(user: &str) -> Hold {
    Hold {
        held: Held::User(user.into()),
        client: Uuid::max(),
        device: "phone".into(),
        linger: LINGER,
    }
}

fn token(jti: &str, issued_at: u64) -> Option<TokenFacts> {
    Some(TokenFacts { id: Some(TokenId::of(jti)), issued_at })
}

impl Rig {
    /// Reports the changes that have been logged once `time` has passed.
    async fn report_after(&self, time: Duration) -> Vec<String> {
        tokio::time::sleep(time).await;
        let Some(report) = self.store.take_report().await.unwrap() else { return Vec::new() };
        self.store.finish_report(report.end).await.unwrap();
        let kind = |it: &Change| format!("{:?}", it.kind).split('(').next().unwrap().to_owned();
        report.changes.iter().map(|it| format!("{} {}", kind(it), it.name)).collect()
    }
}

async fn fill(rig: &Rig) {
    let store = &rig.store;
    store.hold(hold("ann"));
    store.hold(hold("bob"));
    store.expect("#ann".into(), position(1), 10 * SECOND).await.unwrap();
    store.confirm("#bob".into(), vec![position(2)]).await.unwrap();
    store.deny(Denial::User("mallory".into()), None).await.unwrap();
    store.deny(Denial::Token(TokenId::of("stolen")), None).await.unwrap();
    store.deny(Denial::TokensOf("eve".into(), 500), None).await.unwrap();
}

/// Ann comes back in time, and Bob does not.
async fn assert_goes_on_after_fill(rig: &Rig) {
    let store = &rig.store;
    store.hold(hold("ann"));
    store.confirm("#bob".into(), vec![position(2)]).await.unwrap();
    assert_eq!(rig.report_after(9 * SECOND).await, ["Online ann", "Online bob", "Delivered #bob"]);
    assert_eq!(rig.report_after(5 * SECOND).await, ["Undelivered #ann"]);
    assert_eq!(rig.report_after(2 * SECOND).await, ["Offline bob"]);
    let found = store.statuses(&["ann".into(), "bob".into()]).await.unwrap().found;
    assert!(found[0].is_online && !found[1].is_online && found[1].last_seen > 0, "{found:?}");
    for (user, token, standing) in [
        ("mallory", None, Standing::Blocked),
        ("ann", token("stolen", 900), Standing::Revoked),
        ("eve", token("a", 499), Standing::Revoked),
        ("eve", token("a", 500), Standing::Good),
    ] {
        assert_eq!(store.standing(user, token).await, Ok(standing), "{user}");
    }
}

#[test]
fn a_user_goes_offline_only_after_a_whole_linger_without_a_connection() {
    run(ROOMY, async |rig| {
        let Hold { held, client, .. } = hold("ann");
        for expected in [&["Online ann"][..], &[], &[]] {
            rig.store.hold(hold("ann"));
            rig.store.release(&held, client);
            assert_eq!(rig.report_after(LINGER - SECOND).await, expected);
        }
        assert_eq!(rig.report_after(2 * SECOND).await, ["Offline ann"]);
    });
}

#[test]
fn the_sample_of_format_3_is_understood_and_written_back_the_same() {
    run(ROOMY, async |rig| {
        let (contents, mut saved) = (snapshot::read(SAMPLE, ROOMY, written()).unwrap(), Vec::new());
        snapshot::write(&contents, &mut saved, written()).unwrap();
        assert_eq!(saved, SAMPLE);
        *rig = Rig::start(ROOMY, contents).await;
        assert_goes_on_after_fill(rig).await;
    });
}

#[test]
fn what_changes_between_the_two_steps_of_an_upgrade_reaches_the_successor() {
    run(ROOMY, async |rig| {
        rig.store.deny(Denial::User("ann".into()), None).await.unwrap();
        let first = rig.store.initial_state().await.unwrap().snapshot.unwrap();
        rig.store.unblock("ann").await.unwrap();
        fill(rig).await;
        let last = rig.store.final_state().await.unwrap();

        let store = MemoryStore::new(
            NodeId::default(),
            ROOMY,
            Contents::read(first, ROOMY).unwrap(),
            Handle::current(),
        );
        store.restore(last).unwrap();
        let successor = Rig::start(ROOMY, store.contents()).await;
        assert_goes_on_after_fill(&successor).await;
        assert_eq!(rig.report_after(SECOND).await.len(), 3, "the predecessor has logged more");
    });
}

#[test]
#[ignore = "it overwrites the sample"]
fn write_the_sample() {
    run(ROOMY, async |rig| {
        fill(rig).await;
        let path = concat!(env!("CARGO_MANIFEST_DIR"), "/src/memory/tests/snapshot-v3.bin");
        snapshot::write(&rig.store.contents(), std::fs::File::create(path).unwrap(), written())
            .unwrap();
    });
}
