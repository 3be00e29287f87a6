//! The floors: servers that make only the system calls that the work needs, as a lower bound.

use std::io::{self, ErrorKind, Read, Write};

use anyhow::Result;
use mio::net::{TcpListener, TcpStream};
use mio::{Events, Interest, Poll, Token};
use slab::Slab;

use crate::sys::if_ready;

const LISTENER: Token = Token(usize::MAX);

/// One read and one write per batch. It does not look for frames.
pub(super) fn echo_server() -> Result<()> {
    let mut poll = Poll::new()?;
    let mut listener = TcpListener::bind(super::ANY_PORT)?;
    poll.registry().register(&mut listener, LISTENER, Interest::READABLE)?;
    super::announce(listener.local_addr()?);

    let mut streams = Slab::new();
    let mut events = Events::with_capacity(1024);
    let mut buffer = vec![0; super::MAX_BODY];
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

/// Its first connection is the publisher's, which sends frames behind a 4-byte length. A frame is
/// written to each subscriber once, and an empty one has it accept the next subscriber.
pub(super) fn fan_out_server() -> Result<()> {
    let listener = std::net::TcpListener::bind(super::ANY_PORT)?;
    super::announce(listener.local_addr()?);
    let mut publisher = io::BufReader::new(listener.accept()?.0);
    let (mut subscribers, mut frame, mut length) = (Vec::new(), Vec::new(), [0; 4]);
    loop {
        publisher.read_exact(&mut length)?;
        frame.resize(u32::from_be_bytes(length) as usize, 0);
        publisher.read_exact(&mut frame)?;
        if frame.is_empty() {
            let stream = listener.accept()?.0;
            stream.set_nodelay(true)?;
            subscribers.push(tungstenite::accept(stream)?.into_inner());
        } else {
            subscribers.iter_mut().try_for_each(|subscriber| subscriber.write_all(&frame))?;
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
