//! The examples that pass work on: to another connection, and to tokio.

use std::io::{BufRead, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener};
use std::thread;

use rustix::process::Signal;

use crate::support::*;

fn proxy_to(upstream: SocketAddr) -> Example {
    Example::spawn(Example::command("proxy").arg(ANY_PORT).arg(upstream.to_string()))
}

/// The most that the process has ever had resident.
fn peak_bytes(example: &Example) -> usize {
    let path = format!("/proc/{}/status", example.pid().as_raw_nonzero());
    let status = std::fs::read_to_string(path).unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    line.trim_end_matches("kB").trim().parse::<usize>().unwrap() * 1024
}

#[test]
fn the_proxy_moves_a_gigabyte_to_a_slow_receiver_intact_and_holds_little_of_it() {
    const BLOCKS: u32 = 1000;
    let upstream = TcpListener::bind(ANY_PORT).unwrap();
    let proxy = proxy_to(upstream.local_addr().unwrap());
    let (before, client) = (peak_bytes(&proxy), Client::connect(proxy.address));
    let mut receiver = upstream.accept().unwrap().0;
    receiver.set_read_timeout(Some(TEST_TIMEOUT)).unwrap();
    let number = |block: &mut [u8], n: u32| block[..4].copy_from_slice(&n.to_be_bytes());

    thread::scope(|scope| {
        scope.spawn(|| {
            let mut block = pattern(1_000_000);
            for n in 0..BLOCKS {
                number(&mut block, n);
                client.stream().write_all(&block).unwrap();
            }
            client.stream().shutdown(Shutdown::Write).unwrap();
        });
        let (mut expected, mut block) = (pattern(1_000_000), vec![0; 1_000_000]);
        for n in 0..BLOCKS {
            // This is what makes it slow: the sender could move a hundred megabytes in each stall.
            thread::sleep(millis(if n % 100 == 0 { 200 } else { 1 }));
            receiver.read_exact(&mut block).unwrap();
            number(&mut expected, n);
            assert!(block == expected, "block {n} differs");
        }
    });

    // The half-closure came through, and the other direction still works.
    assert_eq!(receiver.read(&mut [0]).unwrap(), 0);
    receiver.write_all(b"thanks").unwrap();
    drop(receiver);
    assert_eq!(client.rest(), b"thanks");
    let growth = peak_bytes(&proxy) - before;
    println!("the proxy grew by {growth} bytes");
    assert!(growth < 10_000_000, "it grew by {growth} bytes");
}

#[test]
fn the_proxy_closes_one_side_when_the_other_goes() {
    let upstream = TcpListener::bind(ANY_PORT).unwrap();
    let proxy = proxy_to(upstream.local_addr().unwrap());
    let reset = |stream: &std::net::TcpStream| {
        socket2::SockRef::from(stream).set_linger(Some(millis(0))).unwrap();
    };

    let (client, mut far) = (Client::connect(proxy.address), upstream.accept().unwrap().0);
    reset(client.stream());
    drop(client);
    far.set_read_timeout(Some(TEST_TIMEOUT)).unwrap();
    assert_eq!(far.read(&mut [0]).unwrap(), 0);

    let (client, far) = (Client::connect(proxy.address), upstream.accept().unwrap().0);
    reset(&far);
    drop(far);
    assert_eq!(client.rest(), b"");
}

#[test]
fn the_proxy_notices_a_reset_after_a_half_closure() {
    let upstream = TcpListener::bind(ANY_PORT).unwrap();
    let proxy = proxy_to(upstream.local_addr().unwrap());
    let (idle, client) = (proxy.descriptors(), Client::connect(proxy.address));
    let mut far = upstream.accept().unwrap().0;
    client.stream().shutdown(Shutdown::Write).unwrap();
    assert_eq!(far.read(&mut [0]).unwrap(), 0);
    socket2::SockRef::from(client.stream()).set_linger(Some(millis(0))).unwrap();
    drop(client);

    // The upstream stays silent, so nothing but the count can show it.
    let began = std::time::Instant::now();
    while proxy.descriptors() == idle + 2 {
        assert!(began.elapsed() < TEST_TIMEOUT, "the client's socket is still open");
        thread::sleep(millis(1));
    }
}

#[test]
fn a_drain_under_load_loses_no_answer_to_a_tokio_call() {
    let server = Example::start("await_tokio");
    let (started, starts) = log();
    let converse = |started: std::sync::mpsc::Sender<()>| {
        let mut client = Client::connect(server.address);
        // Twenty lines are always on their way, so the drain finds every connection busy.
        (0..20).for_each(|_| client.send("line"));
        let (mut rows, mut line) = (Vec::new(), String::new());
        while client.0.read_line(&mut line).unwrap() > 0 {
            rows.push(line.trim_end().rsplit(' ').next().unwrap().parse::<usize>().unwrap());
            line.clear();
            client.send("line");
            if rows.len() == 5 {
                started.send(()).unwrap();
            }
        }
        assert!(rows.is_sorted());
        rows
    };

    let mut rows: Vec<_> = thread::scope(|scope| {
        let start = |_| scope.spawn(|| converse(started.clone()));
        let clients: Vec<_> = (0..50).map(start).collect();
        clients.iter().for_each(|_| starts.next());
        server.signal(Signal::TERM);
        clients.into_iter().flat_map(|client| client.join().unwrap()).collect()
    });
    rows.sort();
    let output = server.finish();
    assert!(output.contains(&format!("rows: {}\n", rows.len())), "{output}");
    assert!(rows.iter().copied().eq(1..=rows.len()));
}
