//! What a hand-over costs in memory. It measures the whole process, and so has its own binary.

#![cfg(target_os = "linux")]

use std::io::Read;
use std::net::TcpStream;
use std::time::{Duration, Instant};

use neap::{
    Bytes, Context, DrainSettings, HandOver, Handler, Listener, Raw, Result, Server, SocketOptions,
};
use tempfile::TempDir;

const READERS: usize = 100;
const MESSAGE: usize = 256 << 10;
const MESSAGES: usize = 8;

/// Queues the same messages for each client, with bytes of its own between them.
struct Sender(Vec<Bytes>);

impl Handler for Sender {
    type Stage = Raw;
    type Event = ();

    fn active(&mut self, cx: &mut Context<Self>) -> Result {
        let port = cx.peer_addr().unwrap().port();
        for message in &self.0 {
            cx.write(&port.to_be_bytes())?;
            cx.write(message)?;
        }
        Ok(())
    }

    fn read(&mut self, _: &mut Context<Self>, _: &[u8]) -> Result {
        Ok(())
    }

    fn export(&self, _: Instant) -> Option<Vec<u8>> {
        Some(Vec::new())
    }
}

fn peak_bytes() -> usize {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    line.trim_end_matches("kB").trim().parse::<usize>().unwrap() << 10
}

/// All three servers are in this process, so its peak covers the export, the link and the import.
#[test]
fn output_that_connections_share_stays_shared_through_two_hand_overs() {
    let (home, mut rng) = (TempDir::new().unwrap(), fastrand::Rng::with_seed(1));
    let message = |_| (0..MESSAGE).map(|_| rng.u8(..)).collect();
    let messages: Vec<Bytes> = (0..MESSAGES).map(message).collect();
    let start = || {
        let options = SocketOptions::default().send_buffer(128 << 10);
        let messages = messages.clone();
        Server::builder()
            .threads(2)
            .drain(DrainSettings::default().announce(Duration::ZERO))
            .listen(Listener::from("127.0.0.1:0").options(options), move || {
                Sender(messages.clone())
            })
            .hand_over(HandOver::new(home.path().join("socket"), |_| Ok(Sender(Vec::new()))))
            .start()
            .unwrap()
    };
    let mut server = start();
    // Each stops at another place, and so has another part of a message left in its queue.
    let stall = |index| {
        let mut reader = TcpStream::connect(server.local_addr()).unwrap();
        reader.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        let mut head = vec![0; 1 + index * 3001];
        reader.read_exact(&mut head).unwrap();
        (reader, head.len())
    };
    let readers: Vec<_> = (0..READERS).map(stall).collect();

    let before = peak_bytes();
    for _ in 0..2 {
        let old = std::mem::replace(&mut server, start());
        assert_eq!(old.wait().totals.handed_over, Some(READERS));
    }
    let growth = peak_bytes() - before;
    println!("the peak grew from {before} bytes by {growth}");
    // A copy for each reader would be 100 times the messages.
    assert!(growth < 8 * MESSAGES * MESSAGE, "the peak grew by {growth} bytes");

    for (mut reader, taken) in readers {
        let port = reader.local_addr().unwrap().port().to_be_bytes();
        let parts: Vec<&[u8]> = messages.iter().flat_map(|it| [&port[..], it]).collect();
        let expected = &parts.concat()[taken..];
        let mut rest = vec![0; expected.len()];
        reader.read_exact(&mut rest).unwrap();
        assert!(rest == expected, "the output of the reader that stopped at {taken} differs");
    }
}
