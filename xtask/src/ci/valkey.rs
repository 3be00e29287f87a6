//! Runs the tests that need Redis on a current Valkey too.

use anyhow::{Result, ensure};
use xshell::{Shell, cmd};

use crate::build::EVERYTHING;
use crate::tools;

const VERSION: &str = "9.1";

/// Each test binary, with a filter for its tests. The step `test` has built them already.
const TESTS: [(&str, &str); 3] = [("parity", ""), ("redis", ""), ("gateway", "redis::")];

pub(super) fn test(sh: &Shell) -> Result<()> {
    let valkey = tools::conda_program(sh, "valkey-server", VERSION)?;
    cmd!(sh, "{valkey} --version").run()?;
    let _program = sh.push_env("NEAP_TEST_REDIS", &valkey);
    for (binary, filter) in TESTS {
        let test = || cmd!(sh, "cargo test {EVERYTHING...} --test {binary} -- {filter}");
        // Cargo reports success if a filter matches nothing.
        let listed = test().arg("--list").read()?;
        ensure!(listed.contains(": test"), "`{binary}` has no test that matches `{filter}`");
        test().run()?;
    }
    Ok(())
}
