//! Logs go to standard error through a thread of their own, so a stuck reader stalls no loop.

use std::io::{self, IsTerminal};

use tracing::level_filters::LevelFilter;
use tracing_appender::non_blocking::{NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::prelude::*;
use tracing_subscriber::{Registry, fmt, reload};

use crate::settings::{LogFormat, LogLevel, Settings};

/// Lines that may wait to be written. Further ones are dropped.
const BACKLOG: usize = 4096;

/// Changes the level of a log that runs.
pub(super) struct LevelSwitch(reload::Handle<LevelFilter, Registry>);

impl LevelSwitch {
    pub(super) fn set(&self, level: LogLevel) {
        // It fails only if the subscriber has been dropped, which the global one never is.
        _ = self.0.reload(filter(level));
    }
}

/// Dropping the guard writes what is left.
pub(super) fn start(settings: &Settings) -> anyhow::Result<(WorkerGuard, LevelSwitch)> {
    let (writer, guard) = NonBlockingBuilder::default()
        .buffered_lines_limit(BACKLOG)
        .lossy(true)
        .thread_name("neap-log")
        .finish(io::stderr());
    let (level, switch) = reload::Layer::new(filter(settings.log_level));
    let lines = fmt::layer().with_writer(writer).with_target(false);
    let lines = match settings.log_format {
        LogFormat::Text if io::stderr().is_terminal() => lines.boxed(),
        LogFormat::Text => lines.with_ansi(false).boxed(),
        LogFormat::Json => lines.json().flatten_event(true).boxed(),
    };
    tracing_subscriber::registry().with(level).with(lines).try_init()?;
    Ok((guard, LevelSwitch(switch)))
}

fn filter(level: LogLevel) -> LevelFilter {
    match level {
        LogLevel::Error => LevelFilter::ERROR,
        LogLevel::Warn => LevelFilter::WARN,
        LogLevel::Info => LevelFilter::INFO,
        LogLevel::Debug => LevelFilter::DEBUG,
        LogLevel::Trace => LevelFilter::TRACE,
    }
}
