//! Checks of the Go sources, and of the gateway against the Go SDK and gocent.

use anyhow::{Result, ensure};
use xshell::{Shell, cmd};

use crate::build::{self, Profile};

const MODULE: &str = "xtask/go";
const STATICCHECK: &str = "honnef.co/go/tools/cmd/staticcheck@v0.8.2";

pub(super) fn lint(sh: &Shell) -> Result<()> {
    let _in_module = sh.push_dir(MODULE);
    // The names that gofmt lists do not change its exit code.
    let unformatted = cmd!(sh, "gofmt -l .").read()?;
    ensure!(unformatted.is_empty(), "run `gofmt -w {MODULE}` for: {unformatted}");
    cmd!(sh, "go vet ./...").run()?;
    Ok(cmd!(sh, "go run {STATICCHECK} ./...").run()?)
}

pub(super) fn clients(sh: &Shell) -> Result<()> {
    let gateway = build::binaries(sh, Profile::Debug)?.join("neap-gateway");
    let _in_module = sh.push_dir(MODULE);
    // Go would reuse a result although the gateway has changed. The tests mostly wait.
    let tests = cmd!(sh, "go test -count=1 -parallel=8 ./...");
    Ok(tests.env("GATEWAY_BINARY", gateway).run()?)
}
