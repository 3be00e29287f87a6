//! Real selectors, made to spin and fail by real system calls.
#![expect(unsafe_code, reason = "only raw system calls can damage a selector")]

use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{Read, Write};
use std::net::SocketAddr;
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Instant;

use neap_executor::{Executor, Timer, yield_now};
use neap_reactor::{Reactor, Registered};

use crate::support::{connect, expect_echo, ms, on, reactor, serve_echo, stats, until};
use crate::{Table, next, pair};

/// The descriptors of the selectors that watch `fd`.
fn selectors_of(fd: RawFd) -> Vec<RawFd> {
    let inode = fs::metadata(format!("/proc/self/fd/{fd}")).unwrap().ino();
    let entries = fs::read_dir("/proc/self/fdinfo").unwrap().map(Result::unwrap);
    let watches = |info: String| {
        info.lines()
            .any(|line| line.starts_with("tfd:") && line.contains(&format!(" ino:{inode:x} ")))
    };
    entries
        .filter(|entry| fs::read_to_string(entry.path()).is_ok_and(watches))
        .map(|entry| entry.file_name().to_str().unwrap().parse().unwrap())
        .collect()
}

/// The descriptor of this thread's selector.
fn selector() -> RawFd {
    let marker = Registered::new(pair().0, Table::new(|_, _| ()), 0).unwrap();
    selectors_of(marker.get_ref().as_raw_fd())[0]
}

/// Leaves a level-triggered entry that is always ready in this thread's selector, and closes its
/// descriptor so that nothing can remove it. It lasts as long as the duplicate that is returned.
fn haunt() -> UnixStream {
    let (ghost, _) = UnixStream::pair().unwrap();
    // Slot 0 is in use, so only the token's generation gives the ghost away.
    let mut event = libc::epoll_event { events: libc::EPOLLIN as u32, u64: 0 };
    // SAFETY: both descriptors are open, and `event` outlives the call.
    let added =
        unsafe { libc::epoll_ctl(selector(), libc::EPOLL_CTL_ADD, ghost.as_raw_fd(), &mut event) };
    assert_eq!(added, 0);
    ghost.try_clone().unwrap()
}

/// Makes `fd` lead to /dev/null, which is no selector and cannot be added to one.
fn spoil(fd: RawFd) {
    let null = File::open("/dev/null").unwrap();
    // SAFETY: `fd` stays open, so its owner still closes a descriptor of its own.
    assert_eq!(unsafe { libc::dup2(null.as_raw_fd(), fd) }, fd);
}

/// A kilobyte for one connection and round, in which each word is the checksum of those before it.
fn block(connection: usize, round: usize) -> Vec<u8> {
    let mut hasher = DefaultHasher::new();
    let mut block = Vec::new();
    (connection, round).hash(&mut hasher);
    while block.len() < 1_000 {
        let word = hasher.finish().to_le_bytes();
        hasher.write(&word);
        block.extend(word);
    }
    block
}

/// Runs `trouble` while 100 connections, a chain of timers and a stream of wake-ups keep the loop
/// busy. Each of them stalls for good, or sees wrong bytes, if the loop loses anything.
fn under_traffic(executor: &Executor, trouble: impl FnOnce(SocketAddr)) {
    fn tick(ticks: Arc<AtomicUsize>) {
        if Arc::strong_count(&ticks) > 1 {
            ticks.fetch_add(1, Relaxed);
            Timer::at(Instant::now() + ms(1), || tick(ticks));
        }
    }
    struct SetOnDrop<'a>(&'a AtomicBool);
    impl Drop for SetOnDrop<'_> {
        fn drop(&mut self) {
            self.0.store(true, Relaxed);
        }
    }

    let address = serve_echo(executor);
    let clients: Vec<_> = (0..100).map(|_| connect(address)).collect();
    let (rounds, calls, done) = (AtomicUsize::new(0), AtomicUsize::new(0), AtomicBool::new(false));
    let ticks = Arc::new(AtomicUsize::new(0));
    executor.execute_with(ticks.clone(), tick).unwrap();
    let all_advance = || {
        for counter in [&rounds, &calls, &*ticks] {
            let before = counter.load(Relaxed);
            until(|| counter.load(Relaxed) >= before + 3);
        }
    };

    thread::scope(|scope| {
        let _stop = SetOnDrop(&done);
        scope.spawn(|| {
            while !done.load(Relaxed) {
                let round = rounds.load(Relaxed);
                let sent: Vec<_> = (0..clients.len()).map(|index| block(index, round)).collect();
                clients.iter().zip(&sent).for_each(|(mut to, sent)| to.write_all(sent).unwrap());
                for (mut client, sent) in clients.iter().zip(sent) {
                    let mut echoed = vec![0; sent.len()];
                    client.read_exact(&mut echoed).unwrap();
                    assert_eq!(echoed, sent);
                }
                rounds.fetch_add(1, Relaxed);
            }
        });
        scope.spawn(|| {
            while !done.load(Relaxed) {
                on(executor, || ());
                calls.fetch_add(1, Relaxed);
                thread::sleep(ms(1));
            }
        });
        all_advance();
        trouble(address);
        all_advance();
    });
    until(|| stats(executor).registered == 101);
    expect_echo(&connect(address));
}

/// Checks that the loop sleeps, and that a task can then wake it with no timer or event to help.
fn expect_rest(executor: &Executor) {
    until(|| {
        let polls = stats(executor).polls;
        thread::sleep(ms(30));
        stats(executor).polls == polls
    });
    on(executor, || ());
}

#[test]
fn a_ghost_amid_traffic_is_rebuilt_away_at_512_and_nothing_is_lost() {
    let executor = reactor();
    let mut ghost = None;
    under_traffic(&executor, |_| {
        ghost = Some(on(&executor, haunt));
        until(|| stats(&executor).rebuilds > 0);
    });
    expect_rest(&executor);
    let stats = stats(&executor);
    assert_eq!((stats.rebuilds, stats.dead_events), (1, 512));
}

#[test]
fn an_idle_loop_that_spins_is_rebuilt_after_512_empty_polls() {
    let executor = reactor();
    let address = serve_echo(&executor);
    expect_rest(&executor);
    let _ghost = on(&executor, haunt);
    until(|| stats(&executor).rebuilds > 0);
    expect_rest(&executor);
    let stats = stats(&executor);
    assert_eq!((stats.rebuilds, stats.empty_polls), (1, 512));
    expect_echo(&connect(address));
}

#[test]
fn a_poll_error_amid_traffic_rebuilds_at_once_and_nothing_is_lost() {
    let executor = reactor();
    under_traffic(&executor, |_| {
        on(&executor, || spoil(selector()));
        until(|| stats(&executor).rebuilds > 0);
    });
    expect_rest(&executor);
    let stats = stats(&executor);
    assert_eq!((stats.rebuilds, stats.poll_errors), (1, 1));
}

#[test]
fn requested_rebuilds_amid_traffic_lose_nothing() {
    let executor = reactor();
    let reactor = Reactor::of(&executor).unwrap();
    under_traffic(&executor, |_| (0..50).for_each(|_| reactor.rebuild().wait().unwrap().unwrap()));
    expect_rest(&executor);
    assert_eq!(reactor.stats().rebuilds, 50);
}

#[test]
fn a_rebuild_opens_a_new_selector_and_closes_the_old_one() {
    let (executor, (socket, _peer)) = (reactor(), pair());
    let fd = socket.as_raw_fd();
    on(&executor, || Table::new(|_, _| ()).add(0, socket));
    let old = selectors_of(fd);
    Reactor::of(&executor).unwrap().rebuild().wait().unwrap().unwrap();
    let new = selectors_of(fd);
    assert!(old.len() == 1 && new.len() == 1 && old != new, "{old:?} became {new:?}");
}

#[test]
fn a_source_that_cannot_be_moved_is_closed_and_the_rest_go_on() {
    let (executor, (socket, _peer)) = (reactor(), pair());
    let client = connect(serve_echo(&executor));
    expect_echo(&client);
    on(&executor, || {
        let fd = socket.as_raw_fd();
        Table::new(|_, _| ()).add(0, socket);
        spoil(fd);
    });
    assert_eq!(stats(&executor).registered, 3);
    Reactor::of(&executor).unwrap().rebuild().wait().unwrap().unwrap();
    until(|| stats(&executor).registered == 2);
    expect_echo(&client);
}

#[test]
fn a_busy_healthy_server_is_never_rebuilt() {
    let executor = Reactor::builder().rebuild_threshold(3).build().unwrap();
    under_traffic(&executor, |address| {
        (0..200).for_each(|_| expect_echo(&connect(address)));
        let spin = || async {
            for _ in 0..2_000 {
                yield_now().await;
            }
        };
        executor.spawn(spin).wait().unwrap();
    });
    let stats = stats(&executor);
    assert_eq!((stats.rebuilds, stats.empty_polls, stats.dead_events), (0, 0, 0));
}

#[test]
fn a_threshold_below_three_turns_detection_off() {
    let executor = Reactor::builder().rebuild_threshold(2).build().unwrap();
    let _ghost = on(&executor, haunt);
    until(|| stats(&executor).empty_polls > 2_000);
    assert_eq!(stats(&executor).rebuilds, 0);
}

#[test]
fn rebuilds_that_do_not_help_back_off_while_the_loop_naps_and_serves() {
    let executor = Reactor::builder().rebuild_threshold(8).build().unwrap();
    let client = connect(serve_echo(&executor));
    let began = Instant::now();
    for rebuilds in 1..=3 {
        let _ghost = on(&executor, haunt);
        expect_echo(&client);
        until(|| stats(&executor).rebuilds == rebuilds);
    }
    let (polls, elapsed) = (stats(&executor).polls, began.elapsed());
    assert!(elapsed >= ms(100 + 200));
    assert!(u128::from(polls) < 200 + elapsed.as_millis(), "{polls} polls in {elapsed:?}");
}

#[test]
fn a_timer_set_before_a_poll_error_still_fires() {
    let executor = reactor();
    let (fire, fired) = mpsc::channel();
    on(&executor, || {
        Timer::at(Instant::now() + ms(20), move || fire.send(()).unwrap());
        spoil(selector());
    });
    next(&fired);
    assert_eq!(stats(&executor).rebuilds, 1);
}
