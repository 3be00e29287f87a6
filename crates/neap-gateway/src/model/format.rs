//! The forms in which replies travel.

use bytes::Bytes;
use neap::codec::websocket::Frame;
use neap_protocol::{Encoding, Push, Reply};

use super::payload::with_null_for_binary;

/// A transport together with an encoding.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Format {
    /// JSON in WebSocket text messages.
    Json,
    /// Protobuf in WebSocket binary messages.
    Protobuf,
    /// Protobuf on the bare stream.
    Tcp,
    /// JSON in server-sent events.
    Sse,
    /// Lines of JSON in a streamed HTTP response.
    JsonStream,
    /// Protobuf in a streamed HTTP response.
    ProtobufStream,
}

impl Format {
    /// A hand-over names a format by its place here, so a new one goes last.
    pub(crate) const ALL: [Self; 6] =
        [Self::Json, Self::Protobuf, Self::Tcp, Self::Sse, Self::JsonStream, Self::ProtobufStream];

    pub(crate) fn encoding(self) -> Encoding {
        match self {
            Self::Json | Self::Sse | Self::JsonStream => Encoding::Json,
            Self::Protobuf | Self::Tcp | Self::ProtobufStream => Encoding::Protobuf,
        }
    }

    /// Marks the end of each encoded reply, where neither the transport nor the encoding does.
    pub(crate) fn delimit(self, mut replies: Vec<u8>) -> Vec<u8> {
        match self {
            Self::Json | Self::Protobuf | Self::Tcp | Self::ProtobufStream => replies,
            Self::JsonStream => {
                replies.push(b'\n');
                replies
            }
            Self::Sse => {
                // A bare CR would end an event's line. In JSON it can only be white space.
                replies.retain(|&byte| byte != b'\r');
                let lines = replies.split(|&byte| byte == b'\n');
                Vec::from_iter(lines.flat_map(|line| [b"data: ", line, b"\n\n"])).concat()
            }
        }
    }
}

/// Replies that are encoded once, and written to many connections of one [`Format`].
#[derive(Debug)]
pub(crate) enum Frames {
    WebSocket(Frame),
    Bytes(Bytes),
}

impl Frames {
    /// One message with all of `pushes`, each of which is a publication, a join or a leave.
    pub(crate) fn new(format: Format, size_hint: usize, pushes: Vec<Push>) -> Self {
        let (encoding, mut bytes) = (format.encoding(), Vec::with_capacity(size_hint));
        for push in pushes {
            let push = Reply::default().push(push);
            if encoding.encode(&push, &mut bytes).is_err() {
                let push = with_null_for_binary(push);
                encoding.encode(&push, &mut bytes).expect("all its payloads are JSON now");
            }
        }
        match format {
            Format::Json => {
                Self::WebSocket(Frame::text(str::from_utf8(&bytes).expect("JSON is UTF-8")))
            }
            Format::Protobuf => Self::WebSocket(Frame::binary(&bytes)),
            Format::Tcp | Format::Sse | Format::JsonStream | Format::ProtobufStream => {
                // A slow reader's queue is charged for the length, so it must hold no spare capacity.
                Self::Bytes(format.delimit(bytes).into_boxed_slice().into())
            }
        }
    }

    /// Adds a compressed form, for the WebSockets that have agreed on that.
    pub(crate) fn with_deflate(self) -> Self {
        match self {
            Self::WebSocket(frame) => Self::WebSocket(frame.with_deflate()),
            Self::Bytes(_) => self,
        }
    }
}
