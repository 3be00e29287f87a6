//! OpenSSL and HAProxy talk to the `whoami` example, which says what it learned of its client.

use std::io::{BufRead, BufReader};
use std::net::TcpListener;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, ensure};
use xshell::{Shell, cmd};

use crate::build::{self, Profile};

/// The client's address. Only a PROXY header can carry it past HAProxy, which uses 127.0.0.1.
const CLIENT: &str = "127.0.0.2";

// Alerts, from RFC 8446, section 6.
const UNKNOWN_CA: u8 = 48;
const NO_APPLICATION_PROTOCOL: u8 = 120;

pub(super) fn check(sh: &Shell) -> Result<()> {
    let whoami = build::binaries(sh, Profile::Debug)?.join("examples/whoami");
    let directory = sh.create_temp_dir()?;
    let _inside = sh.push_dir(directory.path());
    make_certificates(sh)?;

    let direct = Server::whoami(sh, &whoami, None)?;
    for version in ["1.2", "1.3"] {
        let ask = |options, facts| direct.ask(sh, version, options, facts);
        ask("-noservername -verify_hostname a.test", "name=none protocol=none certificates=0")?;
        // OpenSSL sends the authority behind its own certificate.
        ask(
            "-servername b.test -verify_hostname b.test -alpn h2,whoami -cert client.pem",
            "name=b.test protocol=whoami certificates=2",
        )?;
        direct.refuses(sh, version, "-cert stranger.pem", UNKNOWN_CA)?;
        direct.refuses(sh, version, "-alpn h2", NO_APPLICATION_PROTOCOL)?;
    }

    let proxied = Server::whoami(sh, &whoami, Some("--proxy"))?;
    for header in ["send-proxy", "send-proxy-v2"] {
        let haproxy = Server::haproxy(sh, &proxied, header)?;
        haproxy.ask(sh, "1.3", "-servername a.test", "name=a.test protocol=none certificates=0")?;
    }
    Ok(())
}

/// Writes `NAME.pem`, a certificate and its key, for an authority and everybody else.
pub(super) fn make_certificates(sh: &Shell) -> Result<()> {
    const EC: &str = "-newkey ec -pkeyopt ec_paramgen_curve:P-256";
    for (name, options) in [
        ("ca", format!("{EC} -addext basicConstraints=critical,CA:TRUE")),
        ("a.test", format!("{EC} -CA ca.pem")),
        ("b.test", "-newkey rsa:2048 -CA ca.pem".into()),
        ("client", format!("{EC} -CA ca.pem")),
        ("stranger", EC.into()),
    ] {
        let request = cmd!(sh, "openssl req -config /dev/null -x509 -noenc -keyout - -days 1");
        let named =
            ["-subj", &format!("/CN={name}"), "-addext", &format!("subjectAltName=DNS:{name}")];
        let pem = request.args(named).args(options.split(' ')).ignore_stderr().read()?;
        sh.write_file(format!("{name}.pem"), pem)?;
    }
    Ok(())
}

/// A process that listens on loopback until it is dropped.
struct Server {
    process: Child,
    address: String,
}

impl Server {
    fn whoami(sh: &Shell, program: &Path, flag: Option<&str>) -> Result<Self> {
        let command = cmd!(sh, "{program} 127.0.0.1:0 ca.pem a.test.pem b.test.pem {flag...}");
        let process = Command::from(command).stdout(Stdio::piped()).spawn()?;
        let mut server = Self { process, address: String::new() };
        let mut line = String::new();
        BufReader::new(server.process.stdout.as_mut().context("no pipe")?).read_line(&mut line)?;
        let address = line.trim().strip_prefix("listening on ").context("whoami did not start")?;
        server.address = address.into();
        Ok(server)
    }

    /// HAProxy cannot bind port 0, so it gets a listening socket as its standard input.
    fn haproxy(sh: &Shell, backend: &Self, header: &str) -> Result<Self> {
        let config = format!(
            "global
                maxconn 16
            listen front
                mode tcp
                bind fd@0
                timeout connect 60s
                timeout client 60s
                timeout server 60s
                server whoami {} source 127.0.0.1 {header}\n",
            backend.address
        );
        sh.write_file("haproxy.cfg", config)?;
        let listener = TcpListener::bind("127.0.0.1:0")?;
        let address = listener.local_addr()?.to_string();
        eprintln!("HAProxy on {address}, with {header}");
        let mut command = Command::from(cmd!(sh, "haproxy -db -f haproxy.cfg"));
        Ok(Self { process: command.stdin(OwnedFd::from(listener)).spawn()?, address })
    }

    /// Expects a verified server that knows the client's address and `facts`, and closes cleanly.
    fn ask(&self, sh: &Shell, version: &str, options: &str, facts: &str) -> Result<()> {
        let (succeeded, log) = self.s_client(sh, version, options)?;
        ensure!(succeeded, "openssl failed:\n{log}");
        let is_answer = |line: &str| line.starts_with(&format!("you are {CLIENT}:"));
        let answer = log.lines().find(|line| is_answer(line) && line.ends_with(facts));
        eprintln!("{}", answer.with_context(|| format!("expected {CLIENT} and {facts}:\n{log}"))?);
        let close_notify = format!("<<< TLS {version}, Alert [length 0002], warning close_notify");
        ensure!(log.contains(&close_notify), "no close_notify:\n{log}");
        Ok(())
    }

    fn refuses(&self, sh: &Shell, version: &str, options: &str, alert: u8) -> Result<()> {
        let (_, log) = self.s_client(sh, version, options)?;
        let is_refused =
            log.contains(&format!("SSL alert number {alert}\n")) && !log.contains("you are");
        ensure!(is_refused, "expected the alert {alert}:\n{log}");
        Ok(())
    }

    /// Whether `openssl s_client` succeeded, and all that it printed.
    fn s_client(&self, sh: &Shell, version: &str, options: &str) -> Result<(bool, String)> {
        let command = cmd!(sh, "timeout 60 openssl s_client -quiet -msg -bind {CLIENT}:0")
            .args(["-CAfile", "ca.pem", "-verify_return_error", "-connect", &self.address])
            .arg(format!("-tls{}", version.replace('.', "_")))
            .args(options.split(' '));
        eprintln!("$ {command}");
        let output = command.ignore_status().output()?;
        let log = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        Ok((output.status.success(), log))
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        _ = self.process.kill();
        _ = self.process.wait();
    }
}
