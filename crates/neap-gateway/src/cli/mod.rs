//! The command line.

mod arguments;
mod drain;
mod import;
mod logging;
mod pinning;
mod publish;
mod remote;
mod shed;
mod signals;
mod status;
mod token;
mod trace;
mod upgrade;

use std::fmt::Display;
use std::io::{self, Write};
use std::process::ExitCode;
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use clap::Parser;

use self::arguments::{Cli, Command};
use crate::api::Outcome;
use crate::node::upgrade::Launcher;
use crate::node::{self, Parts, Upgrades, systemd};
use crate::settings::{Settings, SettingsError, Source};

/// The exit code for bad settings, which is also clap's for bad usage.
const BAD_SETTINGS: u8 = 2;

/// The longest that the exit waits for one write to standard output or error.
const EXIT_WRITE_TIMEOUT: Duration = Duration::from_secs(2);

/// Runs the `neap-gateway` command with this process's arguments and environment.
///
/// Call it before any thread starts: `serve` takes systemd's `LISTEN_FDS` out of the environment.
///
/// The exit code is 0 on success, 1 after a failure, and 2 for bad usage or settings.
pub fn run_cli() -> ExitCode {
    run(Cli::parse()).unwrap_or_else(|error| {
        let code =
            if error.is::<SettingsError>() { BAD_SETTINGS.into() } else { ExitCode::FAILURE };
        fail(error, code)
    })
}

fn run(cli: Cli) -> anyhow::Result<ExitCode> {
    let source = Source { file: cli.config, dev: cli.dev, ..Source::default() };
    match cli.command {
        Command::Serve { takeover } => return serve(source.load()?, source, takeover),
        Command::Check { connect } => check(&source.load()?, connect)?,
        Command::Import { file } => import::import(&file)?,
        Command::Token(request) => token::token(&source.load()?, request)?,
        Command::Publish { channel, json } => publish::publish(&source.load()?, channel, &json)?,
        Command::Status => status::status(&source.load()?)?,
        Command::Trace(request) => trace::trace(&source.load()?, request)?,
        Command::Drain(request) => drain::drain(&source.load()?, request)?,
        Command::Shed(request) => shed::shed(&source.load()?, request)?,
        Command::Upgrade => upgrade::upgrade(&source.load()?)?,
        Command::Completions { shell } => io::stdout().write_all(&Cli::completions(shell))?,
    }
    Ok(ExitCode::SUCCESS)
}

fn serve(settings: Settings, source: Source, takeover: bool) -> anyhow::Result<ExitCode> {
    let passed = systemd::PassedSockets::receive(&settings)?;
    let (log, log_level) = logging::start(&settings)?;
    let (signals, launcher) = (signals::OperatorSignals::catch()?, Launcher::new(&source));
    let upgrades =
        if takeover { Upgrades::TakesOver(launcher) } else { Upgrades::HandsOver(launcher) };
    let (server, outcome) = (neap::Server::builder().drain_on_signals(), Arc::<Outcome>::default());
    let parts = Parts { server, outcome: Some(Arc::clone(&outcome)), ..Parts::default() };
    let (node, server) = node::start(passed, settings, parts, upgrades)?;
    signals.handle(Arc::downgrade(&node), source, log_level)?;
    drop(node);
    systemd::announce_ready();
    let report = node::wait(server);
    outcome.tell(&report);
    let is_clean = report.is_clean();

    // Three writes may each meet a full pipe, and the last quarter is for exiting.
    let timeout =
        (report.totals.deadline.saturating_sub(report.totals.elapsed) / 4).min(EXIT_WRITE_TIMEOUT);
    within(timeout, move || drop(log));
    // Whoever read the output may have gone with the same Ctrl-C, which is no failure of the drain.
    within(timeout, move || _ = writeln!(io::stdout(), "{report}"));
    if is_clean {
        return Ok(ExitCode::SUCCESS);
    }
    within(timeout, || _ = fail("a step of the drain did not finish", ExitCode::FAILURE));
    Ok(ExitCode::FAILURE)
}

/// Runs `write` on a thread of its own, which is left behind if it takes too long.
fn within(timeout: Duration, write: impl FnOnce() + Send + 'static) {
    let (running, ended) = mpsc::channel::<()>();
    let _ = thread::Builder::new().name("neap-exit".into()).spawn(move || {
        write();
        drop(running);
    });
    let _ = ended.recv_timeout(timeout);
}

fn check(settings: &Settings, connect: bool) -> anyhow::Result<()> {
    node::check(settings)?;
    for warning in settings.warnings() {
        writeln!(io::stderr(), "warning: {warning}")?;
    }
    if !connect {
        return Ok(write!(io::stdout(), "{settings}")?);
    }
    let outcomes = node::probe(settings)?;
    for (name, outcome) in &outcomes {
        match outcome {
            Ok(()) => writeln!(io::stdout(), "ok      {name}")?,
            Err(error) => writeln!(io::stdout(), "FAILED  {name}: {error:#}")?,
        }
    }
    if outcomes.is_empty() {
        writeln!(io::stdout(), "these settings name no Redis, backend or queue")?;
    }
    let failed = outcomes.iter().filter(|(_, outcome)| outcome.is_err()).count();
    anyhow::ensure!(failed == 0, "{failed} of {} cannot be used", outcomes.len());
    Ok(())
}

fn fail(error: impl Display, code: ExitCode) -> ExitCode {
    let _ = writeln!(io::stderr(), "error: {error:#}");
    code
}
