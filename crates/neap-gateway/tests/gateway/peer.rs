//! A client for every transport and encoding, over any stream.

use std::collections::VecDeque;
use std::io::{ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use neap_protocol::{Command, Encoding, Reply};
use serde_json::{Value, json};
use tungstenite::protocol::Role;
use tungstenite::{Message, WebSocket};

use crate::harness::{Gateway, command};

/// Reached only by a test that fails.
const PATIENCE: Duration = Duration::from_secs(60);

/// The first listener is for WebSocket, and the second for bare TCP. Both get the settings `each`.
pub(crate) fn both_listeners(each: &str) -> String {
    format!(
        "[[listeners]]\n{each}\n[[listeners]]\naddress = '127.0.0.1:0'\ntransport = 'tcp'\n{each}\n"
    )
}

pub(crate) fn start_both(settings: &str, each: &str) -> (Gateway, [SocketAddr; 2]) {
    let (command, _file) = command(&format!("{settings}\n{}", both_listeners(each)));
    Gateway::launch(command)
}

pub(crate) fn dial(address: SocketAddr) -> TcpStream {
    let stream = TcpStream::connect(address).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream.set_nodelay(true).unwrap();
    stream
}

/// A WebSocket handshake. Each of the further `headers` ends in CRLF.
pub(crate) fn handshake(query: &str, headers: &str) -> String {
    format!(
        "GET /connection/websocket{query} HTTP/1.1\r\nHost: chat.test\r\nUpgrade: websocket\r\n\
         Connection: Upgrade\r\nSec-WebSocket-Version: 13\r\n\
         Sec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==\r\n{headers}\r\n"
    )
}

/// Sends `request` in one write, and returns the status and the head of the response.
pub(crate) fn exchange(stream: &mut impl Stream, request: impl AsRef<[u8]>) -> (u16, String) {
    stream.write_all(request.as_ref()).unwrap();
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        let mut byte = [0];
        stream.read_exact(&mut byte).unwrap();
        head.push(byte[0].into());
    }
    (head.split(' ').nth(1).unwrap().parse().unwrap(), head)
}

/// A command whose payloads, if any, are JSON.
pub(crate) fn typed(command: Value) -> Command {
    serde_json::from_str(&command.to_string()).unwrap()
}

pub(crate) trait Stream: Read + Write + 'static {}

impl<S: Read + Write + 'static> Stream for S {}

pub(crate) struct Peer {
    link: Link,
    encoding: Encoding,
    unread: VecDeque<Reply>,
}

enum Link {
    WebSocket(Box<WebSocket<Box<dyn Stream>>>),
    /// With what has arrived of the next reply.
    Tcp(Box<dyn Stream>, Vec<u8>),
}

impl Peer {
    pub(crate) fn json(stream: impl Stream) -> Self {
        Self::open(stream, handshake("", ""), Encoding::Json)
    }

    pub(crate) fn protobuf(stream: impl Stream) -> Self {
        let request = handshake("", "Sec-WebSocket-Protocol: centrifuge-protobuf\r\n");
        Self::open(stream, request, Encoding::Protobuf)
    }

    pub(crate) fn open(
        mut stream: impl Stream,
        request: impl AsRef<[u8]>,
        encoding: Encoding,
    ) -> Self {
        let (status, head) = exchange(&mut stream, request);
        assert_eq!(status, 101, "{head}");
        let socket = WebSocket::from_raw_socket(Box::new(stream) as _, Role::Client, None);
        Self { link: Link::WebSocket(Box::new(socket)), encoding, unread: VecDeque::new() }
    }

    pub(crate) fn tcp(stream: impl Stream) -> Self {
        let link = Link::Tcp(Box::new(stream), Vec::new());
        Self { link, encoding: Encoding::Protobuf, unread: VecDeque::new() }
    }

    /// Logs in anonymously, and subscribes.
    pub(crate) fn join(mut self, channel: &str) -> Self {
        assert_eq!(self.log_in(""), Ok(()));
        self.send(&typed(json!({"id": 2, "subscribe": {"channel": channel}})));
        let reply = self.next().unwrap();
        assert!(reply.subscribe.is_some(), "{reply:?}");
        self
    }

    /// Fails with the code of the error or the disconnect.
    pub(crate) fn log_in(&mut self, token: &str) -> Result<(), u32> {
        self.send(&typed(json!({"id": 1, "connect": {"token": token}})));
        let reply = self.next()?;
        reply.connect.map(drop).ok_or_else(|| reply.error.unwrap().code)
    }

    pub(crate) fn send(&mut self, command: &Command) {
        let mut bytes = Vec::new();
        self.encoding.encode(command, &mut bytes).unwrap();
        self.send_bytes(&bytes);
    }

    pub(crate) fn send_bytes(&mut self, bytes: &[u8]) {
        match (&mut self.link, self.encoding) {
            (Link::WebSocket(socket), Encoding::Json) => {
                socket.send(Message::text(str::from_utf8(bytes).unwrap())).unwrap();
            }
            (Link::WebSocket(socket), _) => socket.send(Message::binary(bytes.to_vec())).unwrap(),
            (Link::Tcp(stream, _), _) => stream.write_all(bytes).unwrap(),
        }
    }

    /// The next reply that is no join or leave, or else the code with which the gateway closes.
    pub(crate) fn next(&mut self) -> Result<Reply, u32> {
        loop {
            let Some(reply) = self.unread.pop_front() else {
                self.receive()?;
                continue;
            };
            let Some(push) = &reply.push else { return Ok(reply) };
            if let (Some(disconnect), Link::Tcp(stream, _)) = (&push.disconnect, &mut self.link) {
                assert!(!disconnect.reason.is_empty(), "SDKs need a reason");
                let end = stream.read(&mut [0]).map_err(|error| error.kind());
                assert!(matches!(end, Ok(0) | Err(ErrorKind::ConnectionReset)), "{end:?}");
                return Err(disconnect.code);
            }
            if push.join.is_none() && push.leave.is_none() {
                return Ok(reply);
            }
        }
    }

    /// The payload of the next reply, which must be a publication.
    pub(crate) fn payload(&mut self) -> Vec<u8> {
        self.next().unwrap().push.unwrap().r#pub.unwrap().data.into()
    }

    fn receive(&mut self) -> Result<(), u32> {
        match &mut self.link {
            Link::WebSocket(socket) => {
                let bytes = match (socket.read().unwrap(), self.encoding) {
                    (Message::Text(text), Encoding::Json) => text.into(),
                    (Message::Binary(bytes), Encoding::Protobuf) => bytes,
                    (Message::Close(Some(frame)), _) => return Err(u16::from(frame.code).into()),
                    (other, _) => panic!("unexpected {other:?}"),
                };
                let mut input = &bytes[..];
                while !input.is_empty() {
                    self.unread.push_back(self.encoding.decode(&mut input).unwrap());
                }
            }
            Link::Tcp(stream, partial) => {
                let mut buffer = [0; 4096];
                let length = stream.read(&mut buffer).unwrap();
                assert!(length > 0, "the stream ended without a disconnect");
                partial.extend(&buffer[..length]);
                let mut input = &partial[..];
                self.unread.extend(std::iter::from_fn(|| self.encoding.decode(&mut input).ok()));
                *partial = input.to_vec();
            }
        }
        Ok(())
    }
}
