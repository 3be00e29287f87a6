//! One connection that keeps a server's socket full of small messages.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};

use anyhow::{Result, ensure};

use super::Shape;
use crate::process::WAIT_LIMIT;
use crate::sys::{self, if_ready};

/// The most bytes in flight. That is more than a server reads at once, and less than it may queue.
const WINDOW: usize = 512 << 10;

/// The most that one call moves, so that the load's other connections are served on time.
const PIECE: usize = 16 << 10;

pub(super) struct Flood {
    stream: TcpStream,
    /// One message, over and over.
    pattern: Vec<u8>,
    period: usize,
    buffer: Vec<u8>,
    sent: usize,
    echoed: usize,
}

impl Flood {
    pub(super) fn open(address: SocketAddr) -> Result<Self> {
        let stream = sys::connect(address, 0, WAIT_LIMIT)?;
        stream.set_nonblocking(true)?;
        let [message, _] = Shape::SMALL.message();
        let (period, pattern) = (message.len(), message.repeat(PIECE / message.len() + 2));
        Ok(Self { stream, pattern, period, buffer: vec![0; PIECE], sent: 0, echoed: 0 })
    }

    pub(super) fn top_up(&mut self) -> Result<()> {
        if self.sent - self.echoed < WINDOW {
            let piece = &self.pattern[self.sent % self.period..][..PIECE];
            self.sent += if_ready(self.stream.write(piece))?.unwrap_or(0);
        } else if let Some(count) = if_ready(self.stream.read(&mut self.buffer))? {
            let expected = &self.pattern[self.echoed % self.period..][..count];
            ensure!(count > 0 && self.buffer[..count] == *expected, "the flood was not echoed");
            self.echoed += count;
        }
        Ok(())
    }
}
