//! Publications a second into an embedded gateway, from two threads and from one.

use std::process::Command;

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

use super::compare::{Bench, Named};
use super::report::Column;

const PROGRAM: &str = "neap-bench-embedded";
const RATE: Column = Column { title: "Thousands a second", decimals: 0 };

pub(super) fn run(bench: &Bench) -> Result<()> {
    let mut subjects = [Named("two threads".into(), 2), Named("one thread".into(), 1)];
    let samples = bench.alternate(&mut subjects, 3, |&mut Named(_, threads)| {
        bench.launch_on_both_cores(|| Ok([publications_per_second(bench, threads)? / 1e3]))
    })?;
    bench.print("Publishing in process, with history", &subjects, [RATE], &samples);
    Ok(())
}

fn publications_per_second(bench: &Bench, threads: usize) -> Result<f64> {
    let home = TempDir::new()?;
    let output = Command::new(std::env::current_exe()?.with_file_name(PROGRAM))
        .arg(format!("--threads={threads}"))
        .arg(format!("--channels={}", bench.size(10_000)))
        .arg(format!("--rounds={}", bench.size(50)))
        .current_dir(&home)
        .env_clear()
        .output()
        .with_context(|| format!("cannot start {PROGRAM}"))?;
    ensure!(output.status.success(), "{PROGRAM}: {}", String::from_utf8_lossy(&output.stderr));
    Ok(str::from_utf8(&output.stdout)?.trim().parse()?)
}
