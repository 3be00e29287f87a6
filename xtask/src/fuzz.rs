//! `cargo xtask fuzz`: runs the targets of `xtask/fuzz` under libFuzzer.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use xshell::{Shell, cmd};

use crate::build::target_dir;

const CARGO_FUZZ: &str = "cargo-fuzz@0.13.2";
const DEFAULT_SECONDS: u32 = 300;

/// Runs the named targets, or all if none is named. A finding does not stop the targets after it.
pub(crate) fn run(sh: &Shell, args: &[String]) -> Result<()> {
    let (mut targets, seconds) = parse(args)?;
    let (cargo_fuzz, home) = (install(sh)?, target_dir(sh).join("fuzz"));
    // Its `.cargo/config.toml` has the profile.
    let _in_fuzz = sh.push_dir("xtask/fuzz");

    let known = cmd!(sh, "{cargo_fuzz} list --fuzz-dir .").read()?;
    let known: Vec<_> = known.lines().collect();
    for name in &targets {
        ensure!(known.contains(name), "unknown target `{name}`; they are {}", known.join(", "));
    }
    if targets.is_empty() {
        targets = known;
    }

    // A sanitizer would need a nightly compiler, and the parsers have no unsafe code for it to watch.
    let options = ["--fuzz-dir", ".", "--dev", "--sanitizer", "none", "--target-dir"];
    cmd!(sh, "{cargo_fuzz} build {options...} {home}").run()?;
    let limits = ["-timeout=20", "-print_funcs=0", &format!("-max_total_time={seconds}")];
    let mut failed = Vec::new();
    for name in targets {
        // libFuzzer saves new inputs in the first directory, and the next run starts from them.
        let corpus = sh.create_dir(home.join("corpus").join(name))?;
        let fuzz = cmd!(sh, "{cargo_fuzz} run {options...} {home} {name} {corpus} seeds/{name}");
        if fuzz.arg("--").args(limits).run().is_err() {
            failed.push(name);
        }
    }
    ensure!(
        failed.is_empty(),
        "{} failed; the inputs are in xtask/fuzz/artifacts",
        failed.join(", ")
    );
    Ok(())
}

fn parse(args: &[String]) -> Result<(Vec<&str>, u32)> {
    let (mut targets, mut seconds, mut args) = (Vec::new(), DEFAULT_SECONDS, args.iter());
    while let Some(arg) = args.next() {
        if arg == "--seconds" {
            // libFuzzer takes zero seconds to mean no limit.
            let number = args.next().and_then(|text| text.parse().ok()).filter(|&it| it > 0);
            seconds = number.context("--seconds takes a whole number above zero")?;
        } else {
            targets.push(arg.as_str());
        }
    }
    Ok((targets, seconds))
}

fn install(sh: &Shell) -> Result<PathBuf> {
    let home = target_dir(sh).join("cargo-fuzz");
    let program = home.join("bin/cargo-fuzz");
    if !program.exists() {
        cmd!(sh, "cargo install --debug --locked --root {home} {CARGO_FUZZ}").run()?;
    }
    Ok(program)
}
