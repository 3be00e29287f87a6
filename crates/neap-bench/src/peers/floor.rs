//! The floor: one read and one write per batch. It does not look for frames.

use std::io::{self, ErrorKind, Read, Write};

use anyhow::Result;
use mio::net::{TcpListener, TcpStream};
use mio::{Events, Interest, Poll, Token};
use slab::Slab;

const LISTENER: Token = Token(usize::MAX);

pub(super) fn serve() -> Result<()> {
    let mut poll = Poll::new()?;
    let mut listener = TcpListener::bind(super::ANY_PORT)?;
    poll.registry().register(&mut listener, LISTENER, Interest::READABLE)?;
    super::announce(listener.local_addr()?);

    let mut streams = Slab::new();
    let mut events = Events::with_capacity(1024);
    let mut buffer = vec![0; 64 * 1024];
    loop {
        match poll.poll(&mut events, None) {
            Err(error) if error.kind() == ErrorKind::Interrupted => continue,
            result => result?,
        }
        for event in &events {
            let Token(key) = event.token();
            if event.token() == LISTENER {
                while let Some((mut stream, _)) = if_ready(listener.accept())? {
                    stream.set_nodelay(true)?;
                    let token = Token(streams.vacant_key());
                    poll.registry().register(&mut stream, token, Interest::READABLE)?;
                    streams.insert(stream);
                }
            } else if echo(&mut streams[key], &mut buffer).is_err() || event.is_read_closed() {
                streams.remove(key);
            }
        }
    }
}

/// Keeps no output: a client that lets its socket fill up is closed, which fails the benchmark.
fn echo(stream: &mut TcpStream, buffer: &mut [u8]) -> io::Result<()> {
    while let Some(length) = if_ready(stream.read(buffer))? {
        stream.write_all(&buffer[..length])?;
        if length < buffer.len() {
            break;
        }
    }
    Ok(())
}

fn if_ready<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(None),
        result => result.map(Some),
    }
}
