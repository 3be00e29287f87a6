//! Phases 1 to 5: what clients see.

use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::Sender;
use std::thread;
use std::time::{Duration, Instant};

use futures::FutureExt;
use futures::channel::oneshot;
use futures::executor::block_on;
use futures::future::Shared;
use neap::{CloseReason, Context, Drain, Handler, Phase, Raw, Result, Server};
use socket2::{Domain, Socket, Type};

use crate::support::*;

#[test]
fn every_connection_of_every_listener_gets_its_notice() {
    let ((first, closes), (second, _)) = (echo(), echo());
    let server = builder(first).listen(ANY_PORT, second).start().unwrap();
    let addresses = server.local_addrs().iter().cycle().take(20);
    // These are not waited for: some are still in the kernel's queue when the listeners close.
    let clients: Vec<_> = addresses.map(|address| Client::connect(*address)).collect();

    assert!(server.handle().drain());
    assert!(!server.handle().drain());
    clients.into_iter().for_each(|client| assert_eq!(client.rest(), b"bye\n"));

    let report = server.wait();
    let totals = report.totals;
    assert_eq!((totals.connections, totals.notified, totals.left, totals.forced), (20, 20, 20, 0));
    assert_eq!(closes.so_far(), ["drained"; 10]);
    assert!(report.is_clean() && !report.hurried);
    assert_eq!(report.phases.iter().filter(|phase| phase.finished).count(), 7);
}

#[test]
fn new_clients_are_served_while_readiness_fails_and_refused_after_that() {
    let server = builder(echo().0).drain(patient().announce(TEST_TIMEOUT)).start().unwrap();
    let (handle, address) = (server.handle(), server.local_addr());
    assert!(handle.is_ready());
    handle.drain();
    assert!(!handle.is_ready());
    block_on(handle.reached(Phase::Announce));
    Client::served_by(&server);
    assert_eq!(handle.progress().phase, Phase::Announce);

    handle.hurry();
    block_on(handle.reached(Phase::Notify));
    // A process that another test is starting can keep the listener open until its `exec`.
    let refused = TcpStream::connect(address).and_then(|mut stream| stream.read(&mut [0]));
    let kind = refused.unwrap_err().kind();
    assert!(matches!(kind, ErrorKind::ConnectionRefused | ErrorKind::ConnectionReset));
}

/// Tells the test when it gave notice.
struct Stamp(Sender<Instant>);

impl Handler for Stamp {
    type Stage = Raw;
    type Event = ();

    fn read(&mut self, cx: &mut Context<Self>, bytes: &[u8]) -> Result {
        cx.write(bytes)
    }

    fn drain(&mut self, cx: &mut Context<Self>) -> Result<Drain> {
        self.0.send(Instant::now())?;
        cx.abort();
        Ok(Drain::Notified)
    }
}

#[test]
fn no_second_holds_more_notices_than_promised_though_a_loop_stalls() {
    let (stamps, log) = log();
    let paced = patient().rate(100).interval(millis(50));
    let server = builder(move || Stamp(stamps.clone())).drain(paced).start().unwrap();
    let _clients: Vec<_> = (0..250).map(|_| Client::served_by(&server)).collect();

    server.handle().drain();
    let mut times = vec![log.next()];
    server.workers().next().execute(|| thread::sleep(millis(800))).unwrap();
    assert_eq!(server.wait().totals.planned_rate, Some(100));

    times.extend(log.so_far());
    times.sort();
    assert_eq!(times.len(), 250);
    assert!(times.windows(121).all(|run| run[120] - run[0] >= Duration::from_secs(1)));
}

#[test]
fn a_stuck_loop_does_not_slow_the_notices_of_the_others() {
    let (stamps, log) = log();
    let paced = patient().rate(200).interval(millis(50));
    let server = builder(move || Stamp(stamps.clone())).drain(paced).start().unwrap();
    let _clients: Vec<_> = (0..400).map(|_| Client::served_by(&server)).collect();

    server.handle().drain();
    block_on(server.handle().reached(Phase::Notify));
    log.next();
    let (release, stuck) = std::sync::mpsc::channel::<()>();
    server.workers().next().execute(move || _ = stuck.recv()).unwrap();

    // A share that shrank with the loop's connections would give its last notices one by one.
    let healthy = server.workers().next();
    let count = || server.handle().stats().into_iter().find(|each| each.name == healthy.name());
    let turns = count().unwrap().executor.turns;
    while count().unwrap().connections > 0 {
        _ = log.0.recv_timeout(millis(100));
    }
    let turns = count().unwrap().executor.turns - turns;
    assert!(turns < 70, "200 notices at 5 a batch took {turns} turns");
    drop(release);
}

#[test]
fn those_not_yet_notified_are_served_as_usual() {
    let one_at_a_time = patient().rate(1).interval(Duration::from_secs(100));
    let settings = one_at_a_time.deadline(Duration::from_secs(100_000));
    let server = builder(echo().0).threads(1).drain(settings).start().unwrap();
    let mut clients: Vec<_> = (0..103).map(|_| Client::served_by(&server)).collect();

    server.handle().drain();
    let (batch, others) = clients.split_at_mut(100);
    batch.iter_mut().for_each(|client| assert_eq!(client.line(), "bye"));
    others.iter_mut().for_each(|client| assert_eq!(client.ask("and me?"), "and me?"));
}

#[test]
fn the_rate_rises_when_the_deadline_needs_it() {
    let settings = patient().rate(1).deadline(Duration::from_secs(8));
    let server = builder(echo().0).drain(settings).start().unwrap();
    let _clients: Vec<_> = (0..40).map(|_| Client::served_by(&server)).collect();
    server.handle().drain();
    block_on(server.handle().reached(Phase::Notify));
    assert!(server.handle().progress().planned_rate >= Some(10));
}

#[test]
fn a_client_that_ignores_its_notice_is_forced_after_the_grace() {
    let (echo, closes) = echo();
    let server = builder(echo).drain(patient().grace(millis(50))).start().unwrap();
    let _client = Client::served_by(&server);
    let report = server.drain();
    assert_eq!((report.totals.notified, report.totals.left, report.totals.forced), (1, 0, 1));
    assert_eq!(closes.next(), "forced");
    assert!(report.is_clean() && report.phases.iter().all(|phase| phase.finished));
}

/// Queues a backlog as soon as it is active, and its notice behind that.
struct Backlog(usize, Sender<&'static str>);

impl Handler for Backlog {
    type Stage = Raw;
    type Event = ();

    fn active(&mut self, cx: &mut Context<Self>) -> Result {
        cx.write(pattern(self.0))?;
        Ok(self.1.send("queued")?)
    }

    fn read(&mut self, _: &mut Context<Self>, _: &[u8]) -> Result {
        Ok(())
    }

    fn drain(&mut self, cx: &mut Context<Self>) -> Result<Drain> {
        cx.write("bye")?;
        cx.close();
        Ok(Drain::Notified)
    }

    fn closed(&mut self, _: &mut Context<Self>, reason: &CloseReason) {
        _ = self.1.send(reason.label());
    }
}

/// A server with `bytes` queued for one client, whose own kernel holds next to none of them.
fn backlog(bytes: usize, settings: neap::DrainSettings) -> (Server, TcpStream, Log<&'static str>) {
    let (sender, log) = log();
    let server = builder(move || Backlog(bytes, sender.clone())).drain(settings).start().unwrap();
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
    socket.set_recv_buffer_size(8 * 1024).unwrap();
    socket.set_read_timeout(Some(TEST_TIMEOUT)).unwrap();
    socket.connect(&server.local_addr().into()).unwrap();
    assert_eq!(log.next(), "queued");
    (server, socket.into(), log)
}

#[test]
fn a_slow_reader_that_is_still_sending_gets_its_backlog_and_then_the_notice() {
    let grace = Duration::from_secs(1);
    let (server, mut client, log) = backlog(500_000, patient().grace(grace));
    server.handle().drain();

    // The reader's pace is the point here: it takes well over the grace period.
    let (mut received, mut piece) = (Vec::new(), [0; 4096]);
    while let count @ 1.. = client.read(&mut piece).unwrap() {
        received.extend_from_slice(&piece[..count]);
        client.write_all(b"still talking").unwrap();
        thread::sleep(grace * 2 * count as u32 / 500_000);
    }
    assert!(received == [pattern(500_000), b"bye".to_vec()].concat());

    drop(client);
    assert_eq!(log.next(), "drained");
    let totals = server.wait().totals;
    assert_eq!((totals.left, totals.forced, totals.unsent_bytes), (1, 0, 0));
}

#[test]
fn a_reader_that_shows_no_progress_in_the_grace_period_still_gets_everything() {
    let (server, mut client, log) = backlog(500_000, patient().grace(millis(20)));
    server.handle().drain();
    block_on(server.handle().reached(Phase::Settle));
    client.write_all(b"still talking").unwrap();

    let mut received = Vec::new();
    client.read_to_end(&mut received).unwrap();
    assert!(received == [pattern(500_000), b"bye".to_vec()].concat());
    drop(client);
    assert_eq!(log.next(), "drained");
}

#[test]
fn a_client_that_never_reads_is_forced_and_its_unsent_bytes_are_reported() {
    let settings = patient().grace(millis(50)).settle(millis(200));
    let (server, _client, log) = backlog(12 << 20, settings);
    let totals = server.drain().totals;
    assert_eq!((totals.forced, log.next()), (1, "forced"));
    assert!((4 << 20..12 << 20).contains(&totals.unsent_bytes), "{totals:?}");
}

/// Answers each read once the test opens the gate, and drains in the default way.
struct Call {
    gate: Shared<oneshot::Receiver<()>>,
    log: Sender<&'static str>,
}

impl Handler for Call {
    type Stage = Raw;
    type Event = ();

    fn read(&mut self, cx: &mut Context<Self>, _: &[u8]) -> Result {
        cx.spawn(self.gate.clone().map(drop));
        Ok(self.log.send("called")?)
    }

    fn event(&mut self, cx: &mut Context<Self>, (): ()) -> Result {
        cx.write("answer")
    }
}

#[test]
fn a_busy_handler_finishes_its_call_before_the_close() {
    let ((open, gate), (sender, log)) = (oneshot::channel(), log());
    let gate = gate.shared();
    let call = move || Call { gate: gate.clone(), log: sender.clone() };
    let server = builder(call).threads(1).start().unwrap();
    let mut busy = Client::connect(server.local_addr());
    busy.send("call");
    log.next();
    let idle = Client::connect(server.local_addr());

    // The idle one is asked second, so by its close the busy one has been asked too.
    server.handle().drain();
    assert_eq!(idle.rest(), b"");
    busy.send("too late");
    open.send(()).unwrap();
    assert_eq!(busy.rest(), b"answer");
    assert_eq!(server.wait().totals.notified, 2);
    assert!(log.so_far().is_empty());
}

/// Is busy for ever, and counts how many connections have been asked.
struct Stubborn(Arc<AtomicUsize>, bool);

impl Handler for Stubborn {
    type Stage = Raw;
    type Event = ();

    fn read(&mut self, cx: &mut Context<Self>, bytes: &[u8]) -> Result {
        cx.write(bytes)
    }

    fn drain(&mut self, cx: &mut Context<Self>) -> Result<Drain> {
        if !std::mem::replace(&mut self.1, true) {
            self.0.fetch_add(1, Ordering::Relaxed);
            cx.write("busy\n")?;
        }
        Ok(Drain::Busy)
    }
}

#[test]
fn busy_answers_do_not_make_a_batch_stop_everybody() {
    let asked = Arc::new(AtomicUsize::new(0));
    let count = asked.clone();
    let settings = patient().rate(1).interval(Duration::from_secs(100));
    let server = builder(move || Stubborn(count.clone(), false))
        .threads(1)
        .drain(settings.deadline(Duration::from_secs(100_000)))
        .start()
        .unwrap();
    let mut clients: Vec<_> = (0..110).map(|_| Client::served_by(&server)).collect();

    server.handle().drain();
    assert_eq!(clients[0].line(), "busy");
    assert_eq!(clients[109].ask("served"), "served");
    assert_eq!(asked.load(Ordering::Relaxed), 100);
}

#[test]
fn a_handler_that_stays_busy_is_forced_in_the_end() {
    let settings = patient().deadline(Duration::from_secs(2));
    let server = builder(|| Stubborn(Arc::default(), false)).drain(settings).start().unwrap();
    let _client = Client::served_by(&server);
    let report = server.drain();
    assert_eq!(report.totals.notified, 0);
    assert!(!report.phases[2].finished && report.to_string().contains("cut short"));
    assert_eq!(report.totals.left, 0);
}
