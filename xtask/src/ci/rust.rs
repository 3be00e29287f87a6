//! The checks that need only the Rust toolchain.

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::build::EVERYTHING;

pub(super) fn format(sh: &Shell) -> Result<()> {
    Ok(cmd!(sh, "cargo fmt --all --check").run()?)
}

pub(super) fn clippy(sh: &Shell) -> Result<()> {
    Ok(cmd!(sh, "cargo clippy {EVERYTHING...} --all-targets -- -D warnings").run()?)
}

pub(super) fn docs(sh: &Shell) -> Result<()> {
    Ok(cmd!(sh, "cargo doc {EVERYTHING...} --no-deps").env("RUSTDOCFLAGS", "-D warnings").run()?)
}

/// The step `queues` runs the tests that are left out here, once it has installed their servers.
pub(super) fn test(sh: &Shell) -> Result<()> {
    Ok(cmd!(sh, "cargo test {EVERYTHING...} --no-fail-fast -- --skip real_queues::").run()?)
}

/// mio tracks which selector owns a socket only in debug builds, so a selector rebuild takes
/// different paths in the two profiles.
pub(super) fn test_release(sh: &Shell) -> Result<()> {
    Ok(cmd!(sh, "cargo test --release --locked -p neap-reactor").run()?)
}

/// Under `cargo test`, criterion runs each benchmark once, in the build that the tests made.
pub(super) fn criterion(sh: &Shell) -> Result<()> {
    Ok(cmd!(sh, "cargo test {EVERYTHING...} --bench '*'").run()?)
}
