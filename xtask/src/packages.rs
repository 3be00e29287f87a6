//! The published crates, as a registry would hold them.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::Value;
use xshell::{Shell, cmd};

use crate::build::target_dir;

pub(crate) struct Package {
    pub(crate) name: String,
    /// Its entry in `cargo metadata`.
    pub(crate) metadata: Value,
    /// Where its `.crate` file has been unpacked.
    pub(crate) home: PathBuf,
}

/// Packages every published crate without building it, and unpacks it under `output`.
pub(crate) fn unpack(sh: &Shell, output: &Path) -> Result<Vec<Package>> {
    let metadata = cmd!(sh, "cargo metadata --format-version 1 --no-deps").read()?;
    let metadata: Value = serde_json::from_str(&metadata)?;
    let members = metadata["packages"].as_array().context("cargo lists no packages")?;

    let mut packages = Vec::new();
    // `publish = false` reads as an empty list of registries.
    for metadata in members.iter().filter(|member| member["publish"].is_null()) {
        let name = metadata["name"].as_str().context("a package has no name")?.to_owned();
        let version = metadata["version"].as_str().context("a package has no version")?;
        let home = output.join(format!("{name}-{version}"));
        packages.push(Package { name, metadata: metadata.clone(), home });
    }

    let selection = packages.iter().flat_map(|package| ["--package", &package.name]);
    cmd!(sh, "cargo package --quiet --locked --no-verify --allow-dirty {selection...}").run()?;
    for Package { home, .. } in &packages {
        let name = home.strip_prefix(output)?;
        let file = target_dir(sh).join("package").join(name).with_added_extension("crate");
        // With the old times that cargo gives the files, an earlier build would pass for fresh.
        cmd!(sh, "tar --touch -xzf {file} -C {output}").quiet().run()?;
    }
    Ok(packages)
}
