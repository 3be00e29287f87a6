//! The command line.

mod logging;
mod publish;

use std::fmt::Display;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::ensure;
use clap::{Parser, Subcommand};
use serde_json::value::RawValue;

use crate::gateway::Gateway;
use crate::settings::Settings;

/// The exit code for bad settings, which is also clap's for bad usage.
const BAD_SETTINGS: u8 = 2;

/// An IM gateway whose users never notice a deploy.
#[derive(Debug, Parser)]
#[command(name = "neap-gateway", version)]
struct Cli {
    /// The TOML settings file. Variables such as NEAP_DRAIN__RATE override it
    #[arg(long, global = true, value_name = "FILE")]
    config: Option<PathBuf>,

    /// Start from settings for trying it out: loopback, anonymous clients and a chat page
    #[arg(long, global = true)]
    dev: bool,

    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, Subcommand)]
enum Command {
    /// Run until SIGTERM or SIGINT, then drain
    Serve,
    /// Validate the settings and print the effective ones, with secrets masked
    Check,
    /// Publish to a channel through the API of a running gateway
    Publish {
        /// The channel's name
        channel: String,
        /// The payload, such as '{"text":"hello"}'
        #[arg(allow_negative_numbers = true, value_parser = parse_json)]
        json: Box<RawValue>,
    },
}

/// Runs the `neap-gateway` command with this process's arguments and environment.
///
/// The exit code is 0 on success, 1 after a failure, and 2 for bad usage or settings.
pub fn run_cli() -> ExitCode {
    let cli = Cli::parse();
    let settings = match Settings::load(cli.config.as_deref(), cli.dev) {
        Ok(settings) => settings,
        Err(error) => return fail(error, BAD_SETTINGS.into()),
    };
    let outcome = match cli.command {
        Command::Serve => serve(settings),
        Command::Check => check(&settings),
        Command::Publish { channel, json } => publish::publish(&settings, channel, &json),
    };
    outcome.map_or_else(|error| fail(error, ExitCode::FAILURE), |()| ExitCode::SUCCESS)
}

fn serve(settings: Settings) -> anyhow::Result<()> {
    let log = logging::start(&settings)?;
    let report = Gateway::start(settings)?.wait();
    drop(log);
    // Whoever read the output may have gone with the same Ctrl-C, which is no failure of the drain.
    let _ = writeln!(io::stdout(), "{report}");
    ensure!(report.is_clean(), "a step of the drain did not finish");
    Ok(())
}

fn check(settings: &Settings) -> anyhow::Result<()> {
    for warning in settings.warnings() {
        writeln!(io::stderr(), "warning: {warning}")?;
    }
    Ok(write!(io::stdout(), "{settings}")?)
}

fn parse_json(text: &str) -> Result<Box<RawValue>, String> {
    serde_json::from_str(text).map_err(|error| format!("not JSON: {error}"))
}

fn fail(error: impl Display, code: ExitCode) -> ExitCode {
    let _ = writeln!(io::stderr(), "error: {error:#}");
    code
}
