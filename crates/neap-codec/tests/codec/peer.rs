//! A WebSocket server and client to test, and the frames to test them with.

use std::cell::RefCell;
use std::rc::Rc;

use neap_channel::{Context, Handler, MemoryChannel, Result};
use neap_codec::websocket::{Endpoint, Message, WebSocket};

use crate::support::text_output;

/// First bytes of a frame. Without `FIN`, more fragments follow.
pub(crate) const FIN: u8 = 0x80;
pub(crate) const MORE: u8 = 0;
pub(crate) const TEXT: u8 = 1;
pub(crate) const BINARY: u8 = 2;
pub(crate) const CLOSE: u8 = 8;
pub(crate) const PING: u8 = 9;
pub(crate) const PONG: u8 = 10;

const KEY: [u8; 4] = [0x37, 0xfa, 0x21, 0x3d];

pub(crate) type Peer = MemoryChannel<(WebSocket, Echo)>;
type Action = Box<dyn FnOnce(&mut Context<Echo>) -> Result + Send>;

/// Echoes data, notes everything else, and runs the test's own code as its events.
#[derive(Default, Clone)]
pub(crate) struct Echo(Rc<RefCell<Vec<String>>>);

impl Echo {
    pub(crate) fn notes(&self) -> Vec<String> {
        self.0.take()
    }
}

impl Handler for Echo {
    type Stage = WebSocket;
    type Event = Action;

    fn active(&mut self, _: &mut Context<Self>) -> Result {
        self.0.borrow_mut().push("active".into());
        Ok(())
    }

    fn read(&mut self, cx: &mut Context<Self>, message: Message) -> Result {
        self.0.borrow_mut().push(match message {
            Message::Pong(bytes) => format!("pong {}", bytes.escape_ascii()),
            Message::Close(close) => format!("close {} {}", close.code(), close.reason()),
            data => return cx.write(data),
        });
        Ok(())
    }

    fn event(&mut self, cx: &mut Context<Self>, action: Action) -> Result {
        action(cx)
    }
}

pub(crate) fn server() -> Peer {
    MemoryChannel::new((WebSocket::server(), Echo::default()))
}

pub(crate) fn limited_server(max: usize) -> Peer {
    MemoryChannel::new((WebSocket::server().max_message_bytes(max), Echo::default()))
}

/// Runs `action` as a callback of the handler.
pub(crate) fn act(
    peer: &mut Peer,
    action: impl FnOnce(&mut Context<Echo>) -> Result + Send + 'static,
) {
    assert!(peer.handle().send(Box::new(action)).is_ok());
    peer.run();
}

/// The header of a client's frame.
pub(crate) fn header(first: u8, length: usize) -> Vec<u8> {
    let length = match length {
        0..126 => vec![0x80 | length as u8],
        126..65_536 => [&[0xfe][..], &(length as u16).to_be_bytes()].concat(),
        _ => [&[0xff][..], &(length as u64).to_be_bytes()].concat(),
    };
    [&[first][..], &length, &KEY].concat()
}

/// A client's frame.
pub(crate) fn frame(first: u8, payload: impl AsRef<[u8]>) -> Vec<u8> {
    let payload = payload.as_ref();
    let mut frame = header(first, payload.len());
    frame.extend(payload.iter().zip(KEY.iter().cycle()).map(|(byte, key)| byte ^ key));
    frame
}

pub(crate) fn close_frame(code: u16, reason: impl AsRef<[u8]>) -> Vec<u8> {
    frame(FIN | CLOSE, [&code.to_be_bytes(), reason.as_ref()].concat())
}

/// The server's close frame, with no reason.
pub(crate) fn farewell(code: u16) -> Vec<u8> {
    [[FIN | CLOSE, 2], code.to_be_bytes()].concat()
}

/// A client that has offered `v1` and `v2`, its handler, and the reply that would accept it.
pub(crate) fn connecting() -> (Peer, Echo, String) {
    let endpoint = Endpoint::new("localhost", "/").and_then(|it| it.protocol("v1")?.protocol("v2"));
    let echo = Echo::default();
    let mut client = MemoryChannel::new((WebSocket::connect(&endpoint.unwrap()), echo.clone()));
    let request = text_output(&mut client);
    let key = request.lines().find_map(|line| line.strip_prefix("Sec-WebSocket-Key: ")).unwrap();
    let reply = format!(
        "HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n\
         Sec-WebSocket-Accept: {}\r\n\r\n",
        tungstenite::handshake::derive_accept_key(key.as_bytes())
    );
    (client, echo, reply)
}

pub(crate) fn connected() -> Peer {
    let (mut client, _, reply) = connecting();
    client.receive(reply);
    client
}
