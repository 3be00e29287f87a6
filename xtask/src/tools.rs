//! Installs what the checks need, through apt, micromamba, npm, Go and Maven.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;
use xshell::{Shell, cmd};

use crate::build::target_dir;

/// A program that a check runs, or the path of a library.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Program {
    name: &'static str,
    source: Source,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Source {
    /// The name of a Debian package.
    Apt(&'static str),
    /// Debian's package is too old, so conda-forge's is used unless this version or a later one is on `PATH`.
    Conda { package: &'static str, version_flag: &'static str, version: &'static str },
    /// The user has to install it, as this page describes.
    Manual(&'static str),
}

impl Program {
    const fn apt(name: &'static str, package: &'static str) -> Self {
        Self { name, source: Source::Apt(package) }
    }

    fn is_installed(self, sh: &Shell) -> bool {
        let name = self.name;
        match self.source {
            Source::Conda { version_flag, version, .. } => {
                let found = cmd!(sh, "{name} {version_flag}").ignore_stderr().read();
                found.is_ok_and(|found| numbers(&found) >= numbers(version))
            }
            _ if name.starts_with('/') => sh.path_exists(name),
            _ => is_on_path(sh, name),
        }
    }
}

fn numbers(version: &str) -> Vec<u32> {
    version.split(|it: char| !it.is_ascii_digit()).filter_map(|it| it.parse().ok()).collect()
}

pub(crate) const NODE: Program = Program {
    name: "node",
    source: Source::Conda { package: "nodejs", version_flag: "--version", version: "20" },
};
pub(crate) const NPM: Program = Program::apt("npm", "npm");
pub(crate) const MICROMAMBA: Program =
    Program { name: "micromamba", source: Source::Manual("https://mamba.readthedocs.io") };
pub(crate) const CHROMIUM: Program = Program::apt("chromium", "chromium");
pub(crate) const GO: Program = Program {
    name: "go",
    source: Source::Conda { package: "go-nocgo", version_flag: "version", version: "1.26" },
};
pub(crate) const PYTHON: Program = Program::apt("python3", "python3");
pub(crate) const LUACHECK: Program = Program::apt("luacheck", "lua-check");
pub(crate) const OPENSSL: Program = Program::apt("openssl", "openssl");
pub(crate) const HAPROXY: Program = Program::apt("haproxy", "haproxy");
pub(crate) const NGINX: Program = Program::apt("nginx", "nginx");
pub(crate) const PROMTOOL: Program = Program::apt("promtool", "prometheus");
pub(crate) const SYSTEMD: Program = Program::apt("systemd-analyze", "systemd");
pub(crate) const REDIS: Program = Program::apt("redis-server", "redis-server");
pub(crate) const POSTGRES: Program = Program::apt("/usr/lib/postgresql", "postgresql");
pub(crate) const JAVA: Program = Program::apt("javac", "default-jdk-headless");
pub(crate) const MAVEN: Program = Program::apt("mvn", "maven");
pub(crate) const CHECKSTYLE: Program = Program::apt("checkstyle", "checkstyle");

/// What the feature `kafka` needs to build librdkafka.
pub(crate) const KAFKA_BUILD: [Program; 7] = [
    Program::apt("cmake", "cmake"),
    Program::apt("make", "make"),
    Program::apt("c++", "g++"),
    Program::apt("pkg-config", "pkg-config"),
    Program::apt("/usr/include/openssl/ssl.h", "libssl-dev"),
    Program::apt("/usr/include/zlib.h", "zlib1g-dev"),
    Program::apt("/usr/include/zstd.h", "libzstd-dev"),
];

/// The servers that the benchmarks compare neap with, and what builds the others.
pub(crate) const PEERS: [Program; 7] = [
    JAVA,
    MAVEN,
    GO,
    REDIS,
    Program::apt("nats-server", "nats-server"),
    NGINX,
    Program::apt("/usr/lib/nginx/modules/ngx_nchan_module.so", "libnginx-mod-nchan"),
];

const CENTRIFUGO: &str = "github.com/centrifugal/centrifugo/v6@v6.9.1";

/// Debian installs servers in `/usr/sbin`, which it leaves off the `PATH` of every user but root.
pub(crate) fn extend_path(sh: &Shell) {
    let mut path = sh.var_os("PATH").unwrap_or_default();
    path.push(":/usr/sbin");
    sh.set_var("PATH", path);
}

/// Installs those of `programs` that are missing. It first names any that it cannot install.
pub(crate) fn install(sh: &Shell, programs: impl IntoIterator<Item = Program>) -> Result<()> {
    let mut missing: Vec<_> = programs.into_iter().filter(|it| !it.is_installed(sh)).collect();
    if missing.iter().any(|it| matches!(it.source, Source::Conda { .. })) {
        missing.extend((!MICROMAMBA.is_installed(sh)).then_some(MICROMAMBA));
    }
    for Program { name, source } in &missing {
        if let Source::Manual(page) = source {
            bail!("install {name} first; see {page}. It and apt then install the other tools");
        }
    }
    for Program { name, source } in &missing {
        if let Source::Conda { package, version, .. } = source {
            let home = conda_install(sh, name, &format!("{package}={version}"))?;
            let mut path = home.into_os_string();
            path.extend([":".into(), sh.var_os("PATH").unwrap_or_default()]);
            sh.set_var("PATH", path);
        }
    }

    // Node has brought npm along, if it came from conda-forge.
    missing.retain(|it| !it.is_installed(sh));
    let from_apt = |Program { name, source }| match source {
        Source::Apt(package) => Some((name, package)),
        _ => None,
    };
    let (names, packages): (Vec<_>, Vec<_>) = missing.into_iter().filter_map(from_apt).unzip();
    if names.is_empty() { Ok(()) } else { apt_install(sh, &names.join(", "), &packages) }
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
    match which::which_in(name, sh.var_os("PATH"), sh.current_dir()) {
        Ok(program) => Ok(program),
        Err(_) => Ok(conda_install(sh, name, package)?.join(name)),
    }
}

/// Returns the directory that has the program `name`.
fn conda_install(sh: &Shell, name: &str, package: &str) -> Result<PathBuf> {
    let home = target_dir(sh).join("conda").join(name);
    if !home.join("bin").join(name).exists() {
        install(sh, [MICROMAMBA])?;
        cmd!(sh, "micromamba create -qy -p {home} -c conda-forge {package}").run()?;
    }
    Ok(home.join("bin"))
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

        let error = install(&sh, [REDIS, NPM]).unwrap_err().to_string();
        assert!(error.ends_with("no apt to install them: redis-server, npm"), "{error}");
        let error = install(&sh, [REDIS, NODE]).unwrap_err().to_string();
        assert!(error.starts_with("install micromamba first"), "{error}");
        Ok(())
    }

    #[test]
    fn versions_are_compared_by_their_numbers() {
        assert!(numbers("go version go1.26.8 linux/amd64") >= numbers("1.26"));
        assert!(numbers("go version go1.9.30 linux/amd64") < numbers("1.26"));
        assert!(numbers("v18.20.4") < numbers("20"));
    }
}
