use std::fs;
use std::io::{ErrorKind, Read};
use std::net::TcpStream;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::sync::mpsc::{self, Sender};
use std::time::Instant;

use neap_executor::{Executor, on_shutdown};
use neap_reactor::{Acceptor, Admission, bind};
use socket2::{SockAddr, Socket};

use crate::next;
use crate::support::{TEST_TIMEOUT, connect, listen, ms, on, reactor, stats, until};

fn accept_on(
    executor: &Executor,
    listener: Socket,
    admit: impl FnMut(Socket, SockAddr) -> Admission + Send + 'static,
) {
    on(executor, || {
        let acceptor = Acceptor::start(listener, admit).unwrap();
        on_shutdown(|| drop(acceptor));
    });
}

fn send_to(sender: Sender<(Socket, SockAddr)>) -> impl FnMut(Socket, SockAddr) -> Admission {
    move |socket, peer| {
        sender.send((socket, peer)).unwrap();
        Admission::Taken
    }
}

/// A listener's queue length and its limit, which TCP_INFO gives as `unacked` and `sacked`.
#[expect(unsafe_code, reason = "socket2 does not offer TCP_INFO")]
fn backlog(listener: &Socket) -> (u32, u32) {
    let mut info = [0u32; 8];
    let mut size = size_of_val(&info) as libc::socklen_t;
    let (fd, out) = (listener.as_raw_fd(), info.as_mut_ptr().cast());
    // SAFETY: the kernel writes no more than `size` bytes to `info`.
    assert_eq!(unsafe { libc::getsockopt(fd, libc::SOL_TCP, libc::TCP_INFO, out, &mut size) }, 0);
    (info[6], info[7])
}

/// A listener with `count` connections in its queue.
fn crowded(count: u32) -> (Socket, Vec<TcpStream>) {
    let (listener, address) = listen();
    let clients = (0..count).map(|_| connect(address)).collect();
    until(|| backlog(&listener).0 == count);
    (listener, clients)
}

#[test]
fn a_listener_has_the_systems_largest_backlog() {
    let largest = fs::read_to_string("/proc/sys/net/core/somaxconn").unwrap();
    assert_eq!(backlog(&listen().0).1.to_string(), largest.trim());
}

#[test]
fn a_port_in_use_is_an_error() {
    let (_listener, address) = listen();
    assert_eq!(bind(address).unwrap_err().kind(), ErrorKind::AddrInUse);
}

#[test]
fn accepted_sockets_are_non_blocking_and_close_on_exec() {
    let (executor, (listener, clients)) = (reactor(), crowded(1));
    let (sender, accepted) = mpsc::channel();
    accept_on(&executor, listener, send_to(sender));
    let (socket, peer) = next(&accepted);
    assert_eq!(peer.as_socket(), clients[0].local_addr().ok());

    let info = fs::read_to_string(format!("/proc/self/fdinfo/{}", socket.as_raw_fd())).unwrap();
    let flags = info.lines().find_map(|line| line.strip_prefix("flags:")).unwrap();
    let wanted = libc::O_NONBLOCK | libc::O_CLOEXEC;
    assert_eq!(i32::from_str_radix(flags.trim(), 8).unwrap() & wanted, wanted);
}

#[test]
fn a_unix_listener_accepts_too() {
    let (executor, directory) = (reactor(), tempfile::tempdir().unwrap());
    let path = directory.path().join("socket");
    let (sender, accepted) = mpsc::channel();
    accept_on(&executor, bind(SockAddr::unix(&path).unwrap()).unwrap(), send_to(sender));
    let _client = UnixStream::connect(&path).unwrap();
    assert_eq!(next(&accepted).0.local_addr().unwrap().as_pathname(), Some(&*path));
}

#[test]
fn a_burst_is_accepted_sixteen_in_a_turn_from_one_event() {
    let (executor, (listener, _clients)) = (reactor(), crowded(40));
    let (log, logged) = mpsc::channel();
    accept_on(&executor, listener, move |_, _| {
        log.send(stats(&Executor::current().unwrap()).polls).unwrap();
        Admission::Taken
    });
    let turns = [(); 40].map(|()| next(&logged));
    assert!(turns.chunk_by(|a, b| a == b).map(<[_]>::len).eq([16, 16, 8]));
}

#[test]
fn a_connection_put_off_is_offered_again_after_a_pause_and_keeps_its_place() {
    let (executor, (listener, clients)) = (reactor(), crowded(2));
    let (log, logged) = mpsc::channel();
    let mut refusals = 0..2;
    accept_on(&executor, listener, move |socket, peer| {
        log.send((peer.as_socket().unwrap(), Instant::now())).unwrap();
        if refusals.next().is_some() { Admission::Later(socket) } else { Admission::Taken }
    });
    let offers = [(); 4].map(|()| next(&logged));
    assert_eq!(offers.map(|offer| offer.0), [0, 0, 0, 1].map(|n| clients[n].local_addr().unwrap()));
    assert!(offers[2].1 - offers[0].1 >= ms(20));
}

#[test]
fn a_panic_in_the_callback_loses_that_connection_alone() {
    let (executor, (listener, clients)) = (reactor(), crowded(2));
    let (sender, accepted) = mpsc::channel();
    let (mut first, mut send) = (true, send_to(sender));
    accept_on(&executor, listener, move |socket, peer| {
        assert!(!std::mem::take(&mut first), "in the callback");
        send(socket, peer)
    });
    assert_eq!((&clients[0]).read(&mut [0]).unwrap(), 0);
    assert_eq!(next(&accepted).1.as_socket(), clients[1].local_addr().ok());
}

#[test]
fn finishing_accepts_the_whole_queue_and_gives_up_the_listener() {
    let (executor, (listener, _clients)) = (reactor(), crowded(40));
    let (sender, accepted) = mpsc::channel();
    let listener = on(&executor, || Acceptor::start(listener, send_to(sender)).unwrap().finish());
    assert_eq!(accepted.try_iter().count(), 40);
    assert_eq!((backlog(&listener.unwrap()).0, stats(&executor).registered), (0, 0));
}

#[test]
fn finishing_offers_the_connection_that_was_put_off() {
    let (executor, (listener, _clients)) = (reactor(), crowded(3));
    let taken = executor.spawn(|| async {
        let room = std::rc::Rc::new(std::cell::Cell::new(None));
        let taken = room.clone();
        let acceptor = Acceptor::start(listener, move |socket, _| {
            let Some(count) = taken.get() else { return Admission::Later(socket) };
            taken.set(Some(count + 1));
            Admission::Taken
        });
        neap_executor::yield_now().await;
        room.set(Some(0));
        acceptor.unwrap().finish();
        room.get()
    });
    assert_eq!(taken.wait(), Ok(Some(3)));
}

#[test]
fn a_listener_can_be_handed_on_with_its_queue() {
    let (executor, (listener, _clients)) = (reactor(), crowded(5));
    let hand_on = || Acceptor::start(listener, |_, _| Admission::Taken).unwrap().into_listener();
    assert_eq!(backlog(&on(&executor, hand_on).unwrap()).0, 5);
}

#[test]
fn dropping_the_acceptor_or_shutting_down_closes_the_listener() {
    let executor = reactor();
    let [(dropped, first), (kept, second)] = [crowded(1), crowded(1)];
    on(&executor, || drop(Acceptor::start(dropped, |_, _| Admission::Taken).unwrap()));
    assert_eq!((&first[0]).read(&mut [0]).unwrap_err().kind(), ErrorKind::ConnectionReset);

    let (log, logged) = mpsc::channel();
    on(&executor, || {
        let acceptor = Acceptor::start(kept, |socket, _| Admission::Later(socket)).unwrap();
        on_shutdown(move || log.send(acceptor.finish().is_none()).unwrap());
    });
    executor.shutdown_gracefully(ms(0), TEST_TIMEOUT).wait();
    assert!(next(&logged));
    // It was reset if it was still in the kernel's queue, and closed if it had been put off.
    let end = (&second[0]).read(&mut [0]).map_err(|error| error.kind());
    assert!(matches!(end, Ok(0) | Err(ErrorKind::ConnectionReset)), "{end:?}");
}
