//! The forms in which replies travel.

use bytes::Bytes;
use neap::codec::websocket::Frame;
use neap_protocol::{Encoding, Reply};

use super::payload::with_null_for_binary;

/// A transport together with an encoding.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Format {
    /// JSON in WebSocket text messages.
    Json,
    /// Protobuf in WebSocket binary messages.
    Protobuf,
    /// Protobuf on the bare stream.
    Tcp,
}

impl Format {
    /// A hand-over names a format by its place here, so a new one goes last.
    pub(crate) const ALL: [Self; 3] = [Self::Json, Self::Protobuf, Self::Tcp];

    pub(crate) fn encoding(self) -> Encoding {
        match self {
            Self::Json => Encoding::Json,
            Self::Protobuf | Self::Tcp => Encoding::Protobuf,
        }
    }
}

/// Replies that are encoded once, and written to many connections of one [`Format`].
#[derive(Debug)]
pub(crate) enum Frames {
    WebSocket(Frame),
    Tcp(Bytes),
}

impl Frames {
    /// One message with all of `pushes`, each of which is a publication, a join or a leave.
    pub(crate) fn new(format: Format, size_hint: usize, pushes: Vec<Reply>) -> Self {
        let (encoding, mut bytes) = (format.encoding(), Vec::with_capacity(size_hint));
        for push in pushes {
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
            // A slow reader's queue is charged for the length, so it must not hold spare capacity.
            Format::Tcp => Self::Tcp(bytes.into_boxed_slice().into()),
        }
    }
}
