//! What the two processes say: Protobuf messages, each behind its length as 8 big-endian bytes.
//!
//! Fields and kinds of message may be added, and a reader skips those that it does not know. Any
//! other change to a [`Connection`], or to what a stage of `neap-codec` exports, needs a new
//! [`FORMAT`]. The rest can never change, since it is how two versions find out that they differ.

use bytes::Bytes;
use neap_channel::driver::Exported;

use super::{HandOverError, Outcome};

pub(super) const FORMAT: u32 = 1;

#[derive(Clone, PartialEq, prost::Message)]
pub(super) struct Envelope {
    #[prost(oneof = "Message", tags = "1, 2, 3, 4, 5, 6, 7, 8, 9")]
    pub(super) message: Option<Message>,
}

#[derive(Clone, PartialEq, prost::Oneof)]
pub(super) enum Message {
    #[prost(message, tag = "1")]
    Hello(Hello),
    /// With it go the socket at which successors ask, the listeners, and the parcel's descriptors.
    #[prost(message, tag = "2")]
    Offer(Offer),
    #[prost(message, tag = "3")]
    Ready(()),
    #[prost(message, tag = "4")]
    Rest(Parcel),
    /// With it go their sockets.
    #[prost(message, tag = "5")]
    Connections(Connections),
    #[prost(message, tag = "6")]
    End(()),
    #[prost(message, tag = "7")]
    Imported(()),
    #[prost(message, tag = "8")]
    Commit(()),
    /// Either side's last word, with the reason.
    #[prost(string, tag = "9")]
    Failure(String),
}

/// What the successor can read.
#[derive(Clone, PartialEq, prost::Message)]
pub(super) struct Hello {
    #[prost(uint32, repeated, tag = "1")]
    pub(super) formats: Vec<u32>,
    #[prost(uint32, tag = "2")]
    pub(super) oldest_version: u32,
    #[prost(uint32, tag = "3")]
    pub(super) newest_version: u32,
}

#[derive(Clone, PartialEq, prost::Message)]
pub(super) struct Offer {
    #[prost(uint32, tag = "1")]
    pub(super) format: u32,
    /// Of the handlers' state. Absent if the two do not agree, and so no connection will move.
    #[prost(uint32, optional, tag = "2")]
    pub(super) version: Option<u32>,
    /// About how many will come.
    #[prost(uint32, tag = "3")]
    pub(super) connections: u32,
    #[prost(message, required, tag = "4")]
    pub(super) parcel: Parcel,
}

#[derive(Clone, PartialEq, prost::Message)]
pub(super) struct Parcel {
    #[prost(bytes = "bytes", tag = "1")]
    pub(super) bytes: Bytes,
    /// Of the message's last descriptors.
    #[prost(string, repeated, tag = "2")]
    pub(super) names: Vec<String>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub(super) struct Connections {
    #[prost(message, repeated, tag = "1")]
    pub(super) list: Vec<Connection>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub(super) struct Connection {
    /// As text, and empty if there is none.
    #[prost(string, tag = "1")]
    peer: String,
    #[prost(message, repeated, tag = "2")]
    stages: Vec<Stage>,
    #[prost(bytes = "vec", tag = "3")]
    handler: Vec<u8>,
    #[prost(bool, tag = "4")]
    is_active: bool,
    #[prost(bytes = "vec", tag = "5")]
    unsent: Vec<u8>,
}

#[derive(Clone, PartialEq, prost::Message)]
struct Stage {
    #[prost(bytes = "vec", tag = "1")]
    state: Vec<u8>,
    #[prost(bytes = "vec", tag = "2")]
    input: Vec<u8>,
}

impl From<Exported> for Connection {
    fn from(Exported { peer, stages, handler, is_active, unsent, .. }: Exported) -> Self {
        let peer = peer.map(|peer| peer.to_string()).unwrap_or_default();
        let stages = stages.into_iter().map(|(state, input)| Stage { state, input }).collect();
        Self { peer, stages, handler, is_active, unsent }
    }
}

impl From<Connection> for Exported {
    fn from(Connection { peer, stages, handler, is_active, unsent }: Connection) -> Self {
        let mut exported = Self::default();
        exported.peer = peer.parse().ok();
        exported.stages = stages.into_iter().map(|Stage { state, input }| (state, input)).collect();
        (exported.handler, exported.is_active, exported.unsent) = (handler, is_active, unsent);
        exported
    }
}

pub(super) fn unexpected<T>() -> Outcome<T> {
    Err(HandOverError::State("the other process does not keep to the hand-over's order".into()))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use prost::Message as _;

    use super::*;

    fn connections(bytes: &[u8]) -> Vec<Exported> {
        match Envelope::decode(bytes) {
            Ok(Envelope { message: Some(Message::Connections(Connections { list })) }) => {
                list.into_iter().map(Exported::from).collect()
            }
            _ => Vec::new(),
        }
    }

    fn example() -> Exported {
        let mut exported = Exported::default();
        exported.peer = "[2001:db8::1]:443".parse().ok();
        exported.stages = vec![(vec![1], Vec::new()), (Vec::new(), b"half a li".into())];
        (exported.handler, exported.is_active, exported.unsent) =
            (b"ann".into(), true, b"hi\n".into());
        exported
    }

    #[test]
    fn the_sample_of_format_1_is_understood_also_with_a_field_added() {
        let sample = include_bytes!("format-1.bin");
        assert_eq!(connections(sample), [example()]);
        assert_eq!(connections(&[sample, &b"\xf8\x07\x2a"[..]].concat()), [example()]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_connection_comes_back_whole_and_damage_causes_no_panic(
            stages: Vec<(Vec<u8>, Vec<u8>)>,
            unsent: Vec<u8>,
            damage: (prop::sample::Index, u8),
        ) {
            let mut exported = example();
            (exported.stages, exported.unsent) = (stages, unsent);
            let message = Message::Connections(Connections { list: vec![exported.clone().into()] });
            let mut bytes = Envelope { message: Some(message) }.encode_to_vec();
            prop_assert_eq!(connections(&bytes), [exported]);
            *damage.0.get_mut(&mut bytes) = damage.1;
            connections(&bytes);
        }
    }
}
