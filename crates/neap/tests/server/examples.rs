//! The examples, run as their users would.

use std::io::{BufRead, BufReader, Read};
use std::net::SocketAddr;
use std::process::{Child, ChildStdout, Command, Stdio};

use rustix::process::{Pid, Resource, Rlimit, Signal, getrlimit, kill_process, prlimit};

use crate::support::*;

struct Example {
    process: Child,
    output: BufReader<ChildStdout>,
    address: SocketAddr,
}

impl Example {
    /// Starts one that takes its address as the first argument, and prints it first.
    fn start(name: &str) -> Self {
        let path = std::env::current_exe().unwrap().with_file_name("../examples").join(name);
        let mut process = Command::new(path)
            .arg(ANY_PORT)
            .stdout(Stdio::piped())
            .spawn()
            .expect("`cargo test` without a target builds the examples");
        let mut output = BufReader::new(process.stdout.take().unwrap());
        let line = output.by_ref().lines().next().unwrap().unwrap();
        Self { process, output, address: line.rsplit(' ').next().unwrap().parse().unwrap() }
    }

    fn pid(&self) -> Pid {
        Pid::from_child(&self.process)
    }

    fn signal(&self, signal: Signal) {
        kill_process(self.pid(), signal).unwrap();
    }

    /// Waits for a successful exit, and gives the rest of the output.
    fn finish(mut self) -> String {
        let mut rest = String::new();
        self.output.read_to_string(&mut rest).unwrap();
        assert!(self.process.wait().unwrap().success(), "{rest}");
        rest
    }

    fn descriptors(&self) -> u64 {
        std::fs::read_dir(format!("/proc/{}/fd", self.process.id())).unwrap().count() as u64
    }
}

impl Drop for Example {
    fn drop(&mut self) {
        _ = self.process.kill();
        _ = self.process.wait();
    }
}

#[test]
fn echo_fits_in_25_lines() {
    assert!(include_str!("../../examples/echo.rs").lines().count() <= 25);
}

#[test]
fn echo_drains_on_sigterm() {
    let echo = Example::start("echo");
    let mut client = Client::connect(echo.address);
    assert_eq!(client.ask("hello"), "hello");
    echo.signal(Signal::TERM);
    assert_eq!(client.rest(), b"");
    let report = echo.finish();
    assert!(report.contains("planned at 750") && report.contains("1 notified"), "{report}");
}

#[test]
fn a_second_signal_hurries_the_drain() {
    let echo = Example::start("echo");
    let mut client = Client::connect(echo.address);
    assert_eq!(client.ask("hello"), "hello");
    echo.signal(Signal::TERM);
    echo.signal(Signal::INT);
    let report = echo.finish();
    assert!(report.contains("hurried") && report.contains("1 notified"), "{report}");
}

#[test]
fn out_of_descriptors_a_server_goes_on_serving_and_accepts_again_afterwards() {
    let echo = Example::start("echo");
    let mut first = Client::connect(echo.address);
    assert_eq!(first.ask("hello"), "hello");
    let limit = Rlimit { current: Some(echo.descriptors() + 2), ..getrlimit(Resource::Nofile) };
    prlimit(Some(echo.pid()), Resource::Nofile, limit).unwrap();

    let mut crowd: Vec<_> = (0..12).map(|_| Client::connect(echo.address)).collect();
    crowd.iter_mut().for_each(|client| client.send("waiting"));
    assert_eq!(crowd[0].line(), "waiting");
    assert_eq!(first.ask("still served"), "still served");

    // No new client comes to wake the listener. Each that leaves makes room for the next.
    crowd.into_iter().skip(1).for_each(|mut client| assert_eq!(client.line(), "waiting"));
}
