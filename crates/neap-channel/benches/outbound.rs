//! The write path, from a handler to a transport that costs nothing.

use std::hint::black_box;
use std::io::{self, ErrorKind, IoSlice};
use std::time::Instant;

use bytes::Bytes;
use criterion::{BenchmarkId, Criterion, Throughput, criterion_group, criterion_main};
use neap_channel::driver::{Batch, Channel, Host, Transport};
use neap_channel::{Context, Handler, Limits, Raw, Result};

/// Answers each read with the same message, several times over.
struct Repeat {
    message: Bytes,
    times: usize,
}

impl Handler for Repeat {
    type Stage = Raw;
    type Event = ();

    fn read(&mut self, cx: &mut Context<Self>, _: &[u8]) -> Result {
        (0..self.times).try_for_each(|_| cx.write(&self.message))
    }
}

/// Always has a byte to read, and takes either all output or none.
struct Null {
    blocked: bool,
}

impl Transport for Null {
    fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
        Ok(1)
    }

    fn write(&mut self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        if self.blocked {
            return Err(ErrorKind::WouldBlock.into());
        }
        Ok(black_box(slices).iter().map(|slice| slice.len()).sum())
    }

    fn shutdown(&mut self) -> io::Result<()> {
        Ok(())
    }
}

struct Connection {
    channel: Channel<Repeat>,
    batch: Batch,
    now: Instant,
}

impl Connection {
    fn new(size: usize, times: usize) -> Self {
        let (host, _) = Host::new(Limits::default(), drop);
        let handler = Repeat { message: vec![7; size].into(), times };
        let mut channel = Channel::new(handler, host, 0, None);
        let (mut batch, mut transport) = (Batch::default(), Null { blocked: false });
        let now = Instant::now();
        let mut round = channel.round(&mut transport, &mut batch, now);
        round.start();
        round.finish();
        Self { channel, batch, now }
    }

    fn round(&mut self, mut transport: Null) {
        let mut round = self.channel.round(&mut transport, &mut self.batch, self.now);
        round.read(&mut [0]);
        round.finish();
    }

    fn assert_all_sent(&self) {
        assert!(!self.channel.is_closing() && !self.channel.has_output());
    }
}

/// One round whose output the transport takes at once.
fn direct(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("direct");
    for (size, times) in [(64, 1), (64, 16), (1024, 16), (64 * 1024, 1)] {
        let mut connection = Connection::new(size, times);
        group.throughput(Throughput::Elements(times as u64));
        group.bench_function(format!("{times} x {size} B"), |bencher| {
            bencher.iter(|| connection.round(Null { blocked: false }));
        });
        connection.assert_all_sent();
    }
}

/// Rounds whose output is refused and queued, and then one that sends it all.
fn backlog(criterion: &mut Criterion) {
    const ROUNDS: u64 = 128;
    let mut group = criterion.benchmark_group("backlog");
    group.throughput(Throughput::Elements(ROUNDS + 1));
    for size in [64, 1024, 64 * 1024] {
        let mut connection = Connection::new(size, 1);
        group.bench_function(BenchmarkId::from_parameter(size), |bencher| {
            bencher.iter(|| {
                (0..ROUNDS).for_each(|_| connection.round(Null { blocked: true }));
                connection.round(Null { blocked: false });
            });
        });
        connection.assert_all_sent();
    }
}

criterion_group!(benches, direct, backlog);
criterion_main!(benches);
