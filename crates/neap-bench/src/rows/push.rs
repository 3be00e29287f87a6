//! CPU time per publication that a server pushes to WebSocket subscribers.

use std::net::TcpStream;

use anyhow::Result;

use super::compare::{Bench, Named, cpu_each};
use super::report::SERVER_CPU;
use crate::gateway::Binary;
use crate::generators::Subscriber;
use crate::peers::{Publisher, PushServer, PushServerKind, SHARED};

const PAYLOAD_BYTES: usize = 128;

/// How many API calls are under way together.
const CALLERS: usize = 50;

/// A JSON string that no other `number` gives.
fn payload(number: usize) -> String {
    format!("\"{number:0width$}\"", width = PAYLOAD_BYTES - 2)
}

struct FanOut {
    publisher: Publisher,
    subscribers: Vec<Subscriber<TcpStream>>,
    published: usize,
}

pub(super) fn fan_out(bench: &Bench, binary: &Binary) -> Result<()> {
    let kinds =
        [PushServerKind::Neap, PushServerKind::Floor, PushServerKind::Nats, PushServerKind::Nchan];
    compare_fan_out(bench, &kinds.map(|kind| Named(kind.to_string(), (kind, binary))))
}

pub(super) fn compare_fan_out(
    bench: &Bench,
    servers: &[Named<(PushServerKind, &Binary)>],
) -> Result<()> {
    let mut subjects = Vec::new();
    for Named(name, (kind, binary)) in servers {
        let server = bench.launch(|| kind.start(binary, ""))?;
        let mut publisher = server.publisher()?;
        let subscribers = server.subscribers(&mut publisher, bench.size(2_000))?;
        subjects
            .push(Named(name.clone(), (server, FanOut { publisher, subscribers, published: 0 })));
    }
    for (burst, rounds) in [(1, 4), (16, 2), (64, 1)] {
        let mut turn = |Named(_, (server, fan_out)): &mut Named<(PushServer, FanOut)>| {
            let deliveries = || (0..rounds).map(|_| fan_out.send(server.kind, burst)).sum();
            Ok([cpu_each(&server.process, deliveries)?])
        };
        subjects.iter_mut().try_for_each(|subject| turn(subject).map(drop))?;
        let samples = bench.alternate(&mut subjects, 6, &mut turn)?;
        let manner = if burst == 1 { "one at a time".into() } else { format!("bursts of {burst}") };
        bench.print(format!("Fan-out, per delivery: {manner}"), &subjects, [SERVER_CPU], &samples);
        // nchan writes each message by itself, so bursts change nothing and would take minutes.
        subjects.retain(|Named(_, (server, _))| server.kind != PushServerKind::Nchan);
    }
    Ok(())
}

impl FanOut {
    /// Returns the number of deliveries, once all have been checked.
    fn send(&mut self, kind: PushServerKind, burst: usize) -> Result<u64> {
        let payloads: Vec<_> = (self.published..).take(burst).map(payload).collect();
        let expected = kind.delivery(SHARED, self.published, &payloads);
        self.publisher.send(SHARED, self.published, &payloads)?;
        self.publisher.confirm()?;
        self.published += burst;
        // Reading the last subscriber first keeps the server from waking this thread each time.
        self.subscribers
            .iter_mut()
            .rev()
            .try_for_each(|subscriber| subscriber.expect(&expected))?;
        Ok((burst * self.subscribers.len()) as u64)
    }
}

pub(super) fn personal(bench: &Bench, binary: &Binary) -> Result<()> {
    let (kinds, users) = ([PushServerKind::Neap, PushServerKind::Nchan], bench.size(10_000));
    let samples = bench.interleave(
        &kinds,
        |kind| kind.start(binary, ""),
        |&kind, server| {
            let user =
                |index| Ok((kind.personal(index), server.subscribe(index, &kind.personal(index))?));
            let mut users = (0..users).map(user).collect::<Result<Vec<_>>>()?;
            let mut callers =
                (0..CALLERS).map(|_| server.publisher()).collect::<Result<Vec<_>>>()?;
            let mut pass = |offset| publish_to_each(kind, &mut callers, &mut users, offset);
            pass(0)?;
            Ok([cpu_each(&server.process, || (1..3).map(pass).sum())?])
        },
    )?;
    bench.print("API publish to a personal channel, with delivery", &kinds, [SERVER_CPU], &samples);
    Ok(())
}

fn publish_to_each(
    kind: PushServerKind,
    callers: &mut [Publisher],
    users: &mut [(String, Subscriber<TcpStream>)],
    offset: usize,
) -> Result<u64> {
    for (first, group) in (0..).step_by(CALLERS).zip(users.chunks_mut(CALLERS)) {
        let payloads = |place| [payload(offset << 20 | (first + place))];
        for (place, (channel, _)) in group.iter().enumerate() {
            callers[place].send(channel, offset, &payloads(place))?;
        }
        for (place, (channel, subscriber)) in group.iter_mut().enumerate().rev() {
            callers[place].confirm()?;
            subscriber.expect(&kind.delivery(channel, offset, &payloads(place)))?;
        }
    }
    Ok(users.len() as u64)
}
