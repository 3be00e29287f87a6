//! Many WebSocket subscribers on one thread.
//!
//! They share no code with the gateway, so that a mistake cannot cancel itself out.

use std::io::ErrorKind;
use std::net::SocketAddr;
use std::os::fd::AsRawFd;
use std::time::SystemTime;

use anyhow::{Context, Result, bail};
use mio::unix::SourceFd;
use mio::{Events, Interest, Poll, Token};
use serde::Deserialize;
use serde_json::json;
use tungstenite::{Message, WebSocket};

use super::Client;
use crate::process::WAIT_LIMIT;
use crate::sys::{self, StampedStream};

/// What one subscriber received.
#[derive(Clone, Default)]
pub(crate) struct Received {
    /// The number of the last publication. They start at 1.
    pub(crate) last: u64,
    /// How many publications did not follow the one before.
    pub(crate) out_of_sequence: u64,
    /// When the close frame 3001 `shutdown` reached the socket.
    pub(crate) notice: Option<SystemTime>,
    /// What ended the connection, if the notice did not.
    pub(crate) error: Option<String>,
}

/// Connections that are subscribed, and read nothing until [`Subscribers::listen`].
pub(crate) struct Subscribers {
    sockets: Vec<WebSocket<StampedStream>>,
}

impl Subscribers {
    pub(crate) fn connect(address: SocketAddr, channel: &str, count: usize) -> Result<Self> {
        let sockets = (0..count).map(|index| {
            subscribe(address, index, channel).with_context(|| format!("subscriber {index}"))
        });
        Ok(Self { sockets: sockets.collect::<Result<_>>()? })
    }

    /// Reads, and answers close frames, until the server has ended every connection.
    pub(crate) fn listen(self) -> Result<Vec<Received>> {
        let mut poll = Poll::new()?;
        for (index, socket) in self.sockets.iter().enumerate() {
            let stream = &socket.get_ref().stream;
            stream.set_nonblocking(true)?;
            let source = &mut SourceFd(&stream.as_raw_fd());
            poll.registry().register(source, Token(index), Interest::READABLE)?;
        }

        let mut open = self.sockets.len();
        let mut received = vec![Received::default(); open];
        let mut sockets: Vec<_> = self.sockets.into_iter().map(Some).collect();
        let mut events = Events::with_capacity(1024);
        while open > 0 {
            match poll.poll(&mut events, None) {
                Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                result => result?,
            }
            for Token(index) in events.iter().map(|event| event.token()) {
                let own = &mut received[index];
                if let Some(socket) = &mut sockets[index]
                    && let Err(error) = own.read_from(socket)
                {
                    own.error = own.notice.is_none().then(|| error.to_string());
                    sockets[index] = None;
                    open -= 1;
                }
            }
        }
        Ok(received)
    }
}

fn subscribe(address: SocketAddr, index: usize, channel: &str) -> Result<WebSocket<StampedStream>> {
    let stream = StampedStream::new(sys::connect(address, index, WAIT_LIMIT)?)?;
    let mut client = Client::open(address, stream, 1024)?;
    client.call("subscribe", json!({ "channel": channel }))?;
    Ok(client.socket)
}

impl Received {
    /// Reads all that has arrived. Any end of the connection is an error.
    fn read_from(&mut self, socket: &mut WebSocket<StampedStream>) -> Result<()> {
        loop {
            match socket.read() {
                Ok(Message::Text(text)) => text.lines().try_for_each(|line| self.record(line))?,
                Ok(Message::Close(Some(frame)))
                    if u16::from(frame.code) == 3001 && frame.reason == "shutdown" =>
                {
                    let arrival = socket.get_ref().arrival;
                    self.notice = Some(arrival.context("the kernel gave no arrival time")?);
                }
                Ok(other) => bail!("unexpected {other:?}"),
                Err(tungstenite::Error::Io(error)) if error.kind() == ErrorKind::WouldBlock => {
                    return Ok(());
                }
                Err(error) => return Err(error.into()),
            }
        }
    }

    fn record(&mut self, line: &str) -> Result<()> {
        let reply: Reply =
            serde_json::from_str(line).with_context(|| format!("unexpected {line}"))?;
        let number = reply.push.r#pub.data.number;
        self.out_of_sequence += u64::from(number != self.last + 1);
        self.last = number;
        Ok(())
    }
}

#[derive(Deserialize)]
struct Reply {
    push: Push,
}

#[derive(Deserialize)]
struct Push {
    r#pub: Publication,
}

#[derive(Deserialize)]
struct Publication {
    data: Data,
}

#[derive(Deserialize)]
struct Data {
    number: u64,
}
