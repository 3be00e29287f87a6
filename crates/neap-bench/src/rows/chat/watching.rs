//! Resident memory per idle connection that watches contacts, beside one without status.

use anyhow::Result;
use serde_json::json;

use super::login::{CONTACTS, Watcher, log_in, user_id};
use super::server::{ENGINES, Server};
use crate::gateway::Binary;
use crate::rows::compare::{Bench, Named};
use crate::rows::idle::{BYTES, growth};
use crate::rows::report::spread;

const CONNECTIONS: usize = 4_000;

/// Undoes the channel settings of `--dev`.
const SETTINGS: &str = "channels.default = { presence = false, join_leave = false }";

pub(in crate::rows) fn run(bench: &Bench, binary: &Binary) -> Result<()> {
    let subjects = [Named(format!("{CONTACTS} contacts"), true), Named("no status".into(), false)];
    let count = bench.size(CONNECTIONS);
    for engine in ENGINES {
        let samples = bench.interleave(
            &subjects,
            |Named(_, is_on)| {
                Server::start(binary, engine, &format!("{SETTINGS}\nstatus.enabled = {is_on}"))
            },
            |&Named(_, is_on), server| {
                let listener = server.gateway.listener;
                // Each user watches those who came just before, so no change waits to be read.
                let user = |index| user_id(index + CONTACTS);
                let watch = |index| {
                    let contacts = Vec::from_iter((index..index + CONTACTS).map(user_id));
                    Watcher::log_in(listener, index, &user(index), &contacts)
                };
                let stay = |index| log_in(listener, index, &json!({ "sub": user(index) }));
                if is_on {
                    bytes_each(&server, count, watch)
                } else {
                    bytes_each(&server, count, stay)
                }
            },
        )?;
        let title = format!("Idle connection that watches contacts, with {engine}");
        bench.print(title, &subjects, [BYTES], &samples);
        let extra = samples[0].iter().zip(&samples[1]).map(|([with], [without])| with - without);
        println!("\nThe difference is {} bytes (goal: at most 4096)", spread(extra, 0));
    }
    Ok(())
}

fn bytes_each<T>(
    server: &Server,
    count: usize,
    open: impl Fn(usize) -> Result<T>,
) -> Result<[f64; 1]> {
    // The first connection pays for what a server has once: threads, code and buffers.
    let mut clients = vec![open(0)?];
    let bytes = growth(&server.gateway.process, || {
        (1..=count).try_for_each(|index| open(index).map(|client| clients.push(client)))
    })?;
    Ok([bytes / count as f64])
}
