//! The load generator for echo servers.
//!
//! A batch costs it one write, one read, a number stamped into each message and one comparison.

use std::io::{self, ErrorKind, Read, Write};
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use hdrhistogram::Histogram;
use mio::net::TcpStream;
use mio::{Events, Interest, Poll, Token};

use super::flood::Flood;
use super::websocket;
use crate::process::WAIT_LIMIT;
use crate::sys;

/// A WebSocket mask. It is not zero, since a server could skip unmasking for that.
const MASK: [u8; 4] = *b"mask";

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Framing {
    /// A 4-byte big-endian length.
    Length,
    /// Text messages, of 125 bytes at most.
    WebSocket,
}

/// Each connection sends `in_flight` messages, and the next ones when those have come back.
#[derive(Clone, Copy)]
pub(crate) struct Shape {
    pub(crate) framing: Framing,
    pub(crate) body: usize,
    pub(crate) in_flight: usize,
}

impl Shape {
    pub(crate) const SMALL: Self = Self { framing: Framing::Length, body: 64, in_flight: 1 };

    /// One message as it is sent, and as it comes back.
    pub(super) fn message(self) -> [Vec<u8>; 2] {
        let body = || (b'a'..=b'z').cycle().take(self.body);
        if self.framing == Framing::Length {
            let frame: Vec<_> =
                (self.body as u32).to_be_bytes().into_iter().chain(body()).collect();
            return [frame.clone(), frame];
        }
        let masked = body().zip(MASK.into_iter().cycle()).map(|(byte, key)| byte ^ key);
        [
            [0x81, 0x80 | self.body as u8].into_iter().chain(MASK).chain(masked).collect(),
            [0x81, self.body as u8].into_iter().chain(body()).collect(),
        ]
    }
}

pub(crate) struct EchoLoad {
    address: SocketAddr,
    shape: Shape,
    poll: Poll,
    events: Events,
    connections: Vec<Connection>,
    buffer: Vec<u8>,
    sent: u64,
}

impl EchoLoad {
    pub(crate) fn new(address: SocketAddr, shape: Shape) -> Result<Self> {
        Ok(Self {
            address,
            shape,
            poll: Poll::new()?,
            events: Events::with_capacity(1024),
            connections: Vec::new(),
            // Longer than a batch, so that a read always empties the socket of a correct server.
            buffer: vec![0; shape.in_flight * shape.message()[1].len() + 1],
            sent: 0,
        })
    }

    /// Opens `count` more connections, and has each echo one batch.
    pub(crate) fn connect(&mut self, count: usize) -> Result<()> {
        // No more at a time than the smallest backlog among the servers, which is mio's and tokio's.
        const WAVE: usize = 100;
        let end = self.connections.len() + count;
        for first in (self.connections.len()..end).step_by(WAVE) {
            for index in first..end.min(first + WAVE) {
                let mut stream = sys::connect(self.address, index, WAIT_LIMIT)
                    .with_context(|| format!("cannot open connection {index}"))?;
                if self.shape.framing == Framing::WebSocket {
                    stream = websocket(self.address, "/", stream)?.into_inner();
                }
                stream.set_nonblocking(true)?;
                let mut stream = TcpStream::from_std(stream);
                self.poll.registry().register(&mut stream, Token(index), Interest::READABLE)?;
                self.connections.push(Connection::new(stream, self.shape));
            }
            self.exchange(first, Instant::now())?;
        }
        Ok(())
    }

    /// Keeps every connection busy for `duration`, and returns the number of messages echoed.
    /// None is in flight when it returns.
    pub(crate) fn run(&mut self, duration: Duration) -> Result<u64> {
        let before = self.sent;
        self.exchange(0, Instant::now() + duration)?;
        Ok(self.sent - before)
    }

    /// Sends `rate` batches a second on the connections in turn, and returns their latencies in
    /// nanoseconds. Each counts from when it was due, so a stall counts against all that it held up.
    ///
    /// With `is_flooded`, one more connection sends as fast as the server takes it.
    pub(crate) fn pace(
        &mut self,
        rate: f64,
        duration: Duration,
        is_flooded: bool,
    ) -> Result<Histogram<u64>> {
        let mut flood = is_flooded.then(|| Flood::open(self.address)).transpose()?;
        let total = (rate * duration.as_secs_f64()).ceil() as usize;
        let (mut latencies, mut next) = (Histogram::new(3)?, 0);
        let mut due = vec![None; self.connections.len()];
        let start = Instant::now();
        while latencies.len() < total as u64 {
            ensure!(
                start.elapsed() < duration + WAIT_LIMIT,
                "echoes stayed away for {WAIT_LIMIT:?}"
            );
            let (at, index) =
                (start + Duration::from_secs_f64(next as f64 / rate), next % due.len());
            if next < total && due[index].is_none() && at <= Instant::now() {
                self.connections[index].send(&mut self.sent)?;
                (due[index], next) = (Some(at), next + 1);
            } else if let Some(flood) = &mut flood {
                flood.top_up()?;
            }
            // This loop spins, since waking from a sleep takes longer than the latency measured.
            self.poll.poll(&mut self.events, Some(Duration::ZERO))?;
            for Token(index) in self.events.iter().map(|event| event.token()) {
                if self.connections[index].receive(&mut self.buffer)? {
                    let at = due[index].take().context("an echo came twice")?;
                    latencies.record(at.elapsed().as_nanos() as u64)?;
                }
            }
        }
        Ok(latencies)
    }

    /// Has the connections from `first` on send batches, at least one, until `end`.
    fn exchange(&mut self, first: usize, end: Instant) -> Result<()> {
        let mut waiting = self.connections.len() - first;
        for connection in &mut self.connections[first..] {
            connection.send(&mut self.sent)?;
        }

        while waiting > 0 {
            match self.poll.poll(&mut self.events, Some(WAIT_LIMIT)) {
                Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                result => result?,
            }
            ensure!(!self.events.is_empty(), "{waiting} connections got no echo in {WAIT_LIMIT:?}");
            let goes_on = Instant::now() < end;
            for event in &self.events {
                let Token(index) = event.token();
                let connection = &mut self.connections[index];
                let is_echoed = connection.receive(&mut self.buffer);
                match is_echoed.with_context(|| format!("connection {index}"))? {
                    true if goes_on => connection.send(&mut self.sent)?,
                    true => waiting -= 1,
                    false => ensure!(!event.is_read_closed(), "connection {index} was closed"),
                }
            }
        }
        Ok(())
    }
}

struct Connection {
    stream: TcpStream,
    in_flight: usize,
    /// What the answer must be.
    batch: Vec<u8>,
    /// What is sent, if it differs from the answer.
    masked: Option<Vec<u8>>,
    /// How much of `batch` has come back.
    echoed: usize,
}

impl Connection {
    fn new(stream: TcpStream, shape: Shape) -> Self {
        let [sent, batch] = shape.message().map(|message| message.repeat(shape.in_flight));
        let masked = (sent != batch).then_some(sent);
        Self { stream, in_flight: shape.in_flight, echoed: batch.len(), batch, masked }
    }

    /// No two messages carry the same number, so one that is repeated or misrouted is noticed.
    fn send(&mut self, sent: &mut u64) -> io::Result<()> {
        stamp(&mut self.batch, self.in_flight, *sent, [0; 4]);
        if let Some(masked) = &mut self.masked {
            stamp(masked, self.in_flight, *sent, MASK);
        }
        *sent += self.in_flight as u64;
        self.echoed = 0;
        // The send buffer is empty, and far larger than a batch.
        self.stream.write_all(self.masked.as_ref().unwrap_or(&self.batch))
    }

    /// Returns whether this read completed the batch.
    fn receive(&mut self, buffer: &mut [u8]) -> Result<bool> {
        let received = match self.stream.read(buffer) {
            Ok(0) => bail!("the server closed it"),
            Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(false),
            result => &buffer[..result?],
        };
        ensure!(self.batch[self.echoed..].starts_with(received), "the echo is not what was sent");
        self.echoed += received.len();
        Ok(self.echoed == self.batch.len())
    }
}

/// Numbers the messages from `first`, in their last eight bytes and in ASCII.
fn stamp(batch: &mut [u8], messages: usize, first: u64, mask: [u8; 4]) {
    let (length, mask) = (batch.len() / messages, u64::from(u32::from_le_bytes(mask)));
    for (message, number) in batch.chunks_exact_mut(length).zip(first..) {
        let digits = (0..8).fold(0, |digits, place| digits << 8 | number >> (7 * place) & 0x7f);
        message[length - 8..].copy_from_slice(&(digits ^ mask ^ mask << 32).to_le_bytes());
    }
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;
    use std::thread;

    use super::*;

    const FRAME: usize = 68;

    type Tamper = fn(first: &[u8], second: &mut [u8]);

    /// Sends batches of two to a server that passes the second batch through `tamper`.
    fn second_batch(tamper: Tamper) -> Result<u64> {
        let listener = TcpListener::bind("127.0.0.1:0")?;
        let mut load =
            EchoLoad::new(listener.local_addr()?, Shape { in_flight: 2, ..Shape::SMALL })?;
        thread::spawn(move || -> io::Result<usize> {
            let (mut stream, _) = listener.accept()?;
            let [mut first, mut second] = [[0; 2 * FRAME]; 2];
            stream.read_exact(&mut first)?;
            stream.write_all(&first)?;
            stream.read_exact(&mut second)?;
            tamper(&first, &mut second);
            second.chunks(7).try_for_each(|piece| stream.write_all(piece))?;
            stream.read(&mut [0])
        });
        load.connect(1)?;
        load.run(Duration::ZERO)
    }

    #[test]
    fn an_echo_that_comes_in_pieces_is_counted() {
        assert_eq!(second_batch(|_, _| ()).unwrap(), 2);
    }

    #[test]
    fn a_stall_counts_against_every_message_that_was_due_during_it() -> Result<()> {
        const STALL: Duration = Duration::from_millis(200);
        let listener = TcpListener::bind("127.0.0.1:0")?;
        let mut load = EchoLoad::new(listener.local_addr()?, Shape::SMALL)?;
        thread::spawn(move || -> io::Result<()> {
            let (mut stream, mut message) = (listener.accept()?.0, [0; FRAME]);
            (0..).try_for_each(|number| {
                stream.read_exact(&mut message)?;
                if number == 1 {
                    thread::sleep(STALL);
                }
                stream.write_all(&message)
            })
        });
        load.connect(1)?;
        let latencies = load.pace(1000.0, STALL / 2, false)?;
        assert_eq!(latencies.len(), 100);
        assert!(Duration::from_nanos(latencies.min()) > STALL / 3);
        Ok(())
    }

    #[test]
    fn a_changed_reordered_or_repeated_message_is_an_error() {
        let faults: [Tamper; 3] = [
            |_, second| second[2 * FRAME - 1] ^= 1,
            |_, second| second.rotate_left(FRAME),
            |first, second| second.copy_from_slice(first),
        ];
        for fault in faults {
            let error = second_batch(fault).unwrap_err();
            assert_eq!(error.root_cause().to_string(), "the echo is not what was sent");
        }
    }
}
