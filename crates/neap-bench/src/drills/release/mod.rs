//! The release drill: what worked with an earlier gateway must work with this one.
//!
//! The earlier binary and its manual say what there is to check.

mod commands;
mod metrics;
mod older_node;
mod routes;
mod settings;
mod state;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::thread;

use anyhow::{Context, Result, ensure};

use super::check::{self, Check};
use crate::gateway::Binary;
use crate::redis_server::Access;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The earlier gateway
    #[arg(long, value_name = "PATH")]
    from: PathBuf,
    /// The docs directory of the earlier gateway
    #[arg(long, value_name = "PATH")]
    manual: PathBuf,
    #[command(flatten)]
    access: Access,
    #[command(flatten)]
    binary: Binary,
}

/// The two gateways.
struct Versions<'a> {
    old: Binary,
    new: &'a Binary,
    args: &'a Args,
}

impl Versions<'_> {
    /// Reads a page of the earlier manual.
    fn page(&self, name: &str) -> Result<String> {
        let path = self.args.manual.join(name);
        std::fs::read_to_string(&path).with_context(|| format!("cannot read {}", path.display()))
    }
}

/// Returns what it has checked, or fails with what is broken.
type Part = fn(&Versions) -> Result<String>;

const PARTS: [(&str, Part); 9] = [
    ("settings", settings::check),
    ("commands", commands::check),
    ("routes", routes::check),
    ("metrics", metrics::check),
    ("snapshot", state::after_restart),
    ("hand-over", state::after_upgrade),
    ("Redis", state::after_restart_on_redis),
    ("Redis", state::after_upgrade_on_redis),
    ("cluster", state::side_by_side),
];

pub(super) fn run(args: &Args) -> Result<()> {
    println!("What worked with {}", args.from.display());
    let versions = Versions { old: Binary::at(&args.from), new: &args.binary, args };
    let report = |name, outcome: Result<String>| {
        let passed = outcome.is_ok();
        let finding = outcome.unwrap_or_else(|error| format!("{error:#}"));
        check::report(&[Check { name, passed, finding }], "")
    };
    let failed = thread::scope(|scope| {
        // This part mostly waits, so it runs beside the others.
        let chat = scope.spawn(|| older_node::check(&versions));
        let failed: usize = PARTS.iter().map(|(name, part)| report(*name, part(&versions))).sum();
        failed + report("chat", chat.join().expect("the check does not panic"))
    });
    ensure!(failed == 0, "the drill failed {failed} of its checks");
    Ok(())
}

/// Fails with the facts that hold for the old gateway and not for the new one.
fn ensure_kept(old: &BTreeSet<String>, new: &BTreeSet<String>) -> Result<()> {
    ensure!(!old.is_empty(), "the earlier gateway shows nothing to compare with");
    let lost = Vec::from_iter(old - new);
    ensure!(lost.is_empty(), "only the earlier gateway has:\n    {}", lost.join("\n    "));
    Ok(())
}

/// The pieces of Markdown that stand between backticks.
fn code_spans(text: &str) -> impl Iterator<Item = &str> {
    text.lines().flat_map(|line| line.split('`').skip(1).step_by(2))
}

/// Runs a command to its end. Returns its standard output, or fails with its standard error.
fn output(command: &mut Command) -> Result<String> {
    let output = command.output()?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr).trim());
    Ok(String::from_utf8(output.stdout)?)
}

/// Runs one of the gateway's commands with the `neap.toml` in `home`.
fn run_command(binary: &Binary, home: &Path, args: &[&str]) -> Result<String> {
    output(binary.command(home)?.args(args).args(["--config", "neap.toml"]))
        .with_context(|| format!("`neap-gateway {}` failed", args.join(" ")))
}
