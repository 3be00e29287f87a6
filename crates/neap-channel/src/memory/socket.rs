use std::collections::VecDeque;
use std::io::{self, ErrorKind, IoSlice, Read};
use std::net::SocketAddr;

use crate::driver::Transport;

/// Both directions of a pretend socket.
#[derive(Debug, Default)]
pub(super) struct Socket {
    pub(super) input: VecDeque<u8>,
    pub(super) input_ended: bool,
    pub(super) reset: bool,
    pub(super) output: Vec<u8>,
    pub(super) output_ended: bool,
    pub(super) window: Option<usize>,
    pub(super) writes: usize,
    pub(super) local: Option<SocketAddr>,
}

impl Transport for Socket {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if !self.input.is_empty() || self.input_ended {
            self.input.make_contiguous();
            self.input.read(buffer)
        } else if self.reset {
            Err(ErrorKind::ConnectionReset.into())
        } else {
            Err(ErrorKind::WouldBlock.into())
        }
    }

    fn write(&mut self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        if self.reset {
            return Err(ErrorKind::BrokenPipe.into());
        }
        if self.window == Some(0) {
            return Err(ErrorKind::WouldBlock.into());
        }
        let before = self.output.len();
        for slice in slices {
            let taken = slice.len().min(self.window.unwrap_or(usize::MAX));
            self.output.extend_from_slice(&slice[..taken]);
            self.window = self.window.map(|window| window - taken);
        }
        self.writes += 1;
        Ok(self.output.len() - before)
    }

    fn shutdown(&mut self) -> io::Result<()> {
        self.output_ended = true;
        Ok(())
    }

    fn local_addr(&self) -> Option<SocketAddr> {
        self.local
    }

    fn is_read_closed(&self) -> bool {
        self.input_ended || self.reset
    }
}
