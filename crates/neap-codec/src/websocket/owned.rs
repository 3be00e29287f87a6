use super::message::Kind;
use super::{Message, Outbound};

/// A [`Message`] that borrows nothing, to keep across an `await` or send to another thread. It can
/// be written as it is.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum OwnedMessage {
    /// A text message.
    Text(String),
    /// A binary message.
    Binary(Vec<u8>),
    /// The answer to an [`Outbound::ping`], or a heartbeat that nobody asked for.
    Pong(Vec<u8>),
    /// A close frame.
    Close {
        /// As [`Close::code`](super::Close::code).
        code: u16,
        /// As [`Close::reason`](super::Close::reason).
        reason: String,
    },
}

/// Copies only what the message borrows.
impl From<Message<'_>> for OwnedMessage {
    fn from(message: Message<'_>) -> Self {
        match message {
            Message::Text(text) => Self::Text(text.into_owned()),
            Message::Binary(bytes) => Self::Binary(bytes.into_owned()),
            Message::Pong(payload) => Self::Pong(payload.to_vec()),
            Message::Close(close) => {
                Self::Close { code: close.code(), reason: close.reason().to_owned() }
            }
        }
    }
}

impl From<OwnedMessage> for Outbound<'_> {
    fn from(message: OwnedMessage) -> Self {
        Self(match message {
            OwnedMessage::Text(text) => Kind::Text(text.into()),
            OwnedMessage::Binary(bytes) => Kind::Binary(bytes.into()),
            OwnedMessage::Pong(payload) => Kind::Pong(payload.into()),
            OwnedMessage::Close { code, reason } => Kind::Close { code, reason: reason.into() },
        })
    }
}
