//! The commands and options, and their help.

use std::path::PathBuf;

use clap::{CommandFactory, Parser, Subcommand, ValueHint};
use clap_complete::Shell;
use serde_json::value::RawValue;

use super::{drain, shed, token, trace};

const NAME: &str = "neap-gateway";

const EPILOGUE: &str = "\
To try it, run `neap-gateway serve --dev` and open http://127.0.0.1:8000/ in two tabs.

`publish`, `status`, `trace`, `drain`, `shed` and `upgrade` find the running gateway by api.address and api.key, so \
give them its settings.

The exit code is 0 on success, 1 after a failure, and 2 for bad usage or settings.";

const SIGNALS: &str = "\
Signals:
  SIGTERM, SIGINT  Drain, then exit
  SIGHUP           Reload certificates, secrets, channels and the log level
  SIGUSR2          Upgrade in place, as `neap-gateway upgrade` does";

/// An IM gateway whose users never notice a deploy.
#[derive(Debug, Parser)]
#[command(name = NAME, version, after_help = EPILOGUE)]
pub(super) struct Cli {
    /// The TOML settings file. Variables such as NEAP_DRAIN__RATE override it
    #[arg(long, global = true, help_heading = "Settings")]
    #[arg(value_name = "FILE", value_hint = ValueHint::FilePath)]
    pub(super) config: Option<PathBuf>,

    /// Start from settings for trying it out: loopback, anonymous clients and a chat page
    #[arg(long, global = true, help_heading = "Settings")]
    pub(super) dev: bool,

    #[command(subcommand)]
    pub(super) command: Command,
}

#[derive(Debug, Subcommand)]
pub(super) enum Command {
    /// Run the gateway until it is told to drain
    #[command(after_help = SIGNALS)]
    Serve {
        /// Take the connections over from the gateway that owns data_dir, if one does
        #[arg(long)]
        takeover: bool,
    },
    /// Validate the settings and print the effective ones, with secrets masked
    Check {
        /// Try Redis, the backend and each queue instead, and say what is wrong
        #[arg(long)]
        connect: bool,
    },
    /// Print settings that behave like a configuration of Centrifugo 6 with its CENTRIFUGO_ variables
    Import {
        /// Centrifugo's file, in JSON, YAML or TOML
        #[arg(value_hint = ValueHint::FilePath)]
        file: PathBuf,
    },
    /// Print a connection token, signed with auth.hmac_secret
    Token(token::Request),
    /// Publish to a channel through the API of a running gateway
    Publish {
        /// The channel's name
        channel: String,
        /// The payload, such as '{"text":"hello"}'
        #[arg(allow_negative_numbers = true, value_parser = parse_json)]
        json: Box<RawValue>,
    },
    /// Show the state of a running gateway
    Status,
    /// Show what happens to a user or a channel on every node, until Ctrl-C
    Trace(trace::Request),
    /// Drain a running gateway, and show its progress until it has stopped
    Drain(drain::Request),
    /// Move some clients off a running gateway at the drain's pace, to even out a cluster
    Shed(shed::Request),
    /// Have a running gateway start its binary again and hand over its connections
    Upgrade,
    /// Print a script with which a shell completes these commands
    #[command(after_help = "For example, in bash: source <(neap-gateway completions bash)")]
    Completions {
        /// The shell that will run it
        shell: Shell,
    },
}

impl Cli {
    /// Made in memory, since the generator panics if a write fails.
    pub(super) fn completions(shell: Shell) -> Vec<u8> {
        let mut script = Vec::new();
        clap_complete::generate(shell, &mut Self::command(), NAME, &mut script);
        script
    }
}

fn parse_json(text: &str) -> Result<Box<RawValue>, String> {
    serde_json::from_str(text).map_err(|error| format!("not JSON: {error}"))
}
