//! A server that a benchmark or a drill has started.

use std::io::{self, BufRead, BufReader};
use std::net::SocketAddr;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};

/// How long to wait for something that should be immediate, on a machine that may be overloaded.
pub(crate) const WAIT_LIMIT: Duration = Duration::from_secs(30);

/// Polls `is_done`, and returns whether it came true within `limit`.
pub(crate) fn wait_for(limit: Duration, mut is_done: impl FnMut() -> Result<bool>) -> Result<bool> {
    let deadline = Instant::now() + limit;
    while !is_done()? {
        if Instant::now() > deadline {
            return Ok(false);
        }
        thread::sleep(Duration::from_millis(20));
    }
    Ok(true)
}

/// A child process and its output. Dropping it kills the process.
pub(crate) struct Process {
    child: Child,
    lines: Receiver<String>,
    log: Vec<String>,
}

impl Process {
    pub(crate) fn spawn(mut command: Command) -> Result<Self> {
        let (reader, writer) = io::pipe()?;
        command.stdin(Stdio::null()).stdout(writer.try_clone()?).stderr(writer);
        let child = command
            .spawn()
            .with_context(|| format!("cannot start {}", command.get_program().display()))?;

        let (sender, lines) = mpsc::channel();
        thread::spawn(move || {
            BufReader::new(reader).lines().map_while(Result::ok).try_for_each(|l| sender.send(l))
        });
        Ok(Self { child, lines, log: Vec::new() })
    }

    pub(crate) fn id(&self) -> u32 {
        self.child.id()
    }

    /// Waits for a line of output that has an address and all of `words`.
    pub(crate) fn logged_address(&mut self, words: &[&str]) -> Result<SocketAddr> {
        self.logged(|line| {
            let has_words = words.iter().all(|word| line.contains(word));
            line.split([' ', '=', '/']).find_map(|word| word.parse().ok()).filter(|_| has_words)
        })
    }

    /// Waits for a line of output in which `find` finds something.
    pub(crate) fn logged<T>(&mut self, find: impl Fn(&String) -> Option<T>) -> Result<T> {
        let deadline = Instant::now() + WAIT_LIMIT;
        loop {
            if let Some(found) = self.log.iter().find_map(&find) {
                return Ok(found);
            }
            match self.lines.recv_timeout(deadline.saturating_duration_since(Instant::now())) {
                Ok(line) => self.log.push(line),
                Err(_) => bail!("the server did not start; it printed:\n{}", self.log.join("\n")),
            }
        }
    }

    /// Takes the lines that have come since the last call.
    pub(crate) fn new_lines(&mut self) -> Vec<String> {
        self.lines.try_iter().collect()
    }

    /// Returns `None` if the process still runs at `deadline`.
    pub(crate) fn wait_until(&mut self, deadline: Instant) -> Result<Option<ExitStatus>> {
        loop {
            let status = self.child.try_wait()?;
            if status.is_some() || Instant::now() >= deadline {
                return Ok(status);
            }
            thread::sleep(Duration::from_millis(5));
        }
    }

    pub(crate) fn kill(&mut self) {
        // Either call fails only when the process has already gone.
        _ = self.child.kill();
        _ = self.child.wait();
    }

    /// Kills the process if it still runs, and returns all that it printed.
    pub(crate) fn into_log(mut self) -> String {
        self.kill();
        self.log.extend(&self.lines);
        self.log.join("\n")
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}
