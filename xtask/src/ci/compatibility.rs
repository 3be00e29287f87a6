//! Runs each released gateway beside today's, through the drills of `neap-bench`.

use anyhow::{Context, Result, ensure};
use xshell::{Shell, cmd};

use crate::build::{self, Profile};
use crate::releases;

const LOAD: [&str; 4] = ["--clients", "200", "--publications", "50"];

pub(super) fn check(sh: &Shell) -> Result<()> {
    releases::for_each(sh, |release| {
        let bench = build::binaries(sh, Profile::Debug)?.join("neap-bench");
        let (old, manual) = (release.gateway(sh, Profile::Debug)?, release.source().join("docs"));
        let deploying = sh.read_file(manual.join("deploying.md"))?;
        let acl = deploying.lines().find(|line| line.starts_with("ACL SETUSER "));
        let acl = acl.context("its docs/deploying.md has no ACL line")?;

        // With debug binaries, and beside other work, the length of the pause says nothing.
        let upgrade = ["--upgrades", "2", "--history", "1", "--max-pause", "5s"];
        let restart = ["--channels", "5", "--rate", "100", "--mode", "paced,single"];
        let drills = [
            cmd!(sh, "{bench} drill release --manual {manual} --redis-acl {acl}"),
            cmd!(sh, "{bench} drill upgrade {LOAD...} {upgrade...}"),
            cmd!(sh, "{bench} drill upgrade {LOAD...} {upgrade...} --redis --redis-acl {acl}"),
            cmd!(sh, "{bench} drill restart {LOAD...} {restart...} --redis-acl {acl}"),
        ];
        let outcomes = drills.map(|drill| drill.arg("--from").arg(&old).run());
        let failed = outcomes.iter().filter(|outcome| outcome.is_err()).count();
        ensure!(failed == 0, "{failed} of the drills failed, as shown above");
        Ok(())
    })
}
