//! The Protobuf form of a [`ConnectResult`].
//!
//! prost's maps leave out a value that is empty, as the result of a subscription without a position
//! is. The JavaScript SDK reads that as `null`, and throws. So `subs` is written as the list of
//! entries that a map stands for, in which an empty value can be present.

use std::mem;

use bytes::{Buf, BufMut, Bytes};
use prost::encoding::{DecodeContext, WireType};
use prost::{DecodeError, Message};

use super::{ConnectResult, SubscribeResult};

#[derive(Message)]
struct Wire {
    #[prost(string, tag = 1)]
    client: String,
    #[prost(string, tag = 2)]
    version: String,
    #[prost(bool, tag = 3)]
    expires: bool,
    #[prost(uint32, tag = 4)]
    ttl: u32,
    #[prost(bytes = "bytes", tag = 5)]
    data: Bytes,
    #[prost(message, repeated, tag = 6)]
    subs: Vec<Entry>,
    #[prost(uint32, tag = 7)]
    ping: u32,
    #[prost(bool, tag = 8)]
    pong: bool,
    #[prost(string, tag = 9)]
    session: String,
    #[prost(string, tag = 10)]
    node: String,
    #[prost(int64, tag = 11)]
    time: i64,
}

#[derive(Message)]
struct Entry {
    #[prost(string, tag = 1)]
    channel: String,
    #[prost(message, optional, tag = 2)]
    result: Option<SubscribeResult>,
}

impl From<ConnectResult> for Wire {
    fn from(result: ConnectResult) -> Self {
        let ConnectResult {
            client,
            version,
            expires,
            ttl,
            data,
            subs,
            ping,
            pong,
            session,
            node,
            time,
        } = result;
        let subs = subs.into_iter().map(|(channel, it)| Entry { channel, result: Some(it) });
        Self {
            client,
            version,
            expires,
            ttl,
            data,
            subs: subs.collect(),
            ping,
            pong,
            session,
            node,
            time,
        }
    }
}

impl Message for ConnectResult {
    fn encode_raw(&self, buf: &mut impl BufMut) {
        Wire::from(self.clone()).encode_raw(buf);
    }

    fn encoded_len(&self) -> usize {
        Wire::from(self.clone()).encoded_len()
    }

    fn merge_field(
        &mut self,
        tag: u32,
        wire_type: WireType,
        buf: &mut impl Buf,
        context: DecodeContext,
    ) -> Result<(), DecodeError> {
        // The earlier entries stay out of the conversion, which would otherwise be quadratic.
        let mut all = mem::take(&mut self.subs);
        let mut wire = Wire::from(mem::take(self));
        let merged = wire.merge_field(tag, wire_type, buf, context);
        let Wire { client, version, expires, ttl, data, subs, ping, pong, session, node, time } =
            wire;
        all.extend(subs.into_iter().map(|it| (it.channel, it.result.unwrap_or_default())));
        *self = Self {
            client,
            version,
            expires,
            ttl,
            data,
            subs: all,
            ping,
            pong,
            session,
            node,
            time,
        };
        merged
    }

    fn clear(&mut self) {
        *self = Self::default();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_empty_subscription_is_written_and_may_be_absent() {
        let subs = [("a".into(), SubscribeResult::default())].into();
        let result = ConnectResult { subs, ping: 25, ..ConnectResult::default() };
        let (present, absent) =
            (b"\x32\x05\x0a\x01a\x12\x00\x38\x19", b"\x32\x03\x0a\x01a\x38\x19");
        assert_eq!(result.encode_to_vec(), present);
        assert_eq!(result.encoded_len(), present.len());
        for bytes in [&present[..], absent] {
            assert_eq!(ConnectResult::decode(bytes).unwrap(), result);
        }
    }
}
