//! CPU time per publication that a server pushes to its subscribers.

use std::net::TcpStream;

use anyhow::Result;

use super::compare::{Bench, Named, cpu_each, cpu_of_all};
use super::report::{Column, SERVER_CPU, spread};
use crate::gateway::Binary;
use crate::generators::{Receiver, Subscriber};
use crate::peers::{Features, Publisher, PushServer, PushServerKind, SHARED};
use crate::process::Process;
use crate::redis_server::RedisServer;

const REDIS_COLUMNS: [Column; 3] = [
    SERVER_CPU,
    Column { title: "Redis's CPU, µs", decimals: 1 },
    Column { title: "Both, µs", decimals: 1 },
];

const PAYLOAD_BYTES: usize = 128;

/// How many API calls are under way together.
pub(super) const CALLERS: usize = 50;

/// A JSON string that no other `number` gives.
pub(super) fn payload(number: usize) -> String {
    format!("\"{number:0width$}\"", width = PAYLOAD_BYTES - 2)
}

pub(super) const SUBSCRIBERS: usize = 2_000;

/// A server with the subscribers of its shared channel.
pub(super) struct FanOut {
    server: PushServer,
    publisher: Publisher,
    subscribers: Vec<Box<dyn Receiver>>,
    /// Makes the payload of each number.
    payload: fn(usize) -> String,
    published: usize,
}

pub(super) fn fan_out(bench: &Bench, binary: &Binary) -> Result<()> {
    let kinds = [
        PushServerKind::Neap,
        PushServerKind::Floor,
        PushServerKind::Centrifugo,
        PushServerKind::Nats,
        PushServerKind::Nchan,
    ];
    compare_fan_out(bench, &kinds.map(|kind| Named(kind.to_string(), (kind, binary))))
}

pub(super) fn compare_fan_out(
    bench: &Bench,
    servers: &[Named<(PushServerKind, &Binary)>],
) -> Result<()> {
    let mut subjects = Vec::new();
    for Named(name, (kind, binary)) in servers {
        let server = bench.launch(|| kind.start(binary, Features::default()))?;
        let mut publisher = server.publisher()?;
        let subscribers = server.subscribers(&mut publisher, bench.size(SUBSCRIBERS))?;
        let subscribers = subscribers.into_iter().map(|it| Box::new(it) as _).collect();
        subjects.push(Named(name.clone(), FanOut::new(server, publisher, subscribers, payload)));
    }
    for burst in [1, 16, 64] {
        compare_bursts(bench, "Fan-out, per delivery", &mut subjects, burst)?;
        // nchan writes each message by itself, so bursts change nothing and would take minutes.
        subjects.retain(|Named(_, it)| it.server.kind != PushServerKind::Nchan);
    }
    Ok(())
}

/// Prints the CPU time per delivery. In each turn, a server sends one burst.
pub(super) fn compare_bursts(
    bench: &Bench,
    title: &str,
    subjects: &mut [Named<FanOut>],
    burst: usize,
) -> Result<()> {
    let turn = |Named(_, fan_out): &mut Named<FanOut>| Ok([fan_out.measure(burst)?]);
    subjects.iter_mut().try_for_each(|subject| turn(subject).map(drop))?;
    let samples = bench.alternate(subjects, if burst == 1 { 40 } else { 12 }, turn)?;
    let manner = if burst == 1 { "one at a time".into() } else { format!("bursts of {burst}") };
    bench.print(format!("{title}: {manner}"), subjects, [SERVER_CPU], &samples);

    let of = |kind| Some(&samples[subjects.iter().position(|it| it.1.server.kind == kind)?]);
    if let [Some(neap), Some(floor), Some(centrifugo)] =
        [PushServerKind::Neap, PushServerKind::Floor, PushServerKind::Centrifugo].map(of)
    {
        let share = |repeat: usize| {
            (neap[repeat][0] - floor[repeat][0]) / (centrifugo[repeat][0] - floor[repeat][0])
        };
        println!("\nAbove the floor, neap / Centrifugo: {}", spread((0..neap.len()).map(share), 2));
    }
    Ok(())
}

impl FanOut {
    pub(super) fn new(
        server: PushServer,
        publisher: Publisher,
        subscribers: Vec<Box<dyn Receiver>>,
        payload: fn(usize) -> String,
    ) -> Self {
        Self { server, publisher, subscribers, payload, published: 0 }
    }

    fn measure(&mut self, burst: usize) -> Result<f64> {
        let Self { server, publisher, subscribers, payload, published } = self;
        let send = || {
            let payloads: Vec<_> = (*published..).take(burst).map(*payload).collect();
            let expected = server.kind.delivery(SHARED, *published, &payloads);
            publisher.send(SHARED, *published, &payloads)?;
            publisher.confirm()?;
            *published += burst;
            // Reading the last subscriber first keeps the server from waking this thread each time.
            subscribers.iter_mut().rev().try_for_each(|subscriber| subscriber.expect(&expected))?;
            Ok((burst * subscribers.len()) as u64)
        };
        cpu_each(&server.process, send)
    }
}

pub(super) fn personal(bench: &Bench, binary: &Binary) -> Result<()> {
    let kinds = [PushServerKind::Neap, PushServerKind::Centrifugo, PushServerKind::Nchan];
    let samples = bench.interleave(
        &kinds,
        |kind| kind.start(binary, Features::default()),
        |_, server| measure_personal(bench, &server, [&server.process]),
    )?;
    bench.print("API publish, with delivery", &kinds, [SERVER_CPU], &samples);

    let kinds = PushServerKind::GATEWAYS;
    let samples = bench.interleave(
        &kinds,
        |kind| {
            let redis = RedisServer::start()?;
            Ok((
                kind.start(binary, Features { redis: Some(&redis), ..Features::default() })?,
                redis,
            ))
        },
        |_, (server, redis)| {
            let [own, redis] =
                measure_personal(bench, &server, [&server.process, redis.process()])?;
            Ok([own, redis, own + redis])
        },
    )?;
    bench.print("API publish through Redis, with delivery", &kinds, REDIS_COLUMNS, &samples);
    Ok(())
}

/// The CPU time of each of `processes`, per publication to a personal channel.
fn measure_personal<const N: usize>(
    bench: &Bench,
    server: &PushServer,
    processes: [&Process; N],
) -> Result<[f64; N]> {
    let (kind, count) = (server.kind, bench.size(10_000));
    let user = |index| Ok((kind.personal(index), server.subscribe(index, &kind.personal(index))?));
    let mut users = (0..count).map(user).collect::<Result<Vec<_>>>()?;
    let mut callers = (0..CALLERS).map(|_| server.publisher()).collect::<Result<Vec<_>>>()?;
    let mut pass = |offset| publish_to_each(kind, &mut callers, &mut users, offset);
    pass(0)?;
    cpu_of_all(processes, || (1..3).map(pass).sum())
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
