//! Builds the binaries that checks, benchmarks and drills run.

use std::path::PathBuf;

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::tools;

/// Selects every package and feature.
///
/// Cargo unifies features across the selected packages, so a command that selected fewer would
/// compile the dependencies a second time.
pub(crate) const EVERYTHING: [&str; 3] = ["--workspace", "--all-features", "--locked"];

/// Selects the optimised build that benchmarks and drills measure.
pub(crate) const MEASURED: [&str; 8] = [
    "--release",
    "--locked",
    "-p",
    "neap-gateway",
    "-p",
    "neap-bench",
    "--features",
    "neap-bench/queues",
];

#[derive(Clone, Copy)]
pub(crate) enum Profile {
    Debug,
    Release,
}

/// Builds `neap-gateway` and `neap-bench`, and returns the directory that holds them.
pub(crate) fn binaries(sh: &Shell, profile: Profile) -> Result<PathBuf> {
    tools::install(sh, tools::KAFKA_BUILD)?;
    match profile {
        Profile::Debug => {
            // Examples bring in the dev-dependencies' features, which makes this the tests' build.
            cmd!(sh, "cargo build {EVERYTHING...} --bins --examples").run()?;
            Ok(target_dir(sh).join("debug"))
        }
        Profile::Release => {
            cmd!(sh, "cargo build {MEASURED...}").run()?;
            Ok(target_dir(sh).join("release"))
        }
    }
}

pub(crate) fn target_dir(sh: &Shell) -> PathBuf {
    sh.current_dir().join(sh.var_os("CARGO_TARGET_DIR").unwrap_or_else(|| "target".into()))
}
