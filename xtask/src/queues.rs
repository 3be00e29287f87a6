//! Installs the queues' servers, and tells `neap_queues::testing` where they are.

use anyhow::{Context, Result};
use xshell::Shell;

use crate::tools;

pub(crate) fn install(sh: &Shell) -> Result<()> {
    tools::install(sh, [tools::REDIS, tools::JAVA, tools::MAVEN, tools::POSTGRES])?;
    // Debian keeps PostgreSQL's programs off `PATH`, in a directory for each version.
    let newest = sh.read_dir("/usr/lib/postgresql")?.into_iter().max();
    sh.set_var("NEAP_TEST_POSTGRES", newest.context("no PostgreSQL is installed")?.join("bin"));
    sh.set_var("NEAP_TEST_KAFKA", tools::class_path(sh, "kafka")?);
    sh.set_var("NEAP_TEST_ROCKETMQ", tools::class_path(sh, "rocketmq")?);
    Ok(())
}
