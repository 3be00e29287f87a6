//! Drills run the real gateway under load, and fail if it breaks a promise.

mod backend;
mod balancer;
mod check;
mod cluster;
mod cluster_rate;
mod drain;
mod node;
mod queues;
mod release;
mod restart;
pub(crate) mod scale;
mod sdk;
mod services;
mod shed;
mod slow_reader;
mod soak;
mod status;
mod upgrade;

use anyhow::Result;

/// Without a drill's name, the options are those of `restart`.
#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
pub(crate) struct Args {
    #[command(subcommand)]
    drill: Option<Drill>,
    #[command(flatten)]
    restart: restart::Args,
}

#[derive(clap::Subcommand)]
enum Drill {
    /// Restart every node behind HAProxy in turn, and count what the clients lose (the default)
    Restart(restart::Args),
    /// Replace one node in place again and again, and see that no client notices
    Upgrade(upgrade::Args),
    /// Restart three nodes on a Redis Cluster, migrate its slots and kill its masters
    Cluster(cluster::Args),
    /// Restart and kill three nodes on Redis, and check the events for users, rooms and confirmations
    Status(status::Args),
    /// Send numbers both ways through each queue, while nodes and the broker restart and are killed
    Queues(queues::Args),
    /// See that the settings, flags, routes, metrics and stored data of an earlier gateway still work
    Release(release::Args),
    /// Drain many connections under a steady broadcast; then again, with clients that never read
    Drain(drain::Args),
    /// Drain five nodes at once, and see that they keep one pace
    ClusterRate(cluster_rate::Args),
    /// Restart three nodes behind HAProxy in turn, and even them out with `shed`
    Shed(shed::Args),
    /// Restart the axum and tonic examples under load, and `axum::serve` beside them
    Services(services::Args),
    /// Hold 150,000 clients on ten nodes and a Redis Cluster, measure them, and restart every node
    Scale(scale::Args),
    /// Publish 100 MB to a channel in which one subscriber has stopped reading
    SlowReader(slow_reader::Args),
    /// Disturb one node in every way for 20 minutes, and see that it loses and leaks nothing
    Soak(soak::Args),
}

pub(crate) fn run(args: Args) -> Result<()> {
    match args.drill.unwrap_or(Drill::Restart(args.restart)) {
        Drill::Restart(args) => restart::run(&args),
        Drill::Upgrade(args) => upgrade::run(&args),
        Drill::Cluster(args) => cluster::run(&args),
        Drill::Status(args) => status::run(&args),
        Drill::Queues(args) => queues::run(&args),
        Drill::Release(args) => release::run(&args),
        Drill::Drain(args) => drain::run(&args),
        Drill::ClusterRate(args) => cluster_rate::run(&args),
        Drill::Services(args) => services::run(&args),
        Drill::Shed(args) => shed::run(&args),
        Drill::Scale(args) => scale::run(&args),
        Drill::SlowReader(args) => slow_reader::run(&args),
        Drill::Soak(args) => soak::run(&args),
    }
}
