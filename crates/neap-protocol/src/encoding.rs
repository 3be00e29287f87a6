//! The two ways of putting commands and replies into a transport message.

use crate::{Command, Reply, json};

/// How a connection writes its [`Item`]s. It stays the same for the connection's life.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[expect(clippy::exhaustive_enums, reason = "a server must handle each, and there are two")]
pub enum Encoding {
    /// One object per line, as [`json`] describes.
    Json,
    /// Protobuf messages, each behind its length as a varint.
    Protobuf,
}

/// What a transport message consists of: a [`Command`] or a [`Reply`].
pub trait Item: sealed::Sealed {}

impl Item for Command {}
impl Item for Reply {}

mod sealed {
    pub trait Sealed:
        serde::Serialize + serde::de::DeserializeOwned + prost::Message + Default
    {
    }

    impl Sealed for super::Command {}
    impl Sealed for super::Reply {}
}

/// Input that does not begin with an [`Item`].
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct DecodeError(Box<dyn std::error::Error + Send + Sync>);

impl Encoding {
    /// Takes the first item off the front of `input`. Call it until `input` is empty.
    ///
    /// The item shares no memory with `input`.
    ///
    /// # Errors
    ///
    /// If `input` does not begin with a whole item. It is then left as it was.
    pub fn decode<T: Item>(self, input: &mut &[u8]) -> Result<T, DecodeError> {
        let mut rest = *input;
        let item = match self {
            Self::Json => json::decode(&mut rest).map_err(Into::into),
            Self::Protobuf => T::decode_length_delimited(&mut rest).map_err(Into::into),
        };
        item.inspect(|_| *input = rest).map_err(DecodeError)
    }

    /// Adds `item` to the transport message that is being built in `output`.
    ///
    /// # Errors
    ///
    /// In JSON, if a payload is not valid JSON. `output` is then left as it was.
    pub fn encode(self, item: &impl Item, output: &mut Vec<u8>) -> Result<(), json::Error> {
        match self {
            Self::Json => json::encode(item, output)?,
            Self::Protobuf => item.encode_length_delimited(output).expect("a vector has room"),
        }
        Ok(())
    }
}
