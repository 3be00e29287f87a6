//! `cargo xtask dist`: the archive from which the gateway is installed without Rust.

mod links;
mod notices;

use std::path::{Path, PathBuf};

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::build::{self, Profile, target_dir};

/// The file with the licences of the binary's dependencies.
pub(crate) const NOTICES: &str = "THIRD-PARTY-NOTICES.txt";

const FILES: [&str; 4] =
    ["README.md", "LICENSE-MIT", "LICENSE-APACHE", "crates/neap-gateway/neap.toml"];

/// Each shell, with the file name under which it looks for completions.
const COMPLETIONS: [(&str, &str); 3] =
    [("bash", "neap-gateway.bash"), ("zsh", "_neap-gateway"), ("fish", "neap-gateway.fish")];

pub(crate) fn run(sh: &Shell) -> Result<()> {
    println!("{}", archive(sh, Profile::Release, &target_dir(sh).join("dist"))?.display());
    Ok(())
}

/// Writes the archive into `output`, and returns its path. It holds one directory of the same name.
pub(crate) fn archive(sh: &Shell, profile: Profile, output: &Path) -> Result<PathBuf> {
    let binary = build::binaries(sh, profile)?.join("neap-gateway");
    let host = cmd!(sh, "rustc --print host-tuple").read()?;
    let name = format!("neap-gateway-{}-{host}", env!("CARGO_PKG_VERSION"));

    let scratch = sh.create_temp_dir()?;
    let (scratch, home) = (scratch.path(), scratch.path().join(&name));
    for (shell, file) in COMPLETIONS {
        let script = cmd!(sh, "{binary} completions {shell}").output()?.stdout;
        sh.write_file(home.join("completions").join(file), script)?;
    }
    cmd!(sh, "cp -RL {binary} {FILES...} {home}").run()?;
    // Only tracked files are packed, since users of the recipes keep secrets in these directories.
    let pages = cmd!(sh, "git ls-files docs").read()?;
    let pages = pages.lines();
    cmd!(sh, "cp --parents {pages...} {home}").quiet().run()?;
    links::replace_those_to_the_source(sh, &home)?;
    sh.write_file(home.join(NOTICES), notices::of_dependencies(sh, &host)?)?;
    sh.copy_file(notices::of_rust(sh)?, home.join(notices::RUST))?;

    let archive = sh.create_dir(output)?.join(format!("{name}.tar.gz"));
    // Unpacked by root, the files would otherwise belong to whoever has the builder's id.
    let options = ["--owner=0", "--group=0", "--mode=go-w"];
    cmd!(sh, "tar -czf {archive} {options...} -C {scratch} {name}").run()?;
    Ok(archive)
}
