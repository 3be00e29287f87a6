//! Logs go to standard error through a thread of their own, so a stuck reader stalls no loop.

use std::io::{self, IsTerminal};

use tracing::Level;
use tracing_appender::non_blocking::{NonBlockingBuilder, WorkerGuard};

use crate::settings::{LogFormat, LogLevel, Settings};

/// Lines that may wait to be written. Further ones are dropped.
const BACKLOG: usize = 4096;

/// Dropping the guard writes what is left.
pub(super) fn start(settings: &Settings) -> anyhow::Result<WorkerGuard> {
    let (writer, guard) = NonBlockingBuilder::default()
        .buffered_lines_limit(BACKLOG)
        .lossy(true)
        .thread_name("neap-log")
        .finish(io::stderr());
    let level = match settings.log_level {
        LogLevel::Error => Level::ERROR,
        LogLevel::Warn => Level::WARN,
        LogLevel::Info => Level::INFO,
        LogLevel::Debug => Level::DEBUG,
        LogLevel::Trace => Level::TRACE,
    };
    let logs =
        tracing_subscriber::fmt().with_writer(writer).with_max_level(level).with_target(false);
    match settings.log_format {
        LogFormat::Text if io::stderr().is_terminal() => logs.try_init(),
        LogFormat::Text => logs.with_ansi(false).try_init(),
        LogFormat::Json => logs.json().flatten_event(true).try_init(),
    }
    .map_err(anyhow::Error::from_boxed)?;
    Ok(guard)
}
