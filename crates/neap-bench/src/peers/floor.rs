//! The floors: servers that make only the system calls that the work needs, as a lower bound.

use std::io::{self, ErrorKind, Read, Write};
use std::mem;

use anyhow::{Context, Result};
use mio::net::{TcpListener, TcpStream};
use mio::{Events, Interest, Poll, Token};
use slab::Slab;
use socket2::SockRef;
use tungstenite::handshake::derive_accept_key;
use tungstenite::protocol::frame::Frame;
use tungstenite::protocol::frame::coding::{Data, OpCode};

use super::SUBSCRIBED;
use crate::sys::if_ready;

const LISTENER: Token = Token(usize::MAX);

/// The size of the gateway's answer to a login, with a client's id and two positions.
const LOGIN_REPLY_BYTES: usize = 280;

/// One read and one write per batch. It does not look for frames.
pub(super) fn echo_server() -> Result<()> {
    serve(|stream, (), buffer| echo(stream, buffer))
}

/// Answers a WebSocket handshake, and then one message without looking into it. Each must arrive in
/// one piece.
pub(super) fn login_server() -> Result<()> {
    let text = format!("{SUBSCRIBED:LOGIN_REPLY_BYTES$}");
    let mut reply = Vec::new();
    Frame::message(text, OpCode::Data(Data::Text), true).format(&mut reply)?;
    serve(|stream, is_upgraded: &mut bool, buffer| {
        let Some(length @ 1..) = if_ready(stream.read(buffer))? else { return Ok(()) };
        if mem::replace(is_upgraded, true) {
            stream.write_all(&reply)
        } else {
            stream.write_all(upgrade(&buffer[..length]).ok_or(ErrorKind::InvalidData)?.as_bytes())
        }
    })
}

/// The answer to a handshake. It agrees to compression if that is offered.
fn upgrade(request: &[u8]) -> Option<String> {
    let mut headers = [httparse::EMPTY_HEADER; 16];
    httparse::Request::new(&mut headers).parse(request).ok()?;
    let header = |name| headers.iter().find(|it| it.name.eq_ignore_ascii_case(name));
    let accept = derive_accept_key(header("sec-websocket-key")?.value);
    let extensions = header("sec-websocket-extensions").map_or(
        "",
        |_| "Sec-WebSocket-Extensions: permessage-deflate; server_no_context_takeover\r\n",
    );
    Some(format!(
        "HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n\
         Sec-WebSocket-Accept: {accept}\r\n{extensions}\r\n"
    ))
}

/// Calls `ready` for each connection that has input, with that connection's state.
fn serve<State: Default>(
    ready: impl Fn(&mut TcpStream, &mut State, &mut [u8]) -> io::Result<()>,
) -> Result<()> {
    let mut poll = Poll::new()?;
    let mut listener = TcpListener::bind(super::ANY_PORT)?;
    // Accepted sockets inherit this.
    SockRef::from(&listener).set_tcp_nodelay(true)?;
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
                    let token = Token(streams.vacant_key());
                    poll.registry().register(&mut stream, token, Interest::READABLE)?;
                    streams.insert((stream, State::default()));
                }
                continue;
            }
            let (stream, state) = &mut streams[key];
            if ready(stream, state, &mut buffer).is_err() || event.is_read_closed() {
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
            let (mut stream, mut request) = (listener.accept()?.0, [0; 1024]);
            stream.set_nodelay(true)?;
            let length = stream.read(&mut request)?;
            stream.write_all(upgrade(&request[..length]).context("a bad handshake")?.as_bytes())?;
            subscribers.push(stream);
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
