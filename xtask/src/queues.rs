//! Installs the queues' servers, and tells `neap_queues::testing` where they are.

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

use crate::build::target_dir;
use crate::tools;

pub(crate) fn install(sh: &Shell) -> Result<()> {
    tools::install(sh, [tools::REDIS, tools::JAVA, tools::MAVEN, tools::POSTGRES])?;
    // Debian keeps PostgreSQL's programs off `PATH`, in a directory for each version.
    let newest = sh.read_dir("/usr/lib/postgresql")?.into_iter().max();
    sh.set_var("NEAP_TEST_POSTGRES", newest.context("no PostgreSQL is installed")?.join("bin"));
    sh.set_var("NEAP_TEST_KAFKA", class_path(sh, "kafka")?);
    sh.set_var("NEAP_TEST_ROCKETMQ", class_path(sh, "rocketmq")?);
    Ok(())
}

/// The jars of what `xtask/queues/NAME.xml` depends on.
fn class_path(sh: &Shell, name: &str) -> Result<String> {
    let (pom, list) =
        (format!("xtask/queues/{name}.xml"), target_dir(sh).join(format!("{name}.classpath")));
    let flags = ["--batch-mode", "--quiet", "--strict-checksums"];
    let goal = "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:build-classpath";
    cmd!(sh, "mvn {flags...} --file {pom} {goal} -Dmdep.outputFile={list}").run()?;
    Ok(sh.read_file(list)?)
}
