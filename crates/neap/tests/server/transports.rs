//! Kinds of socket, their options, and what can be observed of them.

use std::fs::File;
use std::net::{Ipv4Addr, TcpListener};
use std::os::fd::OwnedFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::mpsc;
use std::time::Duration;

use neap::{Connector, Listener, Server, SocketOptions};
use socket2::{SockRef, Socket};

use crate::clients::greet;
use crate::support::*;

fn serve(listener: impl Into<Listener>) -> Result<Server, neap::StartError> {
    Server::builder().threads(1).drain(patient()).listen(listener, echo().0).start()
}

#[test]
fn ipv6_listeners_take_ipv4_clients_unless_told_not_to() {
    let mapped = "[::ffff:127.0.0.1]:0";
    let server = serve(Listener::from(mapped).options(SocketOptions::default().only_v6(false)));
    let server = server.unwrap();
    let port = server.local_addr().port();
    assert_eq!(Client::connect((Ipv4Addr::LOCALHOST, port).into()).ask("IPv4"), "IPv4");
    assert_eq!(greet(Connector::new(), server.local_addr()).unwrap(), "hello");
    assert!(serve(Listener::from(mapped).options(SocketOptions::default().only_v6(true))).is_err());
}

#[test]
fn unix_and_tcp_listeners_drain_together() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("echo.sock");
    let server = builder(echo().0).listen(&*path, echo().0).start().unwrap();
    assert_eq!(greet(Connector::new(), format!("unix:{}", path.display())).unwrap(), "hello");

    let (tcp, unix) = (Client::served_by(&server), UnixStream::connect(&path).unwrap());
    server.handle().drain();
    assert_eq!(std::io::read_to_string(unix).unwrap(), "bye\n");
    assert_eq!(tcp.rest(), b"bye\n");
    assert!(server.wait().is_clean());
}

#[test]
fn only_an_abandoned_unix_socket_is_replaced() {
    let directory = tempfile::tempdir().unwrap();
    let path = |name| directory.path().join(name);
    drop(serve(path("live")).unwrap());
    let _live = UnixListener::bind(path("other")).unwrap();
    File::create(path("file")).unwrap();

    for taken in ["other", "file"] {
        let error = serve(path(taken)).unwrap_err().to_string();
        assert!(error.contains(taken) && error.contains("in use"), "{error}");
    }
    // Bound and never listened on, which no process that a parallel test forks can keep alive.
    let abandoned = Socket::new(socket2::Domain::UNIX, socket2::Type::STREAM, None).unwrap();
    abandoned.bind(&socket2::SockAddr::unix(path("abandoned")).unwrap()).unwrap();
    drop(abandoned);
    let _server = serve(path("abandoned")).unwrap();
    assert_eq!(greet(Connector::new(), path("abandoned")).unwrap(), "hello");
}

#[test]
fn an_inherited_listener_is_served_with_the_clients_that_waited_in_it() {
    let listener = TcpListener::bind(ANY_PORT).unwrap();
    let mut early = Client::connect(listener.local_addr().unwrap());
    let _server = serve(OwnedFd::from(listener)).unwrap();
    assert_eq!(early.ask("I was first"), "I was first");
}

#[test]
fn an_inherited_descriptor_that_does_not_listen_is_refused() {
    let error = serve(OwnedFd::from(UnixStream::pair().unwrap().0)).unwrap_err().to_string();
    assert!(error.ends_with("not a listening stream socket"), "{error}");
    assert!(serve(OwnedFd::from(tempfile::tempfile().unwrap())).is_err());
}

#[test]
fn accepted_sockets_have_the_listeners_options() {
    let (keep, kept) = log();
    let options = SocketOptions::default()
        .keepalive(Duration::from_secs(42))
        .send_buffer(20_000)
        .receive_buffer(30_000)
        .custom(move |descriptor| {
            keep.send(Socket::from(descriptor.try_clone_to_owned()?)).unwrap();
            SockRef::from(&descriptor).set_ttl_v4(9)
        });
    // The test accepts from the server's listener itself, once the server has left it.
    let address = serve(Listener::from(ANY_PORT).options(options)).unwrap().local_addr();
    let (listener, _client) = (kept.next(), Client::connect(address));
    listener.set_nonblocking(false).unwrap();
    let (socket, _) = listener.accept().unwrap();

    assert!(socket.tcp_nodelay().unwrap() && socket.keepalive().unwrap());
    assert_eq!(socket.tcp_keepalive_time().unwrap(), Duration::from_secs(42));
    assert_eq!(socket.send_buffer_size().unwrap(), 40_000);
    assert_eq!(socket.recv_buffer_size().unwrap(), 60_000);
    assert_eq!(socket.ttl_v4().unwrap(), 9);
}

#[test]
fn a_port_is_shared_only_with_reuse_port() {
    let sharing = || SocketOptions::default().reuse_port(true);
    let first = serve(Listener::from(ANY_PORT).options(sharing())).unwrap();
    assert!(serve(first.local_addr()).is_err());
    assert!(serve(Listener::from(first.local_addr()).options(sharing())).is_ok());
}

#[test]
fn counters_and_lag_can_be_read_while_a_loop_is_blocked() {
    let (echo, closes) = echo();
    let server = builder(echo).threads(1).start().unwrap();
    let (_stays, mut fails) = (Client::served_by(&server), Client::served_by(&server));
    fails.send("panic");
    closes.next();

    let ((_release, blocked), (entered, inside)) = (mpsc::channel::<()>(), log());
    let block = move || {
        entered.send(()).unwrap();
        _ = blocked.recv();
    };
    server.workers().next().execute(block).unwrap();
    inside.next();

    let [stats] = &server.handle().stats()[..] else { panic!("there is one loop") };
    assert_eq!((stats.connections, stats.opened, stats.failed), (1, 2, 1));
    assert_eq!((stats.bytes_read, stats.bytes_written, stats.reactor.registered), (18, 12, 1));
    assert!(server.handle().stats()[0].executor.lag > stats.executor.lag);
}
