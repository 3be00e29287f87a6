//! CPU time and latency of echoed messages.

use std::time::{Duration, Instant};

use anyhow::Result;

use super::compare::{Bench, Named, cpu_each};
use super::report::{Column, LATENCY, SERVER_CPU, summary};
use crate::generators::{EchoLoad, Framing, Shape};
use crate::peers::{NO_IO_URING, Peer, Running, Work};

pub(super) const CONNECTIONS: usize = 256;
pub(super) const COLUMNS: [Column; 2] =
    [SERVER_CPU, Column { title: "Thousands a second", decimals: 0 }];

const SMALL: Shape = Shape::SMALL;
const SHAPES: [(&str, Shape); 3] = [
    ("Echo, 1 in flight", SMALL),
    ("Echo, 16 in flight", Shape { in_flight: 16, ..SMALL }),
    ("Echo of 64 KiB", Shape { body: 64 << 10, ..SMALL }),
];

/// Latency is measured in many short turns, since a virtual machine stalls several times a second.
const LATENCY_TURNS: usize = 15;

/// How long the JVM warms up for each of the three shapes.
const JVM_WARM_UP_MILLIS: usize = 7_000;

pub(super) type Subject<'a> = Named<(&'a Running, EchoLoad)>;

pub(super) fn framed(bench: &Bench) -> Result<()> {
    let mut servers = start(bench, &[Peer::Neap, Peer::Floor, Peer::Tokio], Work::Echo)?;
    for peer in [Peer::NettyEpoll, Peer::NettyIoUring] {
        match start(bench, &[peer], Work::Echo) {
            Err(error) if error.to_string().contains(NO_IO_URING) => {
                println!("{peer} is left out: {error}")
            }
            started => servers.push(warm_up(bench, started?.remove(0))?),
        }
    }
    let mut slowest = f64::INFINITY;
    for (title, shape) in SHAPES {
        let samples = compare(bench, title, &servers, shape)?;
        if title == SHAPES[0].0 {
            slowest = samples.iter().map(|own| capacity(own)).fold(slowest, f64::min);
        }
    }

    let mut subjects = connect_all(&servers, SMALL)?;
    let samples = bench.alternate(&mut subjects, LATENCY_TURNS, |it| {
        latency(bench, &mut it.1.1, slowest / 2.0, false)
    })?;
    let title = format!("Echo at half load, {:.0} thousand a second", slowest / 2e3);
    bench.print(title, &subjects, LATENCY, &samples);
    Ok(())
}

fn warm_up(bench: &Bench, jvm: Named<Running>) -> Result<Named<Running>> {
    for (_, shape) in SHAPES {
        connect(&jvm, shape, CONNECTIONS)?.1.1.run(bench.millis(JVM_WARM_UP_MILLIS))?;
    }
    Ok(jvm)
}

pub(super) fn websocket(bench: &Bench) -> Result<()> {
    let mut servers = start(bench, &[Peer::Neap, Peer::Tokio], Work::Websocket)?;
    servers[1].0 = "tungstenite".into();
    let shape = Shape { framing: Framing::WebSocket, in_flight: 16, ..SMALL };
    compare(bench, "WebSocket echo, 16 in flight", &servers, shape).map(drop)
}

/// The other connections send at half the rate that the server could take without the flood.
pub(super) fn flood(bench: &Bench) -> Result<()> {
    let servers = start(bench, &[Peer::Neap], Work::Echo)?;
    let mut subject = connect(&servers[0], SMALL, CONNECTIONS)?;
    let rate = capacity(&[cost(bench.millis(500), &mut subject)?]) / 2.0;
    let mut cases = [Named("flooded".into(), true), Named("calm".into(), false)];
    let samples = bench
        .alternate(&mut cases, LATENCY_TURNS, |it| latency(bench, &mut subject.1.1, rate, it.1))?;
    let title = format!("Neighbours of a flood, at {:.0} thousand a second", rate / 1e3);
    bench.print(title, &cases, LATENCY, &samples);
    Ok(())
}

fn start(bench: &Bench, peers: &[Peer], work: Work) -> Result<Vec<Named<Running>>> {
    let start = |peer: &Peer| Ok(Named(peer.to_string(), bench.launch(|| peer.start(work, &[]))?));
    peers.iter().map(start).collect()
}

pub(super) fn connect(server: &Named<Running>, shape: Shape, count: usize) -> Result<Subject<'_>> {
    let mut load = EchoLoad::new(server.1.address, shape)?;
    load.connect(count)?;
    load.run(Duration::from_millis(50))?;
    Ok(Named(server.0.clone(), (&server.1, load)))
}

fn connect_all(servers: &[Named<Running>], shape: Shape) -> Result<Vec<Subject<'_>>> {
    servers.iter().map(|server| connect(server, shape, CONNECTIONS)).collect()
}

pub(super) fn compare(
    bench: &Bench,
    title: &str,
    servers: &[Named<Running>],
    shape: Shape,
) -> Result<Vec<Vec<[f64; 2]>>> {
    let mut subjects = connect_all(servers, shape)?;
    let samples = bench.alternate(&mut subjects, 24, |it| cost(bench.millis(25), it))?;
    bench.print(title, &subjects, COLUMNS, &samples);
    Ok(samples)
}

pub(super) fn cost(duration: Duration, Named(_, (server, load)): &mut Subject) -> Result<[f64; 2]> {
    let (start, mut messages) = (Instant::now(), 0);
    let cpu = cpu_each(&server.process, || load.run(duration).inspect(|count| messages = *count))?;
    Ok([cpu, messages as f64 / start.elapsed().as_secs_f64() / 1e3])
}

/// Messages a second.
fn capacity(samples: &[[f64; 2]]) -> f64 {
    summary(samples.iter().map(|[_, thousands]| thousands * 1e3))[0]
}

fn latency(bench: &Bench, load: &mut EchoLoad, rate: f64, is_flooded: bool) -> Result<[f64; 2]> {
    let nanos = load.pace(rate, bench.millis(40), is_flooded)?;
    Ok([0.99, 0.5].map(|quantile| nanos.value_at_quantile(quantile) as f64 / 1e3))
}
