//! The gateway's transports, which are compared with each other.

use std::fmt;

use anyhow::Result;

use super::features::Features;
use super::push_server::{PushServer, PushServerKind, SHARED, SUBSCRIBED, login};
use crate::gateway::Binary;
use crate::generators::{DeflateSubscriber, Receiver, StreamSubscriber};
use crate::process::WAIT_LIMIT;
use crate::sys;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Transport {
    WebSocket,
    /// WebSocket with permessage-deflate.
    Compressed,
    HttpStream,
    Sse,
}

impl Transport {
    pub(crate) fn start(self, kind: PushServerKind, binary: &Binary) -> Result<PushServer> {
        kind.start(
            binary,
            Features { compression: self == Self::Compressed, ..Features::default() },
        )
    }

    /// Subscriber `index`, on the shared channel and its own.
    pub(crate) fn subscribe(self, server: &PushServer, index: usize) -> Result<Box<dyn Receiver>> {
        let connect = || sys::connect(server.listener, index, WAIT_LIMIT);
        let mut subscriber: Box<dyn Receiver> = match self {
            Self::WebSocket => return Ok(Box::new(server.subscribe(index, SHARED)?)),
            Self::Compressed => Box::new(DeflateSubscriber::open(connect()?, &login(index)?)?),
            Self::HttpStream => {
                Box::new(StreamSubscriber::http_stream(connect()?, &login(index)?)?)
            }
            Self::Sse => Box::new(StreamSubscriber::sse(connect()?, &login(index)?)?),
        };
        if server.kind.is_gateway() {
            subscriber.skip_to(SUBSCRIBED)?;
        }
        Ok(subscriber)
    }
}

impl fmt::Display for Transport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::WebSocket => "WebSocket",
            Self::Compressed => "compressed",
            Self::HttpStream => "HTTP stream",
            Self::Sse => "SSE",
        })
    }
}
