//! Checks of the Python sources, and of the gateway against the Python SDKs.

use std::path::PathBuf;

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::build::{self, Profile};
use crate::tools;

const CONFIG: &str = "xtask/python/pyproject.toml";
const REQUIREMENTS: &str = "xtask/python/requirements.txt";

pub(super) fn lint(sh: &Shell) -> Result<()> {
    let ruff = virtualenv(sh)?.join("ruff");
    cmd!(sh, "{ruff} format --check --config {CONFIG} docs/tutorial xtask/python").run()?;
    Ok(cmd!(sh, "{ruff} check --config {CONFIG} docs/tutorial xtask/python").run()?)
}

pub(super) fn types(sh: &Shell) -> Result<()> {
    let mypy = virtualenv(sh)?.join("mypy");
    Ok(cmd!(sh, "{mypy} --config-file {CONFIG} docs/tutorial xtask/python/harness").run()?)
}

/// Runs the SDKs' tests and the tutorial against the real binary.
pub(super) fn clients(sh: &Shell) -> Result<()> {
    let python = virtualenv(sh)?.join("python");
    let gateway = build::binaries(sh, Profile::Debug)?.join("neap-gateway");
    // The tests mostly wait, for pings and expiries.
    let pytest = cmd!(sh, "{python} -B -m pytest --numprocesses 4 xtask/python");
    Ok(pytest.env("GATEWAY_BINARY", gateway).run()?)
}

/// Installs the pinned packages into `target/`, and returns the directory of their programs.
fn virtualenv(sh: &Shell) -> Result<PathBuf> {
    let home = build::target_dir(sh).join("python");
    let programs = home.join("bin");

    // The stamp is written last. It holds the place too, since a virtualenv cannot be moved.
    let stamp = home.join(".installed");
    let version = cmd!(sh, "python3 --version").read()?;
    let wanted = format!("{version}\n{}\n{}", home.display(), sh.read_file(REQUIREMENTS)?);
    if !sh.read_file(&stamp).is_ok_and(|installed| installed == wanted) {
        // Debian ships `python3` without the part that puts pip into a virtualenv.
        if cmd!(sh, "python3 -c 'import ensurepip'").quiet().ignore_stderr().run().is_err() {
            tools::apt_install(sh, "Python's venv", &["python3-venv"])?;
        }
        cmd!(sh, "python3 -m venv --clear {home}").run()?;
        cmd!(sh, "{programs}/pip install --quiet --requirement {REQUIREMENTS}").run()?;
        sh.write_file(&stamp, wanted)?;
    }
    Ok(programs)
}
