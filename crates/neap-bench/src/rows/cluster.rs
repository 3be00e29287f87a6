//! The busiest master's CPU time per publication, in Redis Clusters of each size and a lone Redis.
//!
//! All masters share one core here. With a core each, the busiest would limit the cluster's rate.

use anyhow::Result;

use super::broadcast::Deployment;
use super::compare::{Bench, Named};
use super::report::{Column, spread, summary};
use crate::gateway::Binary;
use crate::redis_cluster::RedisCluster;
use crate::redis_server::RedisServer;

const COLUMNS: [Column; 4] = [
    Column { title: "Busiest master's CPU, µs", decimals: 2 },
    Column { title: "All masters' CPU, µs", decimals: 2 },
    Column { title: "The gateway's CPU, µs", decimals: 2 },
    Column { title: "Thousands a second", decimals: 1 },
];

pub(super) fn run(bench: &Bench, binary: &Binary, most_masters: usize) -> Result<()> {
    // The table compares its first line with the others.
    let sizes: Vec<_> = [3, 1, 2].into_iter().chain(4..=most_masters).collect();
    let mut subjects = Vec::new();
    for &size in &sizes {
        let masters = bench.launch(|| RedisCluster::start(size, false))?.into_masters();
        subjects
            .push(Named(format!("Cluster of {size}"), Deployment::start(bench, binary, masters)?));
    }
    let lone = vec![bench.launch(RedisServer::start)?];
    subjects.push(Named("lone Redis".into(), Deployment::start(bench, binary, lone)?));

    let samples = bench.alternate(&mut subjects, 3, |Named(_, deployment)| {
        let it = deployment.measure(bench.size(4))?;
        Ok([it.busiest_master_cpu, it.all_masters_cpu, it.gateway_cpu, it.thousands_per_second])
    })?;
    bench.print("Publishing through Redis Cluster, per publication", &subjects, COLUMNS, &samples);

    let lone = &samples[sizes.len()];
    let ratios = |own: &Vec<[f64; 4]>| own.iter().zip(lone).map(|(a, b)| a[0] / b[0]).collect();
    println!("\n{}", break_even(sizes.into_iter().zip(samples.iter().map(ratios)).collect()));
    subjects.into_iter().try_for_each(|Named(_, deployment)| deployment.check_offsets())
}

/// Says how many masters beat a lone Redis. Each cluster is given by its size, and by its busiest
/// master's CPU time over the lone server's in each repeat.
fn break_even(mut clusters: Vec<(usize, Vec<f64>)>) -> String {
    clusters.sort_by_key(|(size, _)| *size);
    let median = |ratios: &[f64]| summary(ratios.iter().copied())[0];
    let winner = clusters.iter().find(|(_, ratios)| median(ratios) < 1.0);
    let (size, ratios) = winner.or(clusters.last()).expect("a cluster was measured");
    let measured = format!(
        "the busiest master of {size} has {} of its CPU time",
        spread(ratios.iter().copied(), 2)
    );
    if winner.is_some() {
        return format!("Masters needed to beat a lone Redis: {size}. Measured: {measured}.");
    }
    let needed = (*size as f64 * median(ratios)).floor() + 1.0;
    format!(
        "Masters needed to beat a lone Redis: {needed}, EXTRAPOLATED as if more masters shared the \
         same total. Measured: {measured}."
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_smallest_winner_is_named_and_an_extrapolation_is_marked() {
        let measured = break_even(vec![(3, vec![0.6]), (1, vec![1.8]), (2, vec![0.9])]);
        assert!(measured.contains("Redis: 2. Measured"), "{measured}");
        let extrapolated = break_even(vec![(3, vec![1.5]), (1, vec![4.0])]);
        assert!(extrapolated.contains("Redis: 5, EXTRAPOLATED"), "{extrapolated}");
    }
}
