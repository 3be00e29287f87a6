//! Tests that change something for the whole process: its limits, signal handlers or allocator.
#![expect(unsafe_code, reason = "std has no safe way to do these")]

#[path = "../support/mod.rs"]
mod support;

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;
use std::{io, thread};

use neap_reactor::Reactor;
use parking_lot::Mutex;
use socket2::{Domain, Socket, Type};
use support::{TEST_TIMEOUT, connect, expect_echo, ms, on, reactor, serve_echo, stats, until};

static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());

/// While this lives, the process can open no descriptor.
struct NoDescriptors(libc::rlimit);

impl NoDescriptors {
    fn begin() -> Self {
        let mut usual = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
        // SAFETY: `usual` is a valid place for the result.
        assert_eq!(unsafe { libc::getrlimit(libc::RLIMIT_NOFILE, &mut usual) }, 0);
        Self::set(libc::rlimit { rlim_cur: 0, ..usual });
        Self(usual)
    }

    fn set(limit: libc::rlimit) {
        // SAFETY: the call only reads `limit`.
        assert_eq!(unsafe { libc::setrlimit(libc::RLIMIT_NOFILE, &limit) }, 0);
    }
}

impl Drop for NoDescriptors {
    fn drop(&mut self) {
        Self::set(self.0);
    }
}

#[test]
fn out_of_descriptors_a_listener_neither_spins_nor_stops_and_recovers() {
    let _alone = ONE_AT_A_TIME.lock();
    let executor = reactor();
    let warnings = Arc::new(AtomicUsize::new(0));
    let counted = warnings.clone();
    on(&executor, || {
        let writer = move || {
            counted.fetch_add(1, Relaxed);
            io::sink()
        };
        let subscriber = tracing_subscriber::fmt().with_writer(writer).finish();
        let logging = tracing::subscriber::set_default(subscriber);
        neap_executor::on_shutdown(|| drop(logging));
    });
    let address = serve_echo(&executor);
    let established = connect(address);
    expect_echo(&established);
    let waiting = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
    waiting.set_read_timeout(Some(TEST_TIMEOUT)).unwrap();

    let (began, polls) = (Instant::now(), stats(&executor).polls);
    let shortage = NoDescriptors::begin();
    waiting.connect(&address.into()).unwrap();
    until(|| stats(&executor).accept_errors >= 3);
    expect_echo(&established);
    let (stats, elapsed) = (stats(&executor), began.elapsed());
    assert!(elapsed >= ms(200));
    assert!(stats.polls - polls <= 10 + 3 * stats.accept_errors, "{stats:?}");
    assert!((1..=1 + elapsed.as_secs() as usize / 10).contains(&warnings.load(Relaxed)));

    // No new event will announce this client: only the timer can find it.
    drop(shortage);
    expect_echo(&waiting.into());
    executor.shutdown_gracefully(ms(0), TEST_TIMEOUT).wait();
}

#[test]
fn a_rebuild_without_descriptors_keeps_the_old_selector() {
    let _alone = ONE_AT_A_TIME.lock();
    let executor = reactor();
    let reactor = Reactor::of(&executor).unwrap();
    let client = connect(serve_echo(&executor));
    expect_echo(&client);

    let shortage = NoDescriptors::begin();
    let error = reactor.rebuild().wait().unwrap().unwrap_err();
    assert_eq!(error.raw_os_error(), Some(libc::EMFILE));
    expect_echo(&client);
    assert_eq!(Reactor::builder().build().unwrap_err().raw_os_error(), Some(libc::EMFILE));

    drop(shortage);
    reactor.rebuild().wait().unwrap().unwrap();
    expect_echo(&client);
    assert_eq!((reactor.stats().failed_rebuilds, reactor.stats().rebuilds), (1, 1));
}

#[test]
fn a_storm_of_signals_causes_no_rebuild_and_no_early_timer() {
    extern "C" fn ignore(_: libc::c_int) {}

    let _alone = ONE_AT_A_TIME.lock();
    // SAFETY: the handler does nothing.
    unsafe { libc::signal(libc::SIGUSR1, ignore as *const () as libc::sighandler_t) };
    let executor = Reactor::builder().rebuild_threshold(3).build().unwrap();
    // SAFETY: this call cannot fail.
    let loop_thread = on(&executor, || unsafe { libc::pthread_self() });
    let began = Instant::now();
    let timer = executor.schedule(ms(50), Instant::now);
    while stats(&executor).interrupts < 600 {
        assert!(began.elapsed() < TEST_TIMEOUT);
        // SAFETY: `executor` keeps that thread alive.
        assert_eq!(unsafe { libc::pthread_kill(loop_thread, libc::SIGUSR1) }, 0);
        thread::sleep(ms(1) / 5);
    }
    assert!(timer.wait().unwrap() >= began + ms(50));
    expect_echo(&connect(serve_echo(&executor)));
    let stats = stats(&executor);
    assert_eq!((stats.rebuilds, stats.empty_polls, stats.poll_errors), (0, 0, 0));
}

thread_local! {
    static ALLOCATIONS: Cell<u64> = const { Cell::new(0) };
}

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: every call goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's promises are passed on.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the caller's promises are passed on.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[test]
fn events_allocate_nothing() {
    let _alone = ONE_AT_A_TIME.lock();
    let executor = reactor();
    let client = connect(serve_echo(&executor));
    let allocations_after = |messages| {
        (0..messages).for_each(|_| expect_echo(&client));
        executor.call(|| ALLOCATIONS.get()).wait().unwrap()
    };
    assert_eq!(allocations_after(10), allocations_after(1_000));
}
