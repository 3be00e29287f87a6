//! Checks of the script that the gateway runs in Redis.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use xshell::{Shell, cmd};

use crate::build::target_dir;

const ENGINE: &str = "crates/neap-gateway/src/engine/redis";
const CHECKER: &str = "lua-language-server";

pub(super) fn lint(sh: &Shell) -> Result<()> {
    let script = join(sh)?.join("script.lua");
    Ok(cmd!(sh, "luacheck {script} --std lua51 --read-globals ARGV redis struct cmsgpack").run()?)
}

pub(super) fn types(sh: &Shell) -> Result<()> {
    let (home, checker) = (join(sh)?, checker(sh)?);
    sh.copy_file("xtask/lua/redis.lua", &home)?;
    sh.copy_file("xtask/lua/luarc.json", home.join(".luarc.json"))?;
    Ok(cmd!(sh, "{checker} --check={home} --checklevel=Warning --logpath={home}/log").run()?)
}

/// Joins the files as the gateway does, since they share their locals. Returns the directory.
fn join(sh: &Shell) -> Result<PathBuf> {
    let source = sh.read_file(Path::new(ENGINE).join("connection.rs"))?;
    let parts: Vec<_> = source.split('"').filter(|text| text.ends_with(".lua")).collect();
    let present = sh.read_dir(Path::new(ENGINE).join("script"))?;
    ensure!(parts.len() == present.len(), "connection.rs does not include every file of script/");
    let texts = parts.iter().map(|part| sh.read_file(Path::new(ENGINE).join(part)));
    let home = target_dir(sh).join("lua");
    sh.write_file(home.join("script.lua"), texts.collect::<Result<String, _>>()?)?;
    Ok(home)
}

/// Debian has no package of it, and conda-forge has.
fn checker(sh: &Shell) -> Result<PathBuf> {
    let find = |name| which::which_in(name, sh.var_os("PATH"), sh.current_dir());
    let home = target_dir(sh).join(CHECKER);
    let installed = home.join("bin").join(CHECKER);
    if let Ok(program) = find(CHECKER) {
        return Ok(program);
    }
    if !installed.exists() {
        let micromamba = find("micromamba")
            .with_context(|| format!("{CHECKER} must be on PATH, or micromamba to install it"))?;
        cmd!(sh, "{micromamba} create -qy -p {home} -c conda-forge {CHECKER}=3.17").run()?;
    }
    Ok(installed)
}
