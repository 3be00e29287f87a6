//! WebSocket frames, on either side of a connection.

use std::cell::RefCell;
use std::io::{self, Read, Write};
use std::rc::Rc;
use std::time::Instant;

use neap::codec::websocket::{Endpoint, Message, OwnedMessage, ProtocolError, WebSocket};
use neap::{CloseReason, Context, Handler, MemoryChannel, Result};
use tungstenite::protocol::{Role, WebSocketConfig};

use crate::split::pieces;

/// The messages are those that tungstenite reads, however the bytes are split, and wherever the
/// connection is handed over.
///
/// The input is a byte each for the side and the limit, the split and the hand-over, then frames.
pub fn check(input: &[u8]) -> usize {
    let [setup, split, cut, bytes @ ..] = input else { return 0 };
    let role = if setup & 1 == 0 { Role::Server } else { Role::Client };
    let limit = usize::from(setup >> 1).pow(2);

    let whole = Peer::open(role, limit).finish([bytes]);
    let parted = Peer::open(role, limit).finish(pieces(bytes, *split));
    assert_eq!((&parted.messages, parted.fault), (&whole.messages, whole.fault), "split");

    // A client masks its output at random, and cannot move.
    if role == Role::Server {
        assert_eq!(parted.output, whole.output, "split");
        let (before, after) = bytes.split_at(bytes.len().min(usize::from(*cut)));
        let mut peer = Peer::open(role, limit);
        peer.channel.receive(before);
        assert_eq!(peer.hand_over(limit).finish([after]), whole, "handed over");
    }

    let mut expected = read_by_tungstenite(role, limit, bytes);
    // Unlike RFC 6455, it lets a bad close code pass, and a short length in a long form, which in a
    // control frame counts as too long.
    use ProtocolError::{BadCloseCode, BadLength, ControlTooLong};
    if matches!(whole.fault, Some(BadLength | ControlTooLong | BadCloseCode(_))) {
        expected.truncate(whole.messages.len());
    }
    assert_eq!(whole.messages, expected, "tungstenite, after {:?}", whole.fault);
    expected.len()
}

/// All that a connection has shown by its end.
#[derive(Debug, PartialEq)]
pub(crate) struct Outcome {
    messages: Vec<tungstenite::Message>,
    fault: Option<ProtocolError>,
    output: Vec<u8>,
}

pub(crate) struct Peer {
    channel: MemoryChannel<(WebSocket, Recorder)>,
    recorder: Recorder,
}

impl Peer {
    pub(crate) fn new(stage: WebSocket) -> Self {
        let recorder = Recorder::default();
        Self { channel: MemoryChannel::new((stage, recorder.clone())), recorder }
    }

    fn open(role: Role, limit: usize) -> Self {
        if role == Role::Server {
            return Self::new(WebSocket::server().max_message_bytes(limit));
        }
        let endpoint = Endpoint::new("localhost", "/").unwrap();
        let mut peer = Self::new(WebSocket::connect(&endpoint).max_message_bytes(limit));
        let request = String::from_utf8(peer.channel.take_output()).unwrap();
        let key = request.lines().find_map(|line| line.strip_prefix("Sec-WebSocket-Key: "));
        peer.channel.receive(format!(
            "HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n\
             Sec-WebSocket-Accept: {}\r\n\r\n",
            tungstenite::handshake::derive_accept_key(key.unwrap().as_bytes())
        ));
        peer
    }

    /// One that is closing stays.
    fn hand_over(self, limit: usize) -> Self {
        if self.channel.closing_reason().is_some() {
            return self;
        }
        let Self { channel, recorder } = self;
        let pipeline = (WebSocket::server().max_message_bytes(limit), recorder.clone());
        Self { channel: channel.hand_over(|_| Ok(pipeline)).unwrap(), recorder }
    }

    pub(crate) fn finish<'a>(mut self, reads: impl IntoIterator<Item = &'a [u8]>) -> Outcome {
        reads.into_iter().for_each(|read| self.channel.receive(read));
        self.channel.receive_eof();
        let fault = match self.channel.close_reason().expect("it ends with its input") {
            CloseReason::Error(error) => Some(*error.downcast_ref().expect("the peer's fault")),
            reason if reason.is_orderly() => None,
            reason => panic!("it ended with: {reason}"),
        };
        Outcome { messages: self.recorder.0.take(), fault, output: self.channel.take_output() }
    }
}

#[derive(Clone, Default)]
struct Recorder(Rc<RefCell<Vec<tungstenite::Message>>>);

impl Handler for Recorder {
    type Stage = WebSocket;
    type Event = ();

    fn read(&mut self, _: &mut Context<Self>, message: Message) -> Result {
        self.0.borrow_mut().push(match message.into() {
            OwnedMessage::Text(text) => tungstenite::Message::text(text),
            OwnedMessage::Binary(bytes) => tungstenite::Message::binary(bytes),
            OwnedMessage::Pong(bytes) => tungstenite::Message::Pong(bytes.into()),
            // The code shows in the answer.
            _ => tungstenite::Message::Close(None),
        });
        Ok(())
    }

    fn export(&self, _: Instant) -> Option<Vec<u8>> {
        Some(Vec::new())
    }
}

fn read_by_tungstenite(role: Role, limit: usize, bytes: &[u8]) -> Vec<tungstenite::Message> {
    let config = WebSocketConfig::default()
        .read_buffer_size(1024)
        .max_frame_size(Some(bytes.len()))
        .max_message_size(Some(limit));
    let mut socket = tungstenite::WebSocket::from_raw_socket(Script(bytes), role, Some(config));
    let mut messages = Vec::new();
    while let Ok(message) = socket.read() {
        match message {
            tungstenite::Message::Ping(_) => {}
            tungstenite::Message::Close(_) => {
                messages.push(tungstenite::Message::Close(None));
                break;
            }
            message => messages.push(message),
        }
    }
    messages
}

/// A socket whose peer sends these bytes and takes anything.
struct Script<'a>(&'a [u8]);

impl Read for Script<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer)
    }
}

impl Write for Script<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
