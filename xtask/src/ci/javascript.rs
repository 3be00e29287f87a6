//! Checks of the gateway's pages and their scripts, and of the gateway against the JavaScript SDK.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use xshell::{Cmd, Shell, cmd};

use crate::build::{self, Profile};
use crate::tools;

pub(super) fn lint(sh: &Shell) -> Result<()> {
    let eslint = tools::npm_packages(sh)?.join("eslint");
    extract_recipes(sh)?;
    let paths = ["crates/neap-gateway/assets", "xtask/js"];
    Ok(cmd!(sh, "{eslint} --config xtask/js/eslint.config.js --max-warnings 0 {paths...}").run()?)
}

pub(super) fn types(sh: &Shell) -> Result<()> {
    let tsc = tools::npm_packages(sh)?.join("tsc");
    extract_recipes(sh)?;
    cmd!(sh, "{tsc} --project xtask/js/tsconfig.browser.json").run()?;
    Ok(cmd!(sh, "{tsc} --project xtask/js/tsconfig.json").run()?)
}

pub(super) fn clients(sh: &Shell) -> Result<()> {
    Ok(tests_in(sh, "xtask/js/clients")?.run()?)
}

pub(super) fn chromium(sh: &Shell) -> Result<PathBuf> {
    which::which_in("chromium", sh.var_os("PATH"), sh.current_dir())
        .context("chromium is not on PATH")
}

/// Drives the chat page, the dashboard and the SDK in Chromium, and leaves screenshots in `target/browser`.
pub(super) fn browser(sh: &Shell) -> Result<()> {
    let chromium = chromium(sh)?;
    let screenshots = build::target_dir(sh).join("browser");
    sh.remove_path(&screenshots)?;
    let tests = tests_in(sh, "xtask/js/browser")?;
    Ok(tests.env("CHROMIUM", chromium).env("SCREENSHOTS", screenshots).run()?)
}

/// Plays the same steps against the gateway and Centrifugo.
pub(super) fn differential(sh: &Shell) -> Result<()> {
    tools::provide_centrifugo(sh)?;
    Ok(tests_in(sh, "xtask/js/differential")?.run()?)
}

/// Writes the programs of the recipes and of the tutorial into `xtask/js`, where git ignores them.
fn extract_recipes(sh: &Shell) -> Result<()> {
    Ok(cmd!(sh, "node xtask/js/extract_recipes.js").run()?)
}

/// The command that runs every test file in `directory` against the real binary.
fn tests_in<'a>(sh: &'a Shell, directory: &str) -> Result<Cmd<'a>> {
    tools::npm_packages(sh)?;
    let gateway = build::binaries(sh, Profile::Debug)?.join("neap-gateway");
    let mut tests = sh.read_dir(directory)?;
    tests.retain(|path| path.to_string_lossy().ends_with(".test.js"));
    ensure!(!tests.is_empty(), "{directory} has no tests");
    Ok(cmd!(sh, "node --test --test-reporter=spec {tests...}").env("GATEWAY_BINARY", gateway))
}
