//! The forms in which replies travel.

use std::borrow::Borrow;

use bytes::Bytes;
use neap::codec::websocket::Frame;
use neap_protocol::{Encoding, Reply};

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
    /// One message with all of `replies`, or `None` if `format` needs JSON and a payload is not.
    pub(crate) fn new(
        format: Format,
        size_hint: usize,
        replies: impl IntoIterator<Item: Borrow<Reply>>,
    ) -> Option<Self> {
        let mut bytes = Vec::with_capacity(size_hint);
        for reply in replies {
            format.encoding().encode(reply.borrow(), &mut bytes).ok()?;
        }
        Some(match format {
            Format::Json => Self::WebSocket(Frame::text(str::from_utf8(&bytes).ok()?)),
            Format::Protobuf => Self::WebSocket(Frame::binary(&bytes)),
            // A slow reader's queue is charged for the length, so it must not hold spare capacity.
            Format::Tcp => Self::Tcp(bytes.into_boxed_slice().into()),
        })
    }
}
