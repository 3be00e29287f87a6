//! The time from an API call until its publication is in the subscriber's socket.

use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result};
use hdrhistogram::Histogram;

use super::compare::{Bench, Named};
use super::push::{CALLERS, payload};
use super::report::{LATENCY, summary};
use crate::gateway::Binary;
use crate::generators::{Receiver, Subscriber};
use crate::peers::{Features, Publisher, PushServer, PushServerKind};
use crate::process::WAIT_LIMIT;
use crate::sys::{self, StampedStream};

const USERS: usize = 5_000;

/// A server with its users, each of whom gets one publication in a turn.
struct Subject {
    server: PushServer,
    callers: Vec<Publisher>,
    users: Vec<(String, Subscriber<StampedStream>)>,
    turns: usize,
}

pub(super) fn run(bench: &Bench, binary: &Binary) -> Result<()> {
    let start = |kind: PushServerKind| {
        let server = bench.launch(|| kind.start(binary, Features::default()))?;
        anyhow::Ok(Named(kind.to_string(), Subject::new(server, bench.size(USERS))?))
    };
    let mut subjects = [start(PushServerKind::Neap)?, start(PushServerKind::Centrifugo)?];
    subjects[0].1.capacity()?;
    let capacities = (0..5).map(|_| subjects[1].1.capacity()).collect::<Result<Vec<_>>>()?;
    let rate = summary(capacities.into_iter())[0] / 2.0;

    let spacing = Duration::from_secs(1).div_f64(rate);
    let samples = bench.alternate(&mut subjects, 3, |Named(_, it)| it.latency(spacing))?;
    let title = format!("{rate:.0} deliveries a second, half of Centrifugo's capacity");
    bench.print(title, &subjects, LATENCY, &samples);
    Ok(())
}

impl Subject {
    fn new(server: PushServer, users: usize) -> Result<Self> {
        let user = |index| {
            let stream = StampedStream::new(sys::connect(server.listener, index, WAIT_LIMIT)?)?;
            Ok((server.kind.personal(index), server.subscribe_over(stream, index, "")?))
        };
        let users = (0..users).map(user).collect::<Result<_>>()?;
        let callers = (0..CALLERS).map(|_| server.publisher()).collect::<Result<_>>()?;
        Ok(Self { server, callers, users, turns: 0 })
    }

    /// Publications a second, when each caller sends its next as soon as it is answered.
    fn capacity(&mut self) -> Result<f64> {
        let start = Instant::now();
        self.publish(SystemTime::now(), Duration::ZERO)?;
        let rate = self.users.len() as f64 / start.elapsed().as_secs_f64();
        self.arrivals().map(|_| rate)
    }

    /// A publication is timed from when it was due, so a stall counts against all that it holds up.
    fn latency(&mut self, spacing: Duration) -> Result<[f64; 2]> {
        let (start, mut nanos) = (SystemTime::now(), Histogram::<u64>::new(3)?);
        self.publish(start, spacing)?;
        for (arrival, index) in self.arrivals()?.into_iter().zip(0..) {
            nanos += arrival.duration_since(start + spacing * index)?.as_nanos() as u64;
        }
        Ok([0.99, 0.5].map(|quantile| nanos.value_at_quantile(quantile) as f64 / 1e3))
    }

    fn publish(&mut self, start: SystemTime, spacing: Duration) -> Result<()> {
        let payloads = [payload(self.turns)];
        for (index, (channel, _)) in self.users.iter().enumerate() {
            let caller = &mut self.callers[index % CALLERS];
            if index >= CALLERS {
                caller.confirm()?;
            }
            // Sleeping would be late by more than the latency that is measured.
            while SystemTime::now() < start + spacing * index as u32 {}
            caller.send(channel, self.turns, &payloads)?;
        }
        self.callers.iter_mut().take(self.users.len()).try_for_each(Publisher::confirm)
    }

    /// Reads this turn's publications, and returns the kernel's stamps of their arrival.
    fn arrivals(&mut self) -> Result<Vec<SystemTime>> {
        let (offset, payloads) = (self.turns, [payload(self.turns)]);
        self.turns += 1;
        let read = |(channel, user): &mut (String, Subscriber<StampedStream>)| {
            user.expect(&self.server.kind.delivery(channel, offset, &payloads))?;
            user.0.get_ref().arrival.context("the kernel gave no arrival time")
        };
        self.users.iter_mut().map(read).collect()
    }
}
