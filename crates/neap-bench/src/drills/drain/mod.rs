//! The drain drill: SIGTERM to a gateway whose subscribers receive a steady broadcast.

mod verdict;

use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Result, ensure};
use clap::{ValueEnum, value_parser};

use self::verdict::{Broadcast, Observed, Plan};
use super::check;
use crate::gateway::{Api, Binary, Gateway, Subscribers};
use crate::process::Process;
use crate::sys;

const CHANNEL: &str = "drill";
const PUBLISH_INTERVAL: Duration = Duration::from_millis(250);
/// The signal follows this many publications at once, while the last is still being delivered.
const LEAD_IN: usize = 5;
/// The gateway's default, as are the phases behind [`NOTIFY_TIME`].
const DEADLINE: Duration = Duration::from_secs(25);
/// What `grace`, `settle` and `stop` leave of the deadline. `--dev` does not announce.
const NOTIFY_TIME: Duration = Duration::from_secs(18);

#[derive(clap::Args)]
pub(crate) struct Args {
    /// How many clients subscribe
    #[arg(long, default_value_t = 10_000, value_parser = value_parser!(u32).range(1..))]
    connections: u32,
    /// The gateway's `drain.rate`, in notices a second
    #[arg(long, default_value_t = 750, value_parser = value_parser!(u32).range(20..))]
    rate: u32,
    /// Break a promise on purpose, to see the drill fail
    #[arg(long)]
    fault: Option<Fault>,
    #[command(flatten)]
    binary: Binary,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Fault {
    /// Turn the gateway's pacing off
    Unpaced,
    /// Leave a number out of the broadcast
    Gap,
    /// Send SIGKILL in place of SIGTERM
    Kill,
}

#[derive(Clone, Copy, PartialEq)]
enum Clients {
    Reading,
    /// They neither read nor close. What reached their sockets is read once the gateway has gone.
    NotReading,
}

pub(super) fn run(args: &Args) -> Result<()> {
    sys::allow_connections(args.connections as usize)?;
    let needed_rate = f64::from(args.connections) / NOTIFY_TIME.as_secs_f64();
    let plan = Plan { rate: needed_rate.max(args.rate.into()), deadline: DEADLINE };

    let mut failures = 0;
    for (clients, what) in
        [(Clients::Reading, "read"), (Clients::NotReading, "never read or close")]
    {
        println!("Draining {} clients that {what}, at {:.0} a second", args.connections, plan.rate);
        let (observed, log) = drain(args, clients)?;
        failures += check::report(&verdict::judge(&plan, &observed), &log);
    }
    ensure!(failures == 0, "the drill failed {failures} of its checks");
    Ok(())
}

fn drain(args: &Args, clients: Clients) -> Result<(Observed, String)> {
    let rate = if args.fault == Some(Fault::Unpaced) { 0 } else { args.rate };
    // No ping falls within the drill, so that only the drain can end a client that never reads.
    let settings = format!("[clients]\nping_interval = '1h'\n[drain]\nrate = {rate}");
    let Gateway { mut process, listener, api, home: _home } = args.binary.start(&settings)?;
    let subscribers = Subscribers::connect(listener, CHANNEL, args.connections as usize)?;

    let (stop, stopped) = mpsc::channel();
    let fault = args.fault;
    let (progress, published) = mpsc::channel();
    let publisher = thread::spawn(move || broadcast(&api, fault, &progress, &stopped));
    let (release, released) = mpsc::channel::<()>();
    let reader = thread::spawn(move || {
        if clients == Clients::NotReading {
            _ = released.recv();
        }
        subscribers.listen()
    });

    published.iter().take(LEAD_IN).for_each(drop);
    let signal_time = SystemTime::now();
    let signalled = Instant::now();
    signal(&mut process, fault)?;
    let exit = process.wait_until(signalled + DEADLINE)?;
    let exit = exit.map(|status| (status, signalled.elapsed()));
    let log = process.into_log();

    drop((stop, release));
    let broadcast = publisher.join().expect("the publisher does not panic");
    let received = reader.join().expect("the reader does not panic")?;
    Ok((Observed { received, broadcast, signal_time, exit }, log))
}

fn signal(gateway: &mut Process, fault: Option<Fault>) -> Result<()> {
    if fault == Some(Fault::Kill) {
        gateway.kill();
        return Ok(());
    }
    sys::terminate(gateway.id())
}

/// Publishes until the API fails, or the sender of `stopped` is dropped.
fn broadcast(
    api: &Api,
    fault: Option<Fault>,
    progress: &Sender<()>,
    stopped: &Receiver<()>,
) -> Broadcast {
    let mut broadcast = Broadcast::default();
    for number in (1..).filter(|&number| !(fault == Some(Fault::Gap) && number == 2)) {
        let next = Instant::now() + PUBLISH_INTERVAL;
        if let Err(error) = api.publish(CHANNEL, number, "") {
            broadcast.failure = Some((SystemTime::now(), format!("{error:#}")));
            break;
        }
        broadcast.acknowledged.push((SystemTime::now(), number));
        _ = progress.send(());
        let pause = next.saturating_duration_since(Instant::now());
        if stopped.recv_timeout(pause) != Err(RecvTimeoutError::Timeout) {
            break;
        }
    }
    broadcast
}
