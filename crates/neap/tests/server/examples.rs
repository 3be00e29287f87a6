//! The echo example, run as its users would.

use std::io::Write;
use std::net::Shutdown;
use std::thread;

use rustix::process::{Resource, Rlimit, Signal, getrlimit, prlimit};

use crate::support::*;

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
fn echo_slows_down_a_client_that_sends_much_before_it_reads() {
    let (echo, input) = (Example::start("echo"), pattern(64 << 20));
    let client = Client::connect(echo.address);
    let mut stream = client.stream().try_clone().unwrap();
    // It writes until the server has stopped taking input, and only then begins to read.
    stream.set_write_timeout(Some(millis(200))).unwrap();
    let mut rest = &input[..];
    while let Ok(count @ 1..) = stream.write(rest) {
        rest = &rest[count..];
    }
    stream.set_write_timeout(None).unwrap();
    thread::scope(|scope| {
        scope.spawn(|| stream.write_all(rest).and_then(|()| stream.shutdown(Shutdown::Write)));
        assert!(client.rest() == input);
    });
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
