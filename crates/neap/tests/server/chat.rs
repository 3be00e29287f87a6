//! The chat example, run as its users would.

use std::io::Write;

use rustix::process::Signal;

use crate::support::*;

fn join(chat: &Example, members: usize) -> Client {
    let mut client = Client::connect(chat.address);
    assert_eq!(client.line(), format!("* welcome, {members} here"));
    client
}

fn said_by(client: &Client, text: &str) -> String {
    format!("{}: {text}", client.stream().local_addr().unwrap())
}

#[test]
fn everybody_hears_a_line_and_then_a_goodbye() {
    let chat = Example::start("chat");
    let mut members = [1, 2, 3].map(|count| join(&chat, count));
    members[0].send("hello\x1B[2J\r");
    let line = said_by(&members[0], "hello [2J");
    members.iter_mut().for_each(|member| assert_eq!(member.line(), line));
    chat.signal(Signal::TERM);
    for member in members {
        assert_eq!(member.rest(), b"* the server is stopping, goodbye\n");
    }
    let report = chat.finish();
    assert!(report.contains("3 notified"), "{report}");
}

#[test]
fn a_bad_line_is_explained_to_its_sender_alone() {
    let chat = Example::start("chat");
    let [mut sender, mut other] = [1, 2].map(|count| join(&chat, count));
    assert_eq!(sender.ask(&"a".repeat(1024)), "* not sent: the line is too long");
    assert_eq!(sender.ask(&"a".repeat(5000)), "* not sent: a frame is longer than 1024 bytes");
    sender.stream().write_all(b"caf\xE9\n").unwrap();
    assert_eq!(sender.line(), "* not sent: a line is not UTF-8");
    sender.send("sorry");
    assert_eq!(other.line(), said_by(&sender, "sorry"));
}

#[test]
fn a_member_who_never_reads_is_dropped_and_holds_nobody_up() {
    let chat = Example::start("chat");
    let [mut talker, deaf] = [1, 2].map(|count| join(&chat, count));
    let text = "a".repeat(1000);
    let (burst, line) = ([text.as_str(); 20].join("\n"), said_by(&talker, &text));
    // 12 MB is more than the kernel's buffers hold, and less than the default limit.
    for _ in 0..600 {
        talker.send(&burst);
        (0..20).for_each(|_| assert_eq!(talker.line(), line));
    }
    join(&chat, 2);
    assert!(deaf.rest().len() < 12_000_000);
}
