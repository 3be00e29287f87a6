//! Development tasks for the neap workspace.

mod build;
mod ci;
mod conformance;
mod dist;
mod fuzz;
mod installs;
mod measure;
mod packages;
mod queues;
mod releases;
mod tools;

use std::path::Path;
use std::process::ExitCode;

use anyhow::{Result, bail};
use xshell::Shell;

const USAGE: &str = "\
usage: cargo xtask COMMAND

  ci [STEP...]             run every check, or only the named ones
  conformance              run the Autobahn WebSocket suite; needs micromamba
  dist                     build the archive with the gateway's release binary
  installs [WAY...]        install from the archive, the packages and git, and use the libraries
  fuzz [TARGET...]         fuzz each parser for 300 s, or for --seconds N
  bench [ROW] [OPTION...]  measure neap beside its peers, in a release build
  drill [NAME] [OPTION...] check the gateway's promises under load, in a release build

`cargo xtask bench --help` and `cargo xtask drill --help` list the rows and the drills.";

fn main() -> ExitCode {
    match run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run() -> Result<()> {
    let sh = Shell::new()?;
    sh.change_dir(Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("xtask has a parent"));

    let args: Vec<String> = std::env::args().skip(1).collect();
    match args.first().map(String::as_str) {
        Some("ci") => ci::run(&sh, &args[1..]),
        Some("conformance") => conformance::run(&sh),
        Some("dist") => dist::run(&sh),
        Some("installs") => installs::run(&sh, &args[1..]),
        Some("fuzz") => fuzz::run(&sh, &args[1..]),
        Some("bench") => measure::bench(&sh, &args[1..]),
        Some("drill") => measure::drill(&sh, &args[1..]),
        None | Some("help" | "--help" | "-h") => {
            println!("{USAGE}\n\nsteps of ci: {}", ci::step_names());
            Ok(())
        }
        Some(other) => bail!("unknown command `{other}`\n\n{USAGE}"),
    }
}
