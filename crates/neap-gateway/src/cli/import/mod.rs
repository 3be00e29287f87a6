//! `import`, which turns a configuration of Centrifugo 6 into settings that behave the same.
//!
//! Each part takes the keys that it understands out of the [`Config`]. A key that is left over may
//! forbid something, so no settings are printed until there is none.

mod backend;
mod channels;
mod config;
mod consumers;
mod engine;
mod leftovers;
mod output;
mod server;
mod tokens;
mod transports;

use std::io::{self, Write};
use std::path::Path;
use std::{env, fs};

use anyhow::ensure;

use crate::settings::Settings;
use config::Config;
use output::Output;

pub(super) fn import(path: &Path) -> anyhow::Result<()> {
    let variables = env::vars_os().filter_map(|(name, value)| {
        Some((name.into_string().ok()?, value.to_string_lossy().into()))
    });
    let (mut config, mut output) = (Config::read(path, variables)?, Output::default());
    // This comes first, because some of these sections' variables begin like those of another.
    leftovers::refuse_missing_features(&mut config);
    refuse_unloaded_variables(&mut config);
    server::carry(&mut config, &mut output);
    tokens::carry(&mut config, &mut output);
    engine::carry(&mut config, &mut output);
    consumers::carry(&mut config, &mut output);
    let mut proxies = backend::Proxies::default();
    channels::carry(&mut config, &mut output, &mut proxies);
    proxies.carry(&mut config, &mut output);

    let (text, mut problems) = (output.to_string(), leftovers::problems(config));
    if let Err(error) = Settings::from_text(&text) {
        problems.push(format!("the result would not be valid: {error}"));
    }
    ensure!(
        problems.is_empty(),
        "these cannot be carried over, so nothing was printed:\n  {}\n\
         Change or remove them in a copy of the file, and import that.",
        problems.join("\n  ")
    );
    Ok(io::stdout().write_all(text.as_bytes())?)
}

/// Centrifugo also loads `.env` from its working directory, and that may forbid something.
fn refuse_unloaded_variables(config: &mut Config) {
    let text = fs::read(".env").unwrap_or_default();
    for line in String::from_utf8_lossy(&text).lines() {
        let line = line.trim_start_matches('\u{feff}').trim().trim_start_matches("export").trim();
        let name = line.split(['=', ':', ' ']).next().unwrap_or_default();
        if name.starts_with("CENTRIFUGO_") && env::var_os(name).is_none() {
            config.refuse(name, "is only in .env; load that first, as with `set -a; . ./.env`");
        }
    }
}
