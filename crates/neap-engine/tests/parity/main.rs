//! The engine's rules are written twice, in Rust and in Lua. These tests run the same seeded
//! operations on the memory engine and on Redis, and compare every result and every delivery.

#![cfg(feature = "redis-tests")]

mod deployment;
mod operations;
mod users;

use std::collections::BTreeSet;
use std::net::SocketAddr;

use neap_engine::testing::{Cluster, Redis};
use neap_protocol::Error;

use deployment::{Delivery, Deployment, Outcome};
use operations::{Generator, Operation};

const SEEDS: u64 = 12;
const STEPS: usize = 400;

/// What the seeds must reach, or a comparison could pass because both sides did nothing.
const CASES: [&str; 18] = [
    "Admitted",
    "Blocked",
    "Superseded",
    "command",
    "error 106",
    "error 107",
    "error 112",
    "error 199",
    "history of several pages",
    "join",
    "leave",
    "marks",
    "not recovered",
    "pages of users",
    "presence",
    "publication",
    "recovered",
    "replaced",
];

#[test]
fn a_lone_redis_gives_the_results_of_the_memory_engine() {
    let redis = Redis::start("");
    compare_with_memory(redis.address());
}

#[test]
fn a_redis_cluster_gives_the_results_of_the_memory_engine() {
    let cluster = Cluster::start(3, false, "");
    compare_with_memory(cluster.address());
}

/// Here Redis differs on purpose, since it would close the connection of the node that asks.
#[tokio::test]
async fn a_list_of_channels_that_is_larger_than_redis_buffers_is_refused() {
    let redis = Redis::start("");
    let mut nodes = Deployment::on_redis(redis.address(), "neap").await;
    let names = (0..600).map(|number| format!("{number}{}", "x".repeat(60_000)).into());
    nodes.channels[1].extend(names);
    let (outcome, _) = nodes.step(0, &Operation::Channels("*"), 0).await;
    assert!(outcome == Err(Error::limit_exceeded().code), "{:?}", outcome.map(drop));
}

fn compare_with_memory(address: SocketAddr) {
    let mut reached = BTreeSet::new();
    for seed in 0..SEEDS {
        // Dropping the runtime ends the seed's nodes.
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        runtime.block_on(compare_seed(address, seed, &mut reached));
    }
    assert_eq!(Vec::from_iter(reached), CASES);
}

async fn compare_seed(address: SocketAddr, seed: u64, reached: &mut BTreeSet<String>) {
    let mut memory = Deployment::in_memory().await;
    let mut redis = Deployment::on_redis(address, &format!("seed{seed}")).await;
    let mut generator = Generator::new(seed);
    // The last command follows whatever Redis might still deliver.
    let operations = (0..STEPS).map(|_| generator.next()).chain([(0, Operation::last())]);
    for (step, (caller, operation)) in operations.enumerate() {
        let expected = memory.step(caller, &operation, 0).await;
        let got = redis.step(caller, &operation, expected.1.len()).await;
        assert!(
            got == expected,
            "seed {seed}, step {step}, loop {caller}: {}\nmemory: {}\nRedis:  {}",
            abridged(&operation),
            abridged(&expected),
            abridged(&got),
        );
        reached.extend(case_of_outcome(&expected.0));
        reached.extend(expected.1.iter().map(|(_, delivery)| case_of_delivery(delivery).into()));
    }
}

fn case_of_outcome(outcome: &Result<Outcome, u32>) -> Option<String> {
    Some(match outcome {
        Err(code) => format!("error {code}"),
        Ok(Outcome::Login(result)) => format!("{result:?}"),
        Ok(Outcome::Subscribed(Some(1..), None)) => "not recovered".into(),
        Ok(Outcome::Subscribed(_, Some(found))) if !found.is_empty() => "recovered".into(),
        Ok(Outcome::Presence(members)) if members.len() > 1 => "presence".into(),
        Ok(Outcome::Pages(found)) if found.len() > 1 && found.iter().any(|it| it.1 > 1) => {
            "pages of users".into()
        }
        Ok(Outcome::History(_, found))
            if found.iter().map(|it| it.data.len()).sum::<usize>() > 2 << 20 =>
        {
            "history of several pages".into()
        }
        Ok(_) => return None,
    })
}

fn case_of_delivery(delivery: &Delivery) -> &'static str {
    match delivery {
        Delivery::Publication(.., marks) if marks.excluded.is_some() => "marks",
        Delivery::Publication(..) => "publication",
        Delivery::Member(_, neap_engine::MemberChange::Join, _) => "join",
        Delivery::Member(..) => "leave",
        Delivery::Command(..) => "command",
        Delivery::Replaced(_) => "replaced",
    }
}

/// Leaves out the filling of large payloads.
fn abridged(value: &impl std::fmt::Debug) -> String {
    format!("{value:?}").replace(&"~".repeat(100), "")
}
