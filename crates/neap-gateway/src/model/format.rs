//! The forms in which replies travel.

use neap_protocol::{Encoding, Reply, json};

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
    /// Bare pushes in server-sent events, each with an id.
    UniSse,
    /// Bare pushes as lines of a streamed HTTP response.
    UniStream,
    /// Bare pushes, one in each WebSocket text message.
    UniWebSocket,
}

impl Format {
    /// A hand-over names a format by its place here, so a new one goes last.
    pub(crate) const ALL: [Self; 9] = [
        Self::Json,
        Self::Protobuf,
        Self::Tcp,
        Self::Sse,
        Self::JsonStream,
        Self::ProtobufStream,
        Self::UniSse,
        Self::UniStream,
        Self::UniWebSocket,
    ];

    pub(crate) fn encoding(self) -> Encoding {
        match self {
            Self::Protobuf | Self::Tcp | Self::ProtobufStream => Encoding::Protobuf,
            Self::Json | Self::Sse | Self::JsonStream => Encoding::Json,
            Self::UniSse | Self::UniStream | Self::UniWebSocket => Encoding::Json,
        }
    }

    /// Whether the client sends nothing but its connect request.
    pub(crate) fn is_one_way(self) -> bool {
        matches!(self, Self::UniSse | Self::UniStream | Self::UniWebSocket)
    }

    /// Adds `reply` to the message in `output`. It fails if a payload should be JSON and is not.
    pub(crate) fn encode(self, reply: &Reply, output: &mut Vec<u8>) -> Result<(), json::Error> {
        match &reply.push {
            Some(push) if self.is_one_way() => json::encode(push, output),
            _ => self.encoding().encode(reply, output),
        }
    }

    /// Marks the end of each encoded reply, where neither the transport nor the encoding does.
    pub(crate) fn delimit(self, mut replies: Vec<u8>) -> Vec<u8> {
        match self {
            Self::Json | Self::Protobuf | Self::Tcp | Self::ProtobufStream | Self::UniWebSocket => {
                replies
            }
            Self::JsonStream | Self::UniStream => {
                replies.push(b'\n');
                replies
            }
            Self::Sse | Self::UniSse => {
                // A bare CR would end an event's line. In JSON it can only be white space.
                replies.retain(|&byte| byte != b'\r');
                let lines = replies.split(|&byte| byte == b'\n');
                Vec::from_iter(lines.flat_map(|line| [b"data: ", line, b"\n\n"])).concat()
            }
        }
    }
}
