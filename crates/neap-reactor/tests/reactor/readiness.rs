use std::cell::{Cell, RefCell};
use std::io::{ErrorKind, Read, Write};
use std::rc::Rc;
use std::sync::mpsc;
use std::thread;

use neap_executor::{Rejected, spawn_local, yield_now};
use neap_reactor::{Reactor, Registered, Watcher};
use socket2::{SockRef, Socket};

use crate::support::{
    TEST_TIMEOUT, connect, expect_echo, listen, ms, on, reactor, serve_echo, stats, until,
};
use crate::{Table, next, pair};

fn read(socket: &Registered<Socket>, capacity: usize) -> Result<usize, ErrorKind> {
    let mut buffer = vec![0; capacity];
    socket.read_stream(capacity, |mut io| io.read(&mut buffer)).map_err(|error| error.kind())
}

fn tcp_pair() -> (Socket, std::net::TcpStream) {
    let (listener, address) = listen();
    let client = connect(address);
    listener.set_nonblocking(false).unwrap();
    let (socket, _) = listener.accept().unwrap();
    socket.set_nonblocking(true).unwrap();
    (socket, client)
}

#[test]
fn the_guard_adds_four_bytes_to_a_socket() {
    assert_eq!(size_of::<Option<Registered<Socket>>>(), size_of::<Socket>() + 4);
}

#[test]
fn a_short_read_clears_readability_and_a_full_one_does_not() {
    let (executor, (socket, mut peer)) = (reactor(), pair());
    let (log, logged) = mpsc::channel();
    peer.write_all(b"abcdef").unwrap();
    on(&executor, || {
        let table = Table::new(move |table, key| {
            let socket = table.get(key);
            while socket.is_readable() {
                log.send(read(&socket, 4)).unwrap();
            }
        });
        table.add(0, socket);
    });
    assert_eq!([next(&logged), next(&logged)], [Ok(4), Ok(2)]);
    peer.write_all(b"ghij").unwrap();
    assert_eq!([next(&logged), next(&logged)], [Ok(4), Err(ErrorKind::WouldBlock)]);
}

#[test]
fn a_short_read_does_not_hide_an_end_of_input_that_came_with_the_data() {
    let (executor, (socket, mut peer)) = (reactor(), pair());
    let (log, logged) = mpsc::channel();
    peer.write_all(b"bye").unwrap();
    peer.shutdown(std::net::Shutdown::Write).unwrap();
    on(&executor, || {
        let table = Table::new(move |table, key| {
            let socket = table.get(key);
            let closed = (socket.is_read_closed(), socket.is_write_closed());
            _ = log.send((closed, read(&socket, 64), read(&socket, 64)));
        });
        table.add(0, socket);
    });
    assert_eq!(next(&logged), ((true, false), Ok(3), Ok(0)));
}

#[test]
fn a_reset_is_reported_as_an_error() {
    let (executor, (socket, peer)) = (reactor(), tcp_pair());
    let (log, logged) = mpsc::channel();
    on(&executor, || {
        let table = Table::new(move |table, key| {
            if table.get(key).has_error() {
                _ = log.send(read(&table.get(key), 64));
            }
        });
        table.add(0, socket);
    });
    SockRef::from(&peer).set_linger(Some(ms(0))).unwrap();
    drop(peer);
    assert_eq!(next(&logged), Err(ErrorKind::ConnectionReset));
}

#[test]
fn a_writer_that_stops_at_each_short_write_is_always_resumed() {
    const TOTAL: usize = 16 << 20;
    let (tcp, unix) = (tcp_pair(), pair());
    let peers: [(Socket, Box<dyn Read>); 2] =
        [(tcp.0, Box::new(tcp.1)), (unix.0, Box::new(unix.1))];
    for (socket, mut peer) in peers {
        let executor = reactor();
        let (log, logged) = mpsc::channel();
        on(&executor, || {
            let (data, sent) = (vec![7; TOTAL], Cell::new(0));
            let table = Table::new(move |table, key| {
                let rest = &data[sent.get()..];
                let written = table.get(key).write_stream(rest.len(), |mut io| io.write(rest));
                sent.update(|sent| sent + written.unwrap_or(0));
                if sent.get() == TOTAL {
                    table.remove(key);
                } else {
                    log.send(table.get(key).is_writable()).unwrap();
                }
            });
            table.add(0, socket);
        });
        assert!(!next(&logged));
        assert_eq!(std::io::copy(&mut peer, &mut std::io::sink()).unwrap(), TOTAL as u64);
    }
}

#[test]
fn sources_that_spend_their_budget_take_turns_without_new_events() {
    let executor = reactor();
    let (log, logged) = mpsc::channel();
    let (sockets, mut peers): (Vec<_>, Vec<_>) = (0..3).map(|_| pair()).unzip();
    peers.iter_mut().for_each(|peer| peer.write_all(&[0; 50]).unwrap());
    on(&executor, || {
        let table = Table::new(move |table, key| {
            if read(&table.get(key), 1).is_ok() {
                log.send(key).unwrap();
                table.get(key).requeue();
                table.get(key).requeue();
            }
        });
        (0..).zip(sockets).for_each(|(key, socket)| table.add(key, socket));
    });
    for _ in 0..50 {
        assert_eq!([(); 3].map(|()| next(&logged)), [0, 1, 2]);
    }
    assert!(stats(&executor).polls >= 50);
}

#[test]
fn endless_sources_and_futures_do_not_starve_a_connection() {
    let (executor, (socket, _peer)) = (reactor(), pair());
    on(&executor, || {
        Table::new(|table, key| table.get(key).requeue()).add(0, socket);
        spawn_local(async {
            loop {
                yield_now().await;
            }
        });
    });
    expect_echo(&connect(serve_echo(&executor)));
}

#[test]
fn a_source_dropped_while_queued_is_not_confused_with_the_next_in_its_slot() {
    let executor = reactor();
    let (log, logged) = mpsc::channel();
    let [(first, _a), (second, _b), (third, _c)] = [(); 3].map(|()| pair());
    on(&executor, || {
        let third = Cell::new(Some(third));
        let table = Table::new(move |table, key| {
            let polls = stats(&neap_executor::Executor::current().unwrap()).polls;
            _ = log.send((key, polls));
            if let Some(third) = third.take() {
                table.remove(2);
                table.add(3, third);
            }
        });
        table.add(1, first);
        table.add(2, second);
    });
    let (key, polls) = next(&logged);
    assert_eq!((key, next(&logged)), (1, (3, polls + 1)));
    assert_eq!(stats(&executor).dead_events, 0);
}

#[test]
fn a_socket_closed_while_a_duplicate_lives_leaves_nothing_in_the_selector() {
    let (executor, (socket, mut peer)) = (reactor(), pair());
    let _duplicate = socket.try_clone().unwrap();
    on(&executor, || drop(Registered::new(socket, Table::new(|_, _| ()), 0).unwrap()));
    peer.write_all(b"anyone there?").unwrap();
    executor.spawn(yield_now).wait().unwrap();
    assert_eq!((stats(&executor).dead_events, stats(&executor).registered), (0, 0));
}

#[test]
fn a_socket_taken_back_can_move_to_another_loop_with_its_unread_input() {
    let ([from, to], (socket, mut peer)) = ([reactor(), reactor()], pair());
    let (moved, was_moved) = mpsc::channel();
    let (log, logged) = mpsc::channel();
    peer.write_all(b"abc").unwrap();
    on(&from, || {
        let give =
            move |table: &Rc<Table>, key| _ = moved.send(table.remove(key).unwrap().into_inner());
        Table::new(give).add(0, socket);
    });
    let socket = next(&was_moved);
    on(&to, || Table::new(move |table, key| _ = log.send(read(&table.get(key), 8))).add(0, socket));
    assert_eq!(next(&logged), Ok(3));
    assert_eq!((stats(&from).registered, stats(&to).registered), (0, 1));
}

#[test]
fn a_watcher_that_panics_loses_that_source_alone() {
    let (executor, (socket, mut peer)) = (reactor(), pair());
    let client = connect(serve_echo(&executor));
    on(&executor, || Table::new(|_, _| panic!("in a watcher")).add(0, socket));
    assert_eq!(peer.read(&mut [0]).unwrap(), 0);
    expect_echo(&client);
}

#[test]
fn an_idle_loop_does_not_wake_up() {
    let executor = reactor();
    let client = connect(serve_echo(&executor));
    expect_echo(&client);
    let polls = stats(&executor).polls;
    thread::sleep(ms(300));
    // The last exchange may still have a turn to finish.
    assert!(stats(&executor).polls <= polls + 2);
}

#[test]
fn shutdown_tells_each_source_once_including_those_registered_meanwhile() {
    struct Keeper {
        kept: RefCell<Vec<Registered<Socket>>>,
        spare: Cell<Option<Socket>>,
        log: mpsc::Sender<u32>,
    }
    impl Keeper {
        fn keep(self: &Rc<Self>, socket: Socket, key: u32) {
            self.kept.borrow_mut().push(Registered::new(socket, self.clone(), key).unwrap());
        }
    }
    impl Watcher for Keeper {
        fn ready(self: Rc<Self>, _: u32) {}
        fn close(self: Rc<Self>, key: u32) {
            self.log.send(key).unwrap();
            if let Some(spare) = self.spare.take() {
                self.keep(spare, 2);
            }
        }
    }

    let executor = reactor();
    let (log, logged) = mpsc::channel();
    let [(first, mut peer), (spare, _peer)] = [(); 2].map(|()| pair());
    on(&executor, || {
        Rc::new(Keeper { kept: RefCell::default(), spare: Some(spare).into(), log }).keep(first, 1);
    });
    assert!(executor.shutdown_gracefully(ms(0), TEST_TIMEOUT).wait().is_clean());
    assert!(logged.try_iter().eq([1, 2]));
    // The watcher ignored `close`, and was dropped with the loop.
    assert_eq!(peer.read(&mut [0]).unwrap(), 0);
}

#[test]
fn sources_close_at_the_start_of_the_quiet_period() {
    let executor = reactor();
    let mut client = connect(serve_echo(&executor));
    expect_echo(&client);
    executor.shutdown_gracefully(TEST_TIMEOUT * 2, TEST_TIMEOUT * 2);
    assert_eq!(client.read(&mut [0]).unwrap(), 0);
    until(|| stats(&executor).registered == 0);
    assert!(executor.shutdown_gracefully(ms(0), TEST_TIMEOUT).wait().is_clean());
}

#[test]
fn a_socket_sent_to_a_terminated_loop_is_refused_and_closed() {
    let (executor, (socket, mut peer)) = (reactor(), pair());
    executor.shutdown_gracefully(ms(0), TEST_TIMEOUT).wait();
    let refusal = executor.execute(|| Table::new(|_, _| ()).add(0, socket));
    assert_eq!(refusal, Err(Rejected::ShutDown));
    assert_eq!(peer.read(&mut [0]).unwrap(), 0);
}

#[test]
fn registering_needs_a_reactor() {
    let plain = neap_executor::Builder::new().build().unwrap();
    assert!(Reactor::of(&plain).is_none());
    let error = on(&plain, || Registered::new(pair().0, Table::new(|_, _| ()), 0).unwrap_err());
    assert_eq!(error.to_string(), "this thread does not run a neap reactor");
}
