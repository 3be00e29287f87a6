//! The CPU time per login, with ten times as many revoked tokens.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::login::{log_in, user_id};
use super::server::{ENGINES, Server};
use crate::gateway::Binary;
use crate::redis_server::RedisServer;
use crate::rows::compare::{Bench, Named};
use crate::rows::report::Column;

const USUAL_TOKENS: usize = 100_000;
const QUICK_TOKENS: usize = 100;
const BATCH: usize = 1_000;
const LOGINS_PER_TURN: usize = 250;
const TURNS: usize = 10;

const CPU: Column = Column { title: "CPU per login, µs", decimals: 1 };

pub(in crate::rows) fn run(bench: &Bench, binary: &Binary) -> Result<()> {
    let usual = if bench.is_quick { QUICK_TOKENS } else { USUAL_TOKENS };
    for engine in ENGINES {
        let mut subjects = Vec::new();
        for size in [10 * usual, usual] {
            let server = bench.launch(|| Server::start(binary, engine, ""))?;
            revoke(&server, size, bench.size(BATCH))?;
            subjects.push(Named(format!("{size} revoked"), server));
        }
        // Each login has a new token, so that it looks at another part of the revocations.
        let (mut users, logins) = (10 * usual.., bench.size(LOGINS_PER_TURN));
        let samples = bench.alternate(&mut subjects, TURNS, |Named(_, server)| {
            let mut clients = Vec::new();
            let cpu = server.cpu_each(|| {
                for user in users.by_ref().take(logins) {
                    clients.push(log_in(server.gateway.listener, 0, &claims(user))?);
                }
                Ok(logins)
            })?;
            Ok([cpu])
        })?;
        let title = format!("A login beside revoked tokens, with {engine} (goal: at most 1.3)");
        bench.print(title, &subjects, [CPU], &samples);
    }
    Ok(())
}

fn claims(user: usize) -> Value {
    json!({ "sub": user_id(user), "jti": token_id(user) })
}

fn token_id(user: usize) -> String {
    format!("token-{user}")
}

/// Leaves `count` revocations in force. With Redis, only the first batch goes through the API.
fn revoke(server: &Server, count: usize, batch: usize) -> Result<()> {
    let through_api = if server.redis.is_some() { batch } else { count };
    let command =
        |user| json!({ "revoke_token": { "uid": token_id(user), "user": user_id(user) } });
    for first in (0..through_api).step_by(batch) {
        let commands = Vec::from_iter((first..through_api).take(batch).map(command));
        server.call("batch", &json!({ "parallel": true, "commands": commands }))?;
    }
    if let Some(redis) = &server.redis {
        copy_revocation(redis, count - through_api)?;
    }
    for user in [0, through_api - 1] {
        let error = log_in(server.gateway.listener, 0, &claims(user)).err();
        let error = error.context("a revoked token was admitted")?.to_string();
        ensure!(error.contains("\"code\":109"), "a revoked token failed in another way: {error}");
    }
    Ok(())
}

/// Copies one revocation's key under `count` random hashes, which is much quicker than the API.
fn copy_revocation(redis: &RedisServer, count: usize) -> Result<()> {
    const HASH_DIGITS: usize = 32;
    let mut connection = redis.connect()?;
    let keys: Vec<String> = redis::cmd("KEYS").arg("*revoked*").query(&mut connection)?;
    let key = keys.first().context("Redis has no key for a revoked token")?;
    let hash = key.split(|it: char| !it.is_ascii_hexdigit()).find(|it| it.len() == HASH_DIGITS);
    let hash = hash.with_context(|| format!("the key {key} has no token's hash"))?;
    for first in (0..count).step_by(BATCH) {
        let mut copies = redis::pipe();
        for _ in (first..count).take(BATCH) {
            let other = format!("{:0HASH_DIGITS$x}", fastrand::u128(..));
            copies.cmd("COPY").arg(key).arg(key.replace(hash, &other));
        }
        let were_copied: Vec<bool> = copies.query(&mut connection)?;
        ensure!(!were_copied.contains(&false), "Redis did not copy {key}");
    }
    Ok(())
}
