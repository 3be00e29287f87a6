use std::borrow::Cow;

use bytes::Bytes;
use neap_channel::Payload;

use super::header::Opcode;
use super::{Close, Frame};

/// What a handler reads. It borrows from the input, unless it had to be put together from several
/// fragments or reads.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Message<'a> {
    /// A text message.
    Text(Cow<'a, str>),
    /// A binary message.
    Binary(Cow<'a, [u8]>),
    /// The answer to an [`Outbound::ping`], or a heartbeat that nobody asked for.
    Pong(&'a [u8]),
    /// The peer's close frame. Input ends with it, and the stage echoes the code when output ends.
    Close(Close<'a>),
}

impl Message<'_> {
    /// The content of a text or binary message.
    #[inline]
    pub fn data(&self) -> Option<&[u8]> {
        match self {
            Self::Text(text) => Some(text.as_bytes()),
            Self::Binary(bytes) => Some(bytes),
            Self::Pong(_) | Self::Close(_) => None,
        }
    }
}

/// What a handler writes. `cx.write` converts these by itself:
///
/// | From | Written as |
/// |---|---|
/// | `&str`, `String` | a text message |
/// | `&[u8]`, `Vec<u8>`, `Bytes`, `&Bytes`, [`Payload`] | a binary message |
/// | [`&Frame`](Frame) | the message that it holds, without encoding it again |
/// | [`Close`] | a close frame |
/// | [`Message`], [`OwnedMessage`](super::OwnedMessage) | the same kind of frame as was read |
#[derive(Debug, Clone)]
pub struct Outbound<'a>(pub(super) Kind<'a>);

#[derive(Debug, Clone)]
pub(super) enum Kind<'a> {
    Text(Payload<'a>),
    UncheckedText(Payload<'a>),
    Binary(Payload<'a>),
    Encoded(&'a Frame),
    Fragment { opcode: Opcode, is_last: bool, payload: Payload<'a> },
    Ping(Payload<'a>),
    Pong(Payload<'a>),
    Close { code: u16, reason: Payload<'a> },
}

impl<'a> Outbound<'a> {
    /// A text message from bytes. The write fails if they are not UTF-8.
    #[inline]
    pub fn text(bytes: impl Into<Payload<'a>>) -> Self {
        Self(Kind::UncheckedText(bytes.into()))
    }

    /// A ping of up to 125 bytes, which the peer sends back as a [`Message::Pong`].
    pub fn ping(payload: &'a [u8]) -> Self {
        Self(Kind::Ping(payload.into()))
    }

    /// A part of a text message whose length is not known beforehand. Until the last part has been
    /// written, the write of any other message fails. Pings and close frames may go in between.
    pub fn text_fragment(text: &'a str, is_last: bool) -> Self {
        Self(Kind::Fragment { opcode: Opcode::Text, is_last, payload: text.into() })
    }

    /// Like [`text_fragment`](Self::text_fragment), for a binary message.
    pub fn binary_fragment(bytes: impl Into<Payload<'a>>, is_last: bool) -> Self {
        Self(Kind::Fragment { opcode: Opcode::Binary, is_last, payload: bytes.into() })
    }
}

impl<'a> From<Message<'a>> for Outbound<'a> {
    #[inline]
    fn from(message: Message<'a>) -> Self {
        match message {
            Message::Text(Cow::Borrowed(text)) => text.into(),
            Message::Text(Cow::Owned(text)) => text.into(),
            Message::Binary(Cow::Borrowed(bytes)) => bytes.into(),
            Message::Binary(Cow::Owned(bytes)) => bytes.into(),
            Message::Pong(payload) => Self(Kind::Pong(payload.into())),
            Message::Close(close) => close.into(),
        }
    }
}

impl<'a> From<Close<'a>> for Outbound<'a> {
    fn from(close: Close<'a>) -> Self {
        Self(Kind::Close { code: close.code(), reason: close.reason().into() })
    }
}

impl<'a, const N: usize> From<&'a [u8; N]> for Outbound<'a> {
    #[inline]
    fn from(bytes: &'a [u8; N]) -> Self {
        Self(Kind::Binary(bytes.into()))
    }
}

macro_rules! conversions {
    ($($kind:ident: $($source:ty),*;)*) => {$($(
        impl<'a> From<$source> for Outbound<'a> {
            #[inline]
            fn from(source: $source) -> Self {
                Self(Kind::$kind(source.into()))
            }
        }
    )*)*};
}

conversions! {
    Text: &'a str, &'a String, String;
    Binary: &'a [u8], &'a Vec<u8>, Vec<u8>, &'a Bytes, Bytes, Payload<'a>;
    Encoded: &'a Frame;
}
