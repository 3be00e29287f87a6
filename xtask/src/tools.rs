//! Installs what the checks need, through apt, micromamba, npm, Go and Maven.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use xshell::{Shell, cmd};

use crate::build::target_dir;

/// A program that a check runs, or the path of a library, and the Debian package that has it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Program {
    name: &'static str,
    package: &'static str,
}

impl Program {
    fn is_installed(self, sh: &Shell) -> bool {
        if self.name.starts_with('/') {
            sh.path_exists(self.name)
        } else {
            is_on_path(sh, self.name)
        }
    }
}

pub(crate) const NODE: Program = Program { name: "node", package: "nodejs" };
pub(crate) const NPM: Program = Program { name: "npm", package: "npm" };
pub(crate) const CHROMIUM: Program = Program { name: "chromium", package: "chromium" };
pub(crate) const GO: Program = Program { name: "go", package: "golang-go" };
pub(crate) const PYTHON: Program = Program { name: "python3", package: "python3" };
pub(crate) const LUACHECK: Program = Program { name: "luacheck", package: "lua-check" };
pub(crate) const OPENSSL: Program = Program { name: "openssl", package: "openssl" };
pub(crate) const HAPROXY: Program = Program { name: "haproxy", package: "haproxy" };
pub(crate) const NGINX: Program = Program { name: "nginx", package: "nginx" };
pub(crate) const PROMTOOL: Program = Program { name: "promtool", package: "prometheus" };
pub(crate) const SYSTEMD: Program = Program { name: "systemd-analyze", package: "systemd" };
pub(crate) const REDIS: Program = Program { name: "redis-server", package: "redis-server" };
pub(crate) const POSTGRES: Program = Program { name: "/usr/lib/postgresql", package: "postgresql" };
pub(crate) const JAVA: Program = Program { name: "javac", package: "default-jdk-headless" };
pub(crate) const MAVEN: Program = Program { name: "mvn", package: "maven" };
pub(crate) const CHECKSTYLE: Program = Program { name: "checkstyle", package: "checkstyle" };

/// What the feature `kafka` needs to build librdkafka.
pub(crate) const KAFKA_BUILD: [Program; 7] = [
    Program { name: "cmake", package: "cmake" },
    Program { name: "make", package: "make" },
    Program { name: "c++", package: "g++" },
    Program { name: "pkg-config", package: "pkg-config" },
    Program { name: "/usr/include/openssl/ssl.h", package: "libssl-dev" },
    Program { name: "/usr/include/zlib.h", package: "zlib1g-dev" },
    Program { name: "/usr/include/zstd.h", package: "libzstd-dev" },
];

/// The servers that the benchmarks compare neap with, and what builds the others.
pub(crate) const PEERS: [Program; 7] = [
    JAVA,
    MAVEN,
    GO,
    REDIS,
    Program { name: "nats-server", package: "nats-server" },
    NGINX,
    Program { name: "/usr/lib/nginx/modules/ngx_nchan_module.so", package: "libnginx-mod-nchan" },
];

const CENTRIFUGO: &str = "github.com/centrifugal/centrifugo/v6@v6.9.1";

/// Debian installs servers in `/usr/sbin`, which it leaves off the `PATH` of every user but root.
pub(crate) fn extend_path(sh: &Shell) {
    let mut path = sh.var_os("PATH").unwrap_or_default();
    path.push(":/usr/sbin");
    sh.set_var("PATH", path);
}

/// Installs those of `programs` that are not on `PATH`.
pub(crate) fn install(sh: &Shell, programs: impl IntoIterator<Item = Program>) -> Result<()> {
    let (names, packages): (Vec<_>, Vec<_>) = programs
        .into_iter()
        .filter(|program| !program.is_installed(sh))
        .map(|program| (program.name, program.package))
        .unzip();
    if names.is_empty() {
        return Ok(());
    }

    apt_install(sh, &names.join(", "), &packages)
}

/// Installs Debian `packages`. An error calls them `names`.
pub(crate) fn apt_install(sh: &Shell, names: &str, packages: &[&str]) -> Result<()> {
    ensure!(is_on_path(sh, "apt-get"), "not on PATH, and there is no apt to install them: {names}");
    let is_root = cmd!(sh, "id -u").read()? == "0";
    let apt = |args: &[&str]| {
        let env = if is_root { cmd!(sh, "env") } else { cmd!(sh, "sudo env") };
        env.args(["DEBIAN_FRONTEND=noninteractive", "apt-get"]).args(args).run()
    };
    apt(&["update"])
        .and_then(|()| apt(&[&["install", "--yes", "--no-install-recommends"], packages].concat()))
        .with_context(|| format!("cannot install {names}"))
}

/// Finds a program that Debian has no package of, or installs it from conda-forge into `target/`.
pub(crate) fn conda_program(sh: &Shell, name: &str, version: &str) -> Result<PathBuf> {
    conda_program_from(sh, name, &format!("{name}={version}"))
}

/// The same for a program whose package has another name. `package` is `NAME=VERSION`.
pub(crate) fn conda_program_from(sh: &Shell, name: &str, package: &str) -> Result<PathBuf> {
    let find = |name| which::which_in(name, sh.var_os("PATH"), sh.current_dir());
    let home = target_dir(sh).join(name);
    let installed = home.join("bin").join(name);
    if let Ok(program) = find(name) {
        return Ok(program);
    }
    if !installed.exists() {
        let micromamba = find("micromamba")
            .with_context(|| format!("{name} must be on PATH, or micromamba to install it"))?;
        cmd!(sh, "{micromamba} create -qy -p {home} -c conda-forge {package}").run()?;
    }
    Ok(installed)
}

/// Downloads `PATH@VERSION` into Go's cache, without its dependencies, and returns its directory.
pub(crate) fn go_module(sh: &Shell, module: &str) -> Result<PathBuf> {
    // With -json, an error is in the output too.
    let answer = cmd!(sh, "go mod download -json {module}").ignore_status().read()?;
    let answer: Value = serde_json::from_str(&answer).unwrap_or_default();
    let home = answer["Dir"].as_str().map(PathBuf::from);
    home.with_context(|| format!("cannot download {module}: {}", answer["Error"]))
}

/// Builds Centrifugo into `target/go`, and names it in the variable `CENTRIFUGO`.
pub(crate) fn provide_centrifugo(sh: &Shell) -> Result<()> {
    install(sh, [GO])?;
    let home = target_dir(sh).join("go/bin");
    cmd!(sh, "go install {CENTRIFUGO}").env("GOBIN", &home).run()?;
    sh.set_var("CENTRIFUGO", home.join("centrifugo"));
    Ok(())
}

/// Installs all that the benchmarks compare neap with, and tells `neap-bench` where it is.
pub(crate) fn provide_peers(sh: &Shell) -> Result<()> {
    install(sh, PEERS)?;
    sh.set_var("NETTY_CLASS_PATH", class_path(sh, "netty")?);
    provide_centrifugo(sh)
}

/// Downloads the jars that `xtask/maven/NAME.xml` depends on, and returns their paths.
pub(crate) fn class_path(sh: &Shell, name: &str) -> Result<String> {
    let (pom, list) =
        (format!("xtask/maven/{name}.xml"), target_dir(sh).join(format!("{name}.classpath")));
    let flags = ["--batch-mode", "--quiet", "--strict-checksums"];
    let goal = "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:build-classpath";
    cmd!(sh, "mvn {flags...} --file {pom} {goal} -Dmdep.outputFile={list}").run()?;
    Ok(sh.read_file(list)?)
}

fn is_on_path(sh: &Shell, name: &str) -> bool {
    which::which_in(name, sh.var_os("PATH"), sh.current_dir()).is_ok()
}

/// Installs the packages that `xtask/js/package-lock.json` pins, and returns the directory of
/// their programs.
pub(crate) fn npm_packages(sh: &Shell) -> Result<PathBuf> {
    let home = target_dir(sh).join("npm");
    let modules = home.join("node_modules");

    // The stamp is written last, so an interrupted installation is done again.
    let stamp = modules.join(".installed");
    let wanted =
        sh.read_file("xtask/js/package.json")? + &sh.read_file("xtask/js/package-lock.json")?;
    if !sh.read_file(&stamp).is_ok_and(|installed| installed == wanted) {
        sh.create_dir(&home)?;
        sh.copy_file("xtask/js/package.json", &home)?;
        sh.copy_file("xtask/js/package-lock.json", &home)?;
        let _in_home = sh.push_dir(&home);
        cmd!(sh, "npm ci --ignore-scripts --no-audit --no-fund").run()?;
        sh.write_file(&stamp, wanted)?;
    }

    // Node resolves an import only from a `node_modules` beside or above the script.
    let link = sh.current_dir().join("xtask/js/node_modules");
    if !fs::read_link(&link).is_ok_and(|target| target == modules) {
        if link.is_symlink() {
            fs::remove_file(&link)?
        } else {
            sh.remove_path(&link)?
        }
        symlink(&modules, &link).with_context(|| format!("cannot link {}", link.display()))?;
    }
    Ok(modules.join(".bin"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn without_apt_the_missing_programs_are_named() -> Result<()> {
        let sh = Shell::new()?;
        let empty = sh.create_temp_dir()?;
        sh.set_var("PATH", empty.path());

        let error = install(&sh, [NODE, NPM]).unwrap_err().to_string();
        assert!(error.ends_with("no apt to install them: node, npm"), "{error}");
        Ok(())
    }
}
