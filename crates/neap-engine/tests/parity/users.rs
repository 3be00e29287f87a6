//! The same comparison for statuses, occupied channels, confirmations, denials and limits.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::time::{Duration, UNIX_EPOCH};

use fastrand::Rng;
use neap_engine::testing::{Cluster, Redis};
use neap_engine::{ChangeKind, Denial, Engine, Epoch, Held, Hold, Position, TokenFacts, TokenId};
use tokio::time::timeout;
use uuid::Uuid;

use crate::deployment::{Deployment, all_pages};
use crate::operations::{HOUR, MOMENT, loop_of};

const SEEDS: u64 = 4;
const STEPS: usize = 300;
const USERS: [&str; 3] = ["ann", "b}o{b", "jörg"];

/// The channel of the confirmations by which the test waits until all that is due has been logged.
const MARKER: &str = "marker";

/// What the seeds must reach, or a comparison could pass because both sides did nothing.
const CASES: [&str; 15] = [
    "Online",
    "Offline",
    "Occupied",
    "Vacated",
    "Delivered",
    "Undelivered",
    "Blocked",
    "Revoked",
    "Good",
    "admitted: false",
    "admitted: true",
    "taken: [true, true, false]",
    "\"pad\", \"phone\"",
    "expire_at: Some",
    "unconfirmed: [Position",
];

#[derive(Debug, Clone)]
enum Operation {
    Hold(Hold),
    Admit(Hold, usize),
    Release(Held, Uuid),
    Expect(&'static str, Position, Duration),
    Confirm(&'static str, Vec<Position>),
    Unconfirmed(&'static str, Position, u64),
    Deny(Denial, Option<u64>),
    Unblock(&'static str),
    Blocks(usize),
    Standing(&'static str, Option<TokenFacts>),
    /// Three uses at once in this namespace, which has had none.
    TakeRate(&'static str, String),
}

#[test]
fn a_lone_redis_knows_of_users_what_the_memory_engine_does() {
    compare_with_memory(Redis::start("").address());
}

#[test]
fn a_redis_cluster_knows_of_users_what_the_memory_engine_does() {
    compare_with_memory(Cluster::start(3, false, "").address());
}

fn compare_with_memory(address: SocketAddr) {
    let mut outcomes = BTreeSet::new();
    for seed in 0..SEEDS {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        runtime.block_on(compare_seed(address, seed, &mut outcomes));
    }
    for case in CASES {
        assert!(outcomes.iter().any(|it| it.contains(case)), "no seed has reached {case}");
    }
}

async fn compare_seed(address: SocketAddr, seed: u64, outcomes: &mut BTreeSet<String>) {
    let memory = Deployment::in_memory().await;
    let redis = Deployment::on_redis(address, &format!("seed{seed}")).await;
    let (mut rng, end) = (Rng::with_seed(seed), UNIX_EPOCH.elapsed().unwrap().as_secs() + 3600);
    for step in 0..STEPS {
        let client = Uuid::from_u128(rng.u128(..6));
        let (operation, caller) = (generate(&mut rng, client, end), loop_of(client));
        let expected = run(&memory.engines[caller], operation.clone(), step).await;
        let got = run(&redis.engines[caller], operation.clone(), step).await;
        assert_eq!(got, expected, "seed {seed}, step {step}, loop {caller}: {operation:?}");
        outcomes.insert(expected);
    }
}

fn position(offset: u64) -> Position {
    Position { epoch: Epoch::from_letters(*b"abcdefgh").unwrap(), offset }
}

fn generate(rng: &mut Rng, client: Uuid, end: u64) -> Operation {
    let index = rng.usize(..USERS.len());
    let (user, number) = (USERS[index], client.as_u128() as usize);
    let (device, linger) = (["phone", "pad", ""][number % 3].into(), [MOMENT, MOMENT, HOUR][index]);
    // Few clients hold each, or nothing would ever be free.
    let held = match number < 2 + index {
        true => [Held::User, Held::Channel][rng.usize(..2)](user.into()),
        false => Held::Connections(user.into()),
    };
    let (at, token) = (position(rng.u64(1..20)), TokenId::of(&rng.u8(..20).to_string()));
    match rng.u8(..100) {
        0..25 if matches!(held, Held::Connections(_)) => {
            Operation::Admit(Hold { held, client, device, linger }, 2)
        }
        0..25 => Operation::Hold(Hold { held, client, device, linger }),
        25..55 => Operation::Release(held, client),
        55..64 => Operation::Expect(user, at, if rng.u8(..3) == 0 { MOMENT } else { HOUR }),
        64..68 => Operation::Confirm(user, vec![at, position(rng.u64(1..20))]),
        68..73 => Operation::Unconfirmed(user, at, rng.u64(1..25)),
        73..76 => Operation::Deny(Denial::User(user.into()), rng.bool().then_some(end)),
        76..78 => Operation::Deny(Denial::Token(token), rng.bool().then_some(end)),
        78..80 => Operation::Deny(Denial::TokensOf(user.into(), rng.u64(..5)), None),
        80..84 => Operation::Unblock(user),
        84..87 => Operation::Blocks(rng.usize(1..4)),
        87..98 => {
            let facts = TokenFacts { id: rng.bool().then_some(token), issued_at: rng.u64(..6) };
            Operation::Standing(user, (rng.u8(..4) > 0).then_some(facts))
        }
        _ => Operation::TakeRate(user, rng.u64(..).to_string()),
    }
}

/// Describes the result, the changes that it has caused, and every user's status afterwards.
async fn run(engine: &Engine, operation: Operation, step: usize) -> String {
    let may_expire = match &operation {
        Operation::Release(held, _) => !matches!(held, Held::Connections(_)),
        Operation::Expect(_, _, within) => *within == MOMENT,
        _ => false,
    };
    let (result, mut changes) = (perform(engine, operation).await, Vec::new());
    // Redis puts off what is due once after a stall, so one marker would not do.
    for round in 0..if may_expire { 2 } else { 0 } {
        let marker = position(2 * step as u64 + round);
        engine.call(|it| it.status.expect(MARKER.into(), marker, 2 * MOMENT)).await.unwrap();
        while !report(engine, &mut changes).await {
            timeout(Duration::from_secs(10), engine.report_ready()).await.unwrap();
        }
    }
    report(engine, &mut changes).await;
    let users = USERS.map(String::from);
    let statuses = engine.call(|it| it.status.statuses(&users)).await.unwrap().found;
    let statuses =
        Vec::from_iter(statuses.into_iter().map(|it| (it.is_online, it.last_seen > 0, it.devices)));
    format!("{result} {changes:?} {statuses:?}")
}

/// Reports all that has been logged, and returns whether a marker was among it.
async fn report(engine: &Engine, changes: &mut Vec<String>) -> bool {
    let mut has_marker = false;
    while let Some(report) = engine.call(|it| it.status.take_report()).await.unwrap() {
        assert_eq!(report.lost, 0);
        engine.call(|it| it.status.finish_report(report.end)).await.unwrap();
        for change in report.changes {
            match change.kind {
                _ if &*change.name == MARKER => has_marker = true,
                ChangeKind::Offline(last_seen) => {
                    changes.push(format!("Offline {} {}", change.name, last_seen > 0))
                }
                kind => changes.push(format!("{kind:?} {}", change.name)),
            }
        }
    }
    has_marker
}

async fn perform(engine: &Engine, operation: Operation) -> String {
    match operation {
        Operation::Hold(hold) => engine.notify(|it| it.status.hold(hold)),
        Operation::Admit(hold, limit) => {
            let (held, client) = (hold.held.clone(), hold.client);
            let is_admitted = engine.call(|it| it.status.admit(hold, limit)).await.unwrap();
            if !is_admitted {
                engine.notify(move |it| it.status.release(&held, client));
            }
            return format!("admitted: {is_admitted}");
        }
        Operation::Release(held, client) => {
            engine.notify(move |it| it.status.release(&held, client))
        }
        Operation::Expect(user, at, within) => {
            engine.call(|it| it.status.expect(user.into(), at, within)).await.unwrap()
        }
        Operation::Confirm(user, positions) => {
            engine.call(|it| it.status.confirm(user.into(), positions)).await.unwrap()
        }
        Operation::Unconfirmed(user, top, count) => {
            let found = engine.call(|it| it.status.unconfirmed(user.into(), top, count)).await;
            return format!("unconfirmed: {:?}", found.unwrap());
        }
        Operation::Deny(denial, end) => engine.call(|it| it.users.deny(denial, end)).await.unwrap(),
        Operation::Unblock(user) => engine.call(|it| it.users.unblock(user)).await.unwrap(),
        Operation::Blocks(limit) => {
            let read = async |query| engine.call(|it| it.users.blocked_users(query)).await;
            let mut found = all_pages(limit, read).await.unwrap();
            found.sort();
            return format!("{found:?}");
        }
        Operation::Standing(user, token) => {
            return format!(
                "{:?}",
                engine.call(|it| it.users.standing(user, token)).await.unwrap()
            );
        }
        Operation::TakeRate(user, namespace) => {
            let take = || engine.call(|it| it.users.take_rate(user, &namespace, 2));
            let (first, second, third) = tokio::join!(take(), take(), take());
            return format!("taken: {:?}", [first, second, third].map(Result::unwrap));
        }
    }
    String::new()
}
