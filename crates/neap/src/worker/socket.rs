use std::io::{self, IoSlice, Read};
use std::net::{Shutdown, SocketAddr};

use neap_channel::driver::Transport;
use neap_reactor::Registered;
use socket2::Socket;

use crate::sys;

/// A stream socket on this loop's reactor.
#[derive(Debug)]
pub(super) struct Stream(pub(super) Registered<Socket>);

impl Transport for Stream {
    #[inline]
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read_stream(buffer.len(), |mut socket| socket.read(buffer))
    }

    #[inline]
    fn write(&mut self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        let offered = slices.iter().map(|slice| slice.len()).sum();
        self.0.write_stream(offered, |socket| match slices {
            [only] => socket.send_with_flags(only, sys::SEND_FLAGS),
            _ => socket.send_vectored_with_flags(slices, sys::SEND_FLAGS),
        })
    }

    fn shutdown(&mut self) -> io::Result<()> {
        self.0.get_ref().shutdown(Shutdown::Write)
    }

    fn local_addr(&self) -> Option<SocketAddr> {
        self.0.get_ref().local_addr().ok()?.as_socket()
    }

    fn is_read_closed(&self) -> bool {
        self.0.is_read_closed()
    }
}
