//! The load generator for framed echo: a 4-byte big-endian length, then the body.
//!
//! A batch costs it one write, one read, a number stamped into each message and one comparison.

use std::io::{self, ErrorKind, Read, Write};
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use mio::net::TcpStream;
use mio::{Events, Interest, Poll, Token};

use crate::process::PATIENCE;
use crate::sys;

const HEADER: usize = size_of::<u32>();
const BODY: usize = 64;
const FRAME: usize = HEADER + BODY;

pub(crate) struct EchoLoad {
    address: SocketAddr,
    in_flight: usize,
    poll: Poll,
    events: Events,
    connections: Vec<Connection>,
    buffer: Vec<u8>,
    sent: u64,
}

impl EchoLoad {
    /// Each connection sends `in_flight` messages, and the next ones when those have come back.
    pub(crate) fn new(address: SocketAddr, in_flight: usize) -> Result<Self> {
        Ok(Self {
            address,
            in_flight,
            poll: Poll::new()?,
            events: Events::with_capacity(1024),
            connections: Vec::new(),
            // Longer than a batch, so that a read always empties the socket of a correct server.
            buffer: vec![0; in_flight * FRAME + 1],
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
                let stream = sys::connect(self.address, index, PATIENCE)
                    .with_context(|| format!("cannot open connection {index}"))?;
                stream.set_nonblocking(true)?;
                let mut stream = TcpStream::from_std(stream);
                self.poll.registry().register(&mut stream, Token(index), Interest::READABLE)?;
                self.connections.push(Connection::new(stream, self.in_flight));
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

    /// Has the connections from `first` on send batches, at least one, until `end`.
    fn exchange(&mut self, first: usize, end: Instant) -> Result<()> {
        let mut waiting = self.connections.len() - first;
        for connection in &mut self.connections[first..] {
            connection.send(&mut self.sent)?;
        }

        while waiting > 0 {
            match self.poll.poll(&mut self.events, Some(PATIENCE)) {
                Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                result => result?,
            }
            ensure!(!self.events.is_empty(), "{waiting} connections got no echo in {PATIENCE:?}");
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
    batch: Vec<u8>,
    /// How much of `batch` has come back.
    echoed: usize,
}

impl Connection {
    fn new(stream: TcpStream, in_flight: usize) -> Self {
        let frame = (BODY as u32).to_be_bytes().into_iter().chain((1..).take(BODY));
        let batch = frame.collect::<Vec<u8>>().repeat(in_flight);
        Self { stream, echoed: batch.len(), batch }
    }

    /// No two messages carry the same number, so one that is repeated or misrouted is noticed.
    fn send(&mut self, sent: &mut u64) -> io::Result<()> {
        for frame in self.batch.chunks_exact_mut(FRAME) {
            *sent += 1;
            frame[HEADER..][..size_of::<u64>()].copy_from_slice(&sent.to_le_bytes());
        }
        self.echoed = 0;
        // The send buffer is empty, and far larger than a batch.
        self.stream.write_all(&self.batch)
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

#[cfg(test)]
mod tests {
    use std::net::TcpListener;
    use std::thread;

    use super::*;

    type Tamper = fn(first: &[u8], second: &mut [u8]);

    /// Sends batches of two to a server that passes the second batch through `tamper`.
    fn second_batch(tamper: Tamper) -> Result<u64> {
        let listener = TcpListener::bind("127.0.0.1:0")?;
        let mut load = EchoLoad::new(listener.local_addr()?, 2)?;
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
