//! Pushes that are encoded once, and written to many connections of one [`Format`].

use bytes::Bytes;
use neap::codec::websocket::Frame;
use neap_protocol::{Push, Reply, json};

use super::format::Format;
use super::payload::with_null_for_binary;

#[derive(Debug)]
pub(crate) enum Frames {
    WebSocket(Frame),
    /// A WebSocket message for each push.
    Messages(Box<[Frame]>),
    Bytes(Bytes),
    Events(Box<[SseEvent]>),
}

/// A one-way server-sent event without its id, which differs from client to client.
#[derive(Debug)]
pub(crate) struct SseEvent {
    pub(crate) reply: Reply,
    /// The line with the reply, and the empty line that ends the event.
    pub(crate) data: Vec<u8>,
}

impl SseEvent {
    /// On average, an event's share of the ids is at most this much longer than the event itself.
    pub(crate) const SHORT_ID: usize = 128;

    /// About the most that a publication of `bytes` takes as an event, with its share of the ids.
    pub(crate) fn bytes_for(channel: &str, bytes: usize) -> usize {
        2 * (channel.len() + bytes + r#"data: {"channel":"","pub":}"#.len()) + Self::SHORT_ID
    }

    pub(crate) fn new(reply: Reply) -> Result<Self, json::Error> {
        let mut bytes = Vec::new();
        Format::UniSse.encode(&reply, &mut bytes)?;
        Ok(Self { reply, data: Format::UniSse.delimit(bytes) })
    }
}

impl Frames {
    /// Each of `pushes` is a publication, a join or a leave.
    pub(crate) fn new(format: Format, size_hint: usize, pushes: Vec<Push>) -> Self {
        let together = |pushes: Vec<Push>| {
            let mut bytes = Vec::with_capacity(size_hint);
            pushes.into_iter().for_each(|push| _ = append(format, push, &mut bytes));
            format.delimit(bytes)
        };
        let alone = |push| {
            let mut bytes = Vec::new();
            (append(format, push, &mut bytes), format.delimit(bytes))
        };
        let text = |bytes: Vec<u8>| Frame::text(str::from_utf8(&bytes).expect("JSON is UTF-8"));
        match format {
            Format::Json => Self::WebSocket(text(together(pushes))),
            Format::Protobuf => Self::WebSocket(Frame::binary(&together(pushes))),
            Format::UniWebSocket => {
                Self::Messages(pushes.into_iter().map(alone).map(|(_, it)| text(it)).collect())
            }
            Format::UniSse => {
                let event = |(reply, data)| SseEvent { reply, data };
                Self::Events(pushes.into_iter().map(alone).map(event).collect())
            }
            // A slow reader's queue is charged for the length, so it must hold no spare capacity.
            Format::Tcp
            | Format::Sse
            | Format::JsonStream
            | Format::ProtobufStream
            | Format::UniStream => Self::Bytes(together(pushes).into_boxed_slice().into()),
        }
    }

    /// Adds a compressed form, for the WebSockets that have agreed on that.
    pub(crate) fn with_deflate(self) -> Self {
        match self {
            Self::WebSocket(frame) => Self::WebSocket(frame.with_deflate()),
            Self::Messages(all) => {
                Self::Messages(all.into_iter().map(Frame::with_deflate).collect())
            }
            Self::Bytes(_) | Self::Events(_) => self,
        }
    }
}

/// Adds `push` to `output`, and returns the reply that was encoded.
fn append(format: Format, push: Push, output: &mut Vec<u8>) -> Reply {
    let mut reply = Reply::default().push(push);
    if format.encode(&reply, output).is_err() {
        reply = with_null_for_binary(reply);
        format.encode(&reply, output).expect("all its payloads are JSON now");
    }
    reply
}
