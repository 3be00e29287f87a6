//! Publications per second through one node into Redis, beside `redis-benchmark` repeating the
//! node's own command.

use std::collections::HashMap;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::broadcast::{CHANNELS, HISTORY, Sent, broadcast, start_gateway};
use super::compare::Bench;
use super::report::{markdown, spread};
use crate::gateway::{Binary, Gateway};
use crate::redis_server::RedisServer;

const GATEWAY: &str = "neap-gateway";
const REFERENCE: &str = "redis-benchmark";

#[derive(Clone)]
struct Sample {
    per_second: f64,
    per_call: f64,
}

pub(super) fn run(bench: &Bench, binary: &Binary) -> Result<()> {
    println!("\nPublications into Redis, with history\n");
    let (warm_up, rounds) = if bench.is_quick { (1, 1) } else { (HISTORY, 50) };
    let samples = bench.interleave(
        &[GATEWAY, REFERENCE],
        |_| RedisServer::start(),
        |&subject, redis| {
            let gateway = start_gateway(binary, &redis)?;
            broadcast(&gateway, warm_up)?;
            let batch = capture_batch(&redis, &gateway)?;
            if subject == GATEWAY {
                return measure(&redis, || broadcast(&gateway, rounds));
            }
            drop(gateway);
            measure(&redis, || repeat(&redis, &batch, rounds * CHANNELS))
        },
    )?;

    let ratios = samples[0].iter().zip(&samples[1]).map(|(own, it)| own.per_second / it.per_second);
    let line = |name: &str, samples: &[Sample], ratio| {
        let thousands = spread(samples.iter().map(|it| it.per_second / 1e3), 1);
        vec![name.into(), thousands, ratio, spread(samples.iter().map(|it| it.per_call), 0)]
    };
    let header = ["Sender", "Thousands a second", "neap / this", "Publications per call"];
    let lines = vec![
        line(GATEWAY, &samples[0], String::new()),
        line(REFERENCE, &samples[1], spread(ratios, 2)),
    ];
    println!("{}", markdown(header.map(String::from).into(), lines));
    Ok(())
}

/// Checks the sender's count against Redis's own.
fn measure(redis: &RedisServer, send: impl FnOnce() -> Result<Sent>) -> Result<Sample> {
    let mut connection = redis.connect()?;
    redis::cmd("CONFIG").arg("RESETSTAT").exec(&mut connection)?;
    let (sent, seconds) = send()?;
    let stats: HashMap<String, String> = redis::cmd("INFO")
        .arg("commandstats")
        .query::<String>(&mut connection)?
        .lines()
        .filter_map(|line| line.strip_prefix("cmdstat_")?.split(',').next()?.split_once(":calls="))
        .map(|(command, calls)| (command.into(), calls.into()))
        .collect();
    let calls = |command| stats.get(command).map_or(Ok(0), |calls| calls.parse::<usize>());
    let stored = calls("rpush")?;
    ensure!(stored == sent, "Redis stored {stored} of {sent} publications");
    Ok(Sample {
        per_second: sent as f64 / seconds,
        per_call: sent as f64 / calls("evalsha")? as f64,
    })
}

/// A call of the engine's script.
struct Batch {
    words: Vec<Vec<u8>>,
    publications: usize,
}

/// The fullest call that the gateway makes in one round, as `MONITOR` shows it.
fn capture_batch(redis: &RedisServer, gateway: &Gateway) -> Result<Batch> {
    let mut monitor = redis.connect()?;
    redis::cmd("MONITOR").exec(&mut monitor)?;
    let (mut unseen, _) = broadcast(gateway, 1)?;
    let mut batches = Vec::new();
    while unseen > 0 {
        let line: String = redis::from_redis_value(monitor.recv_response()?)?;
        let words = unquote(&line).with_context(|| format!("MONITOR showed {line}"))?;
        if words.first().is_some_and(|command| command == b"EVALSHA") {
            let publications = words.iter().filter(|word| *word == b"publish").count();
            unseen = unseen.saturating_sub(publications);
            batches.push(Batch { words, publications });
        }
    }
    // Of two that are equally full, one may carry a heartbeat as well.
    let fullest =
        batches.into_iter().min_by_key(|it| (usize::MAX - it.publications, it.words.len()));
    fullest.context("the gateway called no script")
}

/// The quoted words in a line from `MONITOR`.
fn unquote(line: &str) -> Option<Vec<Vec<u8>>> {
    let (mut bytes, mut words) = (line.bytes(), Vec::new());
    while bytes.any(|byte| byte == b'"') {
        let mut word = Vec::new();
        loop {
            word.push(match bytes.next()? {
                b'"' => break,
                b'\\' => match bytes.next()? {
                    b'a' => 7,
                    b'b' => 8,
                    b't' => b'\t',
                    b'n' => b'\n',
                    b'r' => b'\r',
                    b'x' => {
                        let digits = [bytes.next()?, bytes.next()?];
                        u8::from_str_radix(str::from_utf8(&digits).ok()?, 16).ok()?
                    }
                    itself => itself,
                },
                plain => plain,
            });
        }
        words.push(word);
    }
    Some(words)
}

/// Has `redis-benchmark` repeat `batch`, one call at a time on one connection as the engine does.
fn repeat(redis: &RedisServer, batch: &Batch, publications: usize) -> Result<Sent> {
    let calls = publications.div_ceil(batch.publications);
    let output = Command::new(REFERENCE)
        .args(["-h", "127.0.0.1", "-p", &redis.address().port().to_string()])
        .args(["-c", "1", "-P", "1", "-n", &calls.to_string(), "--csv"])
        .args(batch.words.iter().cloned().map(OsString::from_vec))
        .output()
        .with_context(|| format!("cannot start {REFERENCE}"))?;
    ensure!(output.status.success(), "{REFERENCE}: {}", String::from_utf8_lossy(&output.stderr));

    // The line starts with the command, which may have commas. Six latencies follow the rate.
    let report = String::from_utf8_lossy(&output.stdout);
    let rate = report.rsplit(',').nth(6).and_then(|it| it.trim_matches('"').parse::<f64>().ok());
    let rate = rate.with_context(|| format!("{REFERENCE} printed no rate"))?;
    Ok((calls * batch.publications, calls as f64 / rate))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_monitored_command_is_read_back_byte_for_byte() {
        let words = unquote(r#"1.5 [0 127.0.0.1:9] "SET" "" "\"a\\ \xff\n""#).unwrap();
        assert_eq!(words, [&b"SET"[..], b"", b"\"a\\ \xff\n"]);
        assert_eq!(unquote(r#"1.5 [0 lua] "cut"#), None);
    }
}
