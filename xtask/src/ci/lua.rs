//! Checks of the scripts that the gateway runs in Redis.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use xshell::{Shell, cmd};

use crate::build::target_dir;
use crate::tools;

const ENGINE: &str = "crates/neap-engine/src/redis";
const QUEUES: &str = "crates/neap-queues/src/redis/source.lua";

pub(super) fn lint(sh: &Shell) -> Result<()> {
    let script = join(sh)?.join("script.lua");
    let globals = ["ARGV", "KEYS", "redis", "struct", "cmsgpack"];
    Ok(cmd!(sh, "luacheck {script} {QUEUES} --std lua51 --read-globals {globals...}").run()?)
}

pub(super) fn types(sh: &Shell) -> Result<()> {
    let (home, checker) = (join(sh)?, tools::conda_program(sh, "lua-language-server", "3.17")?);
    sh.copy_file(QUEUES, &home)?;
    sh.copy_file("xtask/lua/redis.lua", &home)?;
    sh.copy_file("xtask/lua/luarc.json", home.join(".luarc.json"))?;
    Ok(cmd!(sh, "{checker} --check={home} --checklevel=Warning --logpath={home}/log").run()?)
}

/// Joins the files as the gateway does, since they share their locals. Returns the directory.
fn join(sh: &Shell) -> Result<PathBuf> {
    let source = sh.read_file(Path::new(ENGINE).join("script.rs"))?;
    let parts: Vec<_> = source.split('"').filter(|text| text.ends_with(".lua")).collect();
    let present = sh.read_dir(Path::new(ENGINE).join("script"))?;
    ensure!(parts.len() == present.len(), "script.rs does not include every file of script/");
    let texts = parts.iter().map(|part| sh.read_file(Path::new(ENGINE).join(part)));
    let home = target_dir(sh).join("lua");
    sh.write_file(home.join("script.lua"), texts.collect::<Result<String, _>>()?)?;
    Ok(home)
}
