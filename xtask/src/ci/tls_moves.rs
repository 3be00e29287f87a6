//! A connection from each TLS library lives through hand-overs and key updates, with each cipher.
//!
//! Every client is a program that sends the lines of its input, and prints the answers.

use std::io::{self, BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use xshell::{Cmd, Shell, cmd};

use super::{interop, java, javascript};
use crate::build::{self, Profile};
use crate::tools;

const CIPHERS: [&str; 3] =
    ["TLS13_AES_128_GCM_SHA256", "TLS13_AES_256_GCM_SHA384", "TLS13_CHACHA20_POLY1305_SHA256"];

const TIMEOUT: Duration = Duration::from_secs(60);

struct Client<'a> {
    name: &'static str,
    command: &'a dyn Fn(&str) -> Cmd<'a>,
    /// Whether the line `K` has it begin a key update.
    updates_keys: bool,
}

pub(super) fn check(sh: &Shell) -> Result<()> {
    tools::npm_packages(sh)?;
    let bench = build::binaries(sh, Profile::Debug)?.join("neap-bench");
    let (root, directory) = (sh.current_dir(), sh.create_temp_dir()?);
    let (go, java) = (directory.path().join("tlsrelay"), root.join(java::TLS_RELAY));
    cmd!(sh, "go build -C xtask/go -o {go} ./tlsrelay").run()?;
    let (relay, chromium) = (root.join("xtask/js/drill/tls_relay.js"), javascript::chromium(sh)?);
    let _inside = sh.push_dir(directory.path());
    interop::make_certificates(sh)?;
    // Java reads no file that also holds a key.
    cmd!(sh, "openssl x509 -in ca.pem -out root.pem").run()?;

    let client = |name, command, updates_keys| Client { name, command, updates_keys };
    for client in [
        client(
            "OpenSSL",
            &|at| cmd!(sh, "openssl s_client -CAfile root.pem -verify_return_error -connect {at}"),
            true,
        ),
        client("Go", &|at| cmd!(sh, "{go} {at} root.pem"), false),
        client("Java", &|at| cmd!(sh, "java {java} {at} root.pem"), true),
        client("rustls", &|at| cmd!(sh, "{bench} tls-echo client {at} root.pem"), true),
        client("Chromium", &|at| cmd!(sh, "node {relay} {chromium} {at}"), false),
    ] {
        for cipher in CIPHERS {
            let name = format!("{} with {cipher}", client.name);
            try_client(sh, &bench, &client, cipher).with_context(|| name.clone())?;
            eprintln!("{name}: moved four times, also after key updates");
        }
    }
    Ok(())
}

fn try_client(sh: &Shell, bench: &Path, client: &Client, cipher: &str) -> Result<()> {
    let websocket = (client.name == "Chromium").then_some("--websocket");
    let serve = |option: Option<&str>| {
        Running::start(cmd!(
            sh,
            "{bench} tls-echo server a.test.pem socket {cipher} {websocket...} {option...}"
        ))
    };
    let mut server = serve(None)?;
    let relay = Running::start((client.command)(&server.find("listening on ")?))?;
    let mut talk = Talk { relay, count: 0 };
    talk.ask_twice(server.child.id())?;

    // Each server prints the hashes of the secrets that it has been given.
    let mut upgrade = |talk: &mut Talk, option| -> Result<(Vec<String>, u32)> {
        let successor = serve(option)?;
        let keys = successor.find("keys ")?.split(' ').map(String::from).collect();
        successor.find("listening on ")?;
        server = successor;
        talk.ask_twice(server.child.id()).map(|()| (keys, server.child.id()))
    };
    let (first, _) = upgrade(&mut talk, None)?;
    let (unchanged, _) = upgrade(&mut talk, Some("--update-keys"))?;
    ensure!(unchanged == first, "the keys changed by themselves");
    let (second, process) = upgrade(&mut talk, None)?;
    if client.updates_keys {
        talk.update_keys(client)?;
        talk.ask_twice(process)?;
    }
    let (third, _) = upgrade(&mut talk, None)?;
    let both_differ = |a: &[String], b: &[String]| a[0] != b[0] && a[1] != b[1];
    ensure!(both_differ(&first, &second), "the server's key update did not change both keys");
    ensure!(
        both_differ(&second, &third) == client.updates_keys,
        "the client's key update did not change both keys"
    );
    talk.relay.finish()
}

struct Talk {
    relay: Running,
    count: u32,
}

impl Talk {
    /// A client may keep its answer to a key update until it sends its next message.
    fn ask_twice(&mut self, server: u32) -> Result<()> {
        for _ in 0..2 {
            self.count += 1;
            self.relay.send("hello")?;
            let (answer, expected) =
                (self.relay.find("answer ")?, format!("{} to hello from {server}", self.count));
            ensure!(answer == expected, "the answer was {answer:?}, not {expected:?}");
        }
        Ok(())
    }

    fn update_keys(&mut self, client: &Client) -> Result<()> {
        self.relay.send("K")?;
        // OpenSSL drops whatever it reads together with a command.
        if client.name == "OpenSSL" {
            self.relay.find("KEYUPDATE")?;
        }
        Ok(())
    }
}

/// A process and the lines that it prints. It is killed when this is dropped.
struct Running {
    child: Child,
    lines: Receiver<String>,
}

impl Running {
    fn start(command: Cmd) -> Result<Self> {
        let ((reader, writer), (sender, lines)) = (io::pipe()?, mpsc::channel());
        let child = Command::from(command)
            .stdin(Stdio::piped())
            .stdout(writer.try_clone()?)
            .stderr(writer)
            .spawn()?;
        thread::spawn(move || {
            BufReader::new(reader).lines().map_while(Result::ok).try_for_each(|it| sender.send(it))
        });
        Ok(Self { child, lines })
    }

    fn send(&mut self, line: &str) -> Result<()> {
        let input = self.child.stdin.as_mut().context("its input is closed")?;
        Ok(input.write_all(format!("{line}\n").as_bytes())?)
    }

    /// The rest of the next line that begins with `prefix`.
    fn find(&self, prefix: &str) -> Result<String> {
        let mut skipped = String::new();
        loop {
            let line = self
                .lines
                .recv_timeout(TIMEOUT)
                .with_context(|| format!("no {prefix:?} came, only:\n{skipped}"))?;
            match line.strip_prefix(prefix) {
                Some(rest) => return Ok(rest.into()),
                None => skipped += &format!("{line}\n"),
            }
        }
    }

    /// Ends its input, and waits. Killing Node.js would leave Chromium running.
    fn finish(mut self) -> Result<()> {
        let status = self.child.wait()?;
        ensure!(status.success(), "the client ended with {status}");
        Ok(())
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}
