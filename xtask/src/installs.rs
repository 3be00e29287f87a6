//! `cargo xtask installs`: installs neap in each way that a user might, outside the checkout.

use std::path::Path;

use anyhow::{Result, ensure};
use xshell::{Shell, cmd};

use crate::build::{Profile, target_dir};
use crate::packages::{self, Package};
use crate::{dist, tools};

/// One way to install neap. It is given an empty directory.
type Way = fn(&Shell, &Path) -> Result<()>;

const WAYS: [(&str, Way); 4] = [
    ("archive", |sh, home| from_archive(sh, home, Profile::Release)),
    ("packages", from_packages),
    ("git", from_git),
    ("libraries", libraries),
];

/// Tries the named ways, or all if none is named.
pub(crate) fn run(sh: &Shell, names: &[String]) -> Result<()> {
    let known = WAYS.map(|(name, _)| name);
    for name in names {
        ensure!(
            known.contains(&&**name),
            "unknown way `{name}`; the ways are {}",
            known.join(", ")
        );
    }
    tools::install(sh, [tools::NODE, tools::NPM])?;
    for (name, way) in WAYS {
        if names.is_empty() || names.iter().any(|wanted| wanted == name) {
            eprintln!("\n==> {name}");
            way(sh, sh.create_temp_dir()?.path())?;
            eprintln!("<== {name}: ok");
        }
    }
    Ok(())
}

pub(crate) fn from_archive(sh: &Shell, home: &Path, profile: Profile) -> Result<()> {
    let archive = dist::archive(sh, profile, home)?;
    cmd!(sh, "tar -xzf {archive} --strip-components=1 -C {home}").run()?;
    let (binary, sample) = (home.join("neap-gateway"), home.join("neap.toml"));
    let secrets = [("NEAP_API__KEY", "one secret"), ("NEAP_AUTH__HMAC_SECRET", "another")];
    cmd!(sh, "{binary} --config {sample} check").envs(secrets).ignore_stdout().run()?;
    smoke_test(sh, &binary)
}

fn from_packages(sh: &Shell, home: &Path) -> Result<()> {
    let packages = publish(sh, home)?;
    let gateway = packages.iter().find(|package| package.name == "neap-gateway");
    let gateway = &gateway.expect("the gateway is published").home;
    let user = user_shell(sh, gateway)?;
    // Its lock file looks for the other crates in the registry. This changes only those entries.
    cmd!(user, "cargo update --workspace").run()?;
    cmd!(user, "cargo install --debug --locked --root {home} --path .").run()?;
    smoke_test(sh, &home.join("bin/neap-gateway"))
}

/// Installs what is committed.
fn from_git(sh: &Shell, home: &Path) -> Result<()> {
    cmd!(sh, "git clone --quiet --bare . {home}/neap.git").run()?;
    let user = user_shell(sh, home)?;
    cmd!(user, "cargo install --debug --locked --root . --git file://{home}/neap.git neap-gateway")
        .run()?;
    smoke_test(sh, &home.join("bin/neap-gateway"))
}

/// Builds and runs a new program for each crate, which is its only dependency.
fn libraries(sh: &Shell, home: &Path) -> Result<()> {
    for Package { name, metadata, .. } in publish(sh, home)? {
        let user = user_shell(sh, home)?;
        cmd!(user, "cargo new --quiet --vcs none uses-{name}").run()?;
        user.change_dir(format!("uses-{name}"));
        let dependency = format!("{name} = {}\n", metadata["version"]);
        user.write_file("Cargo.toml", user.read_file("Cargo.toml")? + &dependency)?;
        let library = name.replace('-', "_");
        user.write_file("src/main.rs", format!("use {library} as _;\nfn main() {{}}\n"))?;
        cmd!(user, "cargo run --quiet").run()?;
    }
    Ok(())
}

/// Makes every build under `home` use the packaged crates in place of the registry's.
fn publish(sh: &Shell, home: &Path) -> Result<Vec<Package>> {
    let packages = packages::unpack(sh, home)?;
    let patch = |Package { name, home, .. }: &Package| format!("{name}.path = {home:?}\n");
    let patches: String = packages.iter().map(patch).collect();
    sh.write_file(home.join(".cargo/config.toml"), format!("[patch.crates-io]\n{patches}"))?;
    Ok(packages)
}

/// All its builds have one directory and one profile, so that each dependency is compiled once.
fn user_shell(sh: &Shell, home: &Path) -> Result<Shell> {
    let user = Shell::new()?;
    user.change_dir(home);
    user.set_var("CARGO_TARGET_DIR", target_dir(sh).join("installs"));
    user.set_var("CARGO_PROFILE_DEV_DEBUG", "false");
    user.set_var("CARGO_INCREMENTAL", "0");
    Ok(user)
}

fn smoke_test(sh: &Shell, binary: &Path) -> Result<()> {
    tools::npm_packages(sh)?;
    let job = cmd!(sh, "node --test --test-reporter=spec xtask/js/installed.test.js");
    Ok(job.env("GATEWAY_BINARY", binary).run()?)
}
