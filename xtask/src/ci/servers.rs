//! Starts servers on loopback for a check, and talks to them.

use std::fs::{self, File};
use std::io::{self, Write};
use std::net::{SocketAddr, TcpListener, TcpStream, ToSocketAddrs};
use std::path::Path;
use std::process::{Child, Command};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

const PATIENCE: Duration = Duration::from_secs(60);

/// A process that is killed when this is dropped.
pub(super) struct Running(pub(super) Child);

impl Running {
    /// Waits until `is_ready`. The output goes to `log`, and into the error if the start fails.
    pub(super) fn start(
        mut command: Command,
        log: &Path,
        is_ready: impl Fn() -> bool,
    ) -> Result<Self> {
        let file = File::create(log)?;
        let mut process = Self(command.stdout(file.try_clone()?).stderr(file).spawn()?);
        let mut has_started = false;
        eventually(|| {
            has_started = is_ready();
            has_started || !matches!(process.0.try_wait(), Ok(None))
        });
        let program = command.get_program().display();
        ensure!(has_started, "{program} did not become ready:\n{}", fs::read_to_string(log)?);
        Ok(process)
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

/// Whether `condition` comes true in time.
pub(super) fn eventually(mut condition: impl FnMut() -> bool) -> bool {
    let deadline = Instant::now() + PATIENCE;
    while !condition() {
        if Instant::now() > deadline {
            return false;
        }
        thread::sleep(Duration::from_millis(200));
    }
    true
}

/// For a program that does not say which port it has got for port 0.
pub(super) fn free_address() -> Result<SocketAddr> {
    Ok(TcpListener::bind("127.0.0.1:0")?.local_addr()?)
}

/// Returns the status and the body.
pub(super) fn get(address: impl ToSocketAddrs, path: &str) -> Result<(u16, String)> {
    let mut server = TcpStream::connect(address)?;
    server.set_read_timeout(Some(PATIENCE))?;
    server.write_all(format!("GET {path} HTTP/1.0\r\nHost: localhost\r\n\r\n").as_bytes())?;
    let response = io::read_to_string(server)?;
    let answer = response
        .split_once("\r\n\r\n")
        .and_then(|(head, body)| Some((head.split(' ').nth(1)?.parse().ok()?, body.to_owned())));
    answer.with_context(|| format!("{path} gave no answer"))
}
