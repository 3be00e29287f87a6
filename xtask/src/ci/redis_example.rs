//! `redis-cli` and `redis-benchmark` drive the `redis` example, while it is upgraded in place.

use std::fs::{self, File};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use xshell::{Shell, cmd};

use super::servers::{Running, eventually, free_address};
use crate::build::{self, Profile};

/// The key that `redis-benchmark -t incr` increments.
const COUNTER: &str = "counter:__rand_int__";
const INCREMENTS: &str = "200000";
const PUBLICATIONS: usize = 20_000;

pub(super) fn check(sh: &Shell) -> Result<()> {
    let example = build::binaries(sh, Profile::Debug)?.join("examples/redis");
    let directory = sh.create_temp_dir()?;
    let _inside = sh.push_dir(directory.path());
    let port = &free_address()?.port().to_string();
    let read = |name: &str| fs::read_to_string(directory.path().join(name)).unwrap_or_default();
    let start = |log: &str| {
        let command = cmd!(sh, "{example} 127.0.0.1:{port}").into();
        Running::start(command, &directory.path().join(log), || read(log).contains("listening"))
    };
    let cli = |words: &[&str]| cmd!(sh, "redis-cli -p {port} {words...}").quiet().read();
    let benchmark = |options: &str| {
        cmd!(sh, "timeout 120 redis-benchmark -p {port} --csv").args(options.split(' '))
    };

    let mut old = start("old.log")?;
    benchmark("-n 2000 -P 8 -t ping,set,get").run()?;
    ensure!(cli(&["set", "greeting", "two\r\nlines"])? == "OK", "SET failed");
    ensure!(cli(&["flushall"])?.starts_with("ERR unknown"), "an unknown command got no error");
    let mut subscriber = Command::from(cmd!(sh, "redis-cli -p {port} subscribe news"));
    let _subscriber =
        Running(subscriber.stdout(File::create(directory.path().join("news"))?).spawn()?);
    ensure!(eventually(|| read("news").contains("subscribe")), "SUBSCRIBE got no answer");

    let mut load =
        Running(Command::from(benchmark(&format!("-n {INCREMENTS} -c 20 -t incr"))).spawn()?);
    ensure!(eventually(|| cli(&["get", COUNTER]).is_ok_and(|it| !it.is_empty())), "nothing counts");
    let _new = start("new.log")?;
    ensure!(old.0.wait()?.success(), "the old process failed:\n{}", read("old.log"));
    let report = read("old.log");
    let moved =
        report.lines().find_map(|line| line.strip_prefix("handed over ")?.split(' ').next());
    let moved: usize = moved.context("the old process handed nothing over")?.parse()?;
    ensure!(moved > 20, "the benchmark's and the subscriber's connections did not move:\n{report}");

    ensure!(load.0.wait()?.success(), "redis-benchmark noticed the upgrade");
    let count = cli(&["get", COUNTER])?;
    ensure!(count == INCREMENTS, "{INCREMENTS} increments came to {count}");
    ensure!(cli(&["get", "greeting"])? == "two\r\nlines", "a key did not move whole");
    benchmark(&format!("-n {PUBLICATIONS} -c 8 publish news headline")).run()?;
    let headlines = || read("news").matches("headline").count();
    ensure!(
        eventually(|| headlines() == PUBLICATIONS),
        "{} of {PUBLICATIONS} messages came",
        headlines()
    );
    Ok(())
}
