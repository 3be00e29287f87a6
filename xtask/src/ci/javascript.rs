//! Checks of the gateway's browser scripts, and of the gateway against the JavaScript SDK.

use anyhow::{Result, ensure};
use xshell::{Shell, cmd};

use crate::build::{self, Profile};
use crate::tools;

pub(super) fn lint(sh: &Shell) -> Result<()> {
    let eslint = tools::npm_packages(sh)?.join("eslint");
    let paths = ["crates/neap-gateway/assets", "xtask/js"];
    Ok(cmd!(sh, "{eslint} --config xtask/js/eslint.config.js --max-warnings 0 {paths...}").run()?)
}

pub(super) fn types(sh: &Shell) -> Result<()> {
    let tsc = tools::npm_packages(sh)?.join("tsc");
    cmd!(sh, "{tsc} --project xtask/js/tsconfig.browser.json").run()?;
    Ok(cmd!(sh, "{tsc} --project xtask/js/tsconfig.json").run()?)
}

/// Runs every file in `xtask/js/clients` against the real binary.
pub(super) fn clients(sh: &Shell) -> Result<()> {
    tools::npm_packages(sh)?;
    let gateway = build::binaries(sh, Profile::Debug)?.join("neap-gateway");
    let tests = sh.read_dir("xtask/js/clients")?;
    ensure!(!tests.is_empty(), "xtask/js/clients has no tests");
    Ok(cmd!(sh, "node --test --test-reporter=spec {tests...}")
        .env("GATEWAY_BINARY", gateway)
        .run()?)
}
