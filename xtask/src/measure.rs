//! `cargo xtask bench` and `cargo xtask drill`, which run `neap-bench` in a release build.

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::build::{self, Profile};
use crate::{queues, releases, tools};

pub(crate) fn bench(sh: &Shell, args: &[String]) -> Result<()> {
    tools::extend_path(sh);
    tools::provide_peers(sh)?;
    install_queues_if_named(sh, args)?;
    let bench = build::binaries(sh, Profile::Release)?.join("neap-bench");
    let mut command = cmd!(sh, "{bench} bench {args...}");
    if needs_released_gateway(args) {
        let released = releases::latest(sh)?.gateway(sh, Profile::Release)?;
        command = command.arg("--released").arg(released);
    }
    Ok(command.quiet().run()?)
}

fn install_queues_if_named(sh: &Shell, args: &[String]) -> Result<()> {
    if args.iter().any(|arg| arg == "queues") { queues::install(sh) } else { Ok(()) }
}

/// Whether the row `released` may run, and `args` name no gateway for it.
fn needs_released_gateway(args: &[String]) -> bool {
    let may_run_all_rows = args.first().is_none_or(|first| first.starts_with('-'));
    (may_run_all_rows || args.iter().any(|arg| arg == "released"))
        && !args.iter().any(|arg| arg.starts_with("--released") || arg == "--help" || arg == "-h")
}

/// Whether `args` select the restart drill, which is the default, or the upgrade drill.
fn has_sdk_clients(args: &[String]) -> bool {
    args.first().is_none_or(|it| it.starts_with('-') || it == "restart" || it == "upgrade")
}

pub(crate) fn drill(sh: &Shell, args: &[String]) -> Result<()> {
    tools::extend_path(sh);
    tools::install(sh, [tools::REDIS, tools::HAPROXY])?;
    install_queues_if_named(sh, args)?;
    if args.iter().any(|arg| arg.contains("centrifugo")) {
        tools::provide_centrifugo(sh)?;
    }
    if has_sdk_clients(args) {
        tools::install(sh, [tools::NODE, tools::NPM])?;
        tools::npm_packages(sh)?;
    }
    let bench = build::binaries(sh, Profile::Release)?.join("neap-bench");
    Ok(cmd!(sh, "{bench} drill {args...}").quiet().run()?)
}
