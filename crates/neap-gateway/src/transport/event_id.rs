//! The id of a server-sent event, which says where the client is in each of its channels.
//!
//! It looks like `1:news=kXbPqrst.12&%23ann=ZyxWvuts.3`: the version, and then each channel with
//! its epoch and offset, encoded as in a URL's query.

use std::fmt;

use neap_protocol::{Push, Reply, StreamPosition, SubscribeRequest};
use url::form_urlencoded;

const VERSION: &str = "1:";

/// The id comes back in a header, and nginx refuses a header over 8 KiB.
const MAX_BYTES: usize = 4096;

/// The most that an entry takes besides its channel.
const POSITION_BYTES: usize = "=kXbPqrst.18446744073709551615&".len();

/// It lists only channels that can be recovered, and only as many as fit.
#[derive(Debug, Clone, Default, PartialEq)]
pub(super) struct EventId(Vec<(String, StreamPosition)>);

impl EventId {
    pub(super) fn parse(text: &str) -> Option<Self> {
        let entries = text.strip_prefix(VERSION).filter(|_| text.len() <= MAX_BYTES)?;
        let entries = form_urlencoded::parse(entries.as_bytes()).map(|(channel, position)| {
            let (epoch, offset) = position.split_once('.').filter(|(it, _)| !it.is_empty())?;
            let position = StreamPosition::default().epoch(epoch).offset(offset.parse().ok()?);
            Some((channel.into_owned(), position))
        });
        entries.collect::<Option<_>>().map(Self)
    }

    /// What a connect request needs in `subs` to go on from here.
    pub(super) fn recoveries(&self) -> impl Iterator<Item = (String, SubscribeRequest)> {
        self.0.iter().cloned().map(|(channel, StreamPosition { epoch, offset, .. })| {
            (channel, SubscribeRequest::default().recover(true).epoch(epoch).offset(offset))
        })
    }

    /// Becomes the id of the event that carries `reply`.
    pub(super) fn advance(&mut self, reply: &Reply) {
        if let Some(connect) = &reply.connect {
            self.0.clear();
            for (channel, it) in connect.subs.iter().filter(|(_, it)| it.recoverable) {
                let offset = it.publications.last().map_or(it.offset, |last| last.offset);
                self.add(channel, &it.epoch, offset);
            }
        }
        match &reply.push {
            Some(Push { channel, r#pub: Some(publication), .. }) if publication.offset > 0 => {
                if let Some((_, position)) = self.0.iter_mut().find(|(name, _)| name == channel) {
                    position.offset = publication.offset;
                }
            }
            Some(Push { channel, subscribe: Some(it), .. }) if it.recoverable => {
                self.add(channel, &it.epoch, it.offset);
            }
            Some(Push { channel, unsubscribe: Some(_), .. }) => {
                self.0.retain(|(name, _)| name != channel);
            }
            _ => {}
        }
    }

    fn add(&mut self, channel: &str, epoch: &str, offset: u64) {
        let names = self.0.iter().map(|(name, _)| &**name).chain([channel]);
        if VERSION.len() + names.map(longest_entry).sum::<usize>() <= MAX_BYTES {
            self.0.push((channel.into(), StreamPosition::default().epoch(epoch).offset(offset)));
        }
    }
}

fn longest_entry(channel: &str) -> usize {
    form_urlencoded::byte_serialize(channel.as_bytes()).map(str::len).sum::<usize>()
        + POSITION_BYTES
}

impl fmt::Display for EventId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let entries = self.0.iter().map(|(name, at)| (name, format!("{}.{}", at.epoch, at.offset)));
        let entries =
            form_urlencoded::Serializer::new(String::new()).extend_pairs(entries).finish();
        write!(f, "{VERSION}{entries}")
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn the_sample_of_version_1_is_read() {
        let sample = include_str!("event-id-1.txt").trim_end();
        let mut expected = EventId::default();
        expected.add("news", "kXbPqrst", 12);
        expected.add("#jörg & co", "ZyxWvuts", 0);
        assert_eq!(EventId::parse(sample).as_ref(), Some(&expected));
        assert_eq!(expected.to_string(), sample);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 64, ..Default::default() })]

        #[test]
        fn any_channels_give_one_line_that_is_read_back(
            channels in prop::collection::btree_set("(?s).{1,60}", 0..20),
        ) {
            let mut id = EventId::default();
            channels.iter().for_each(|channel| id.add(channel, "kXbPqrst", u64::MAX));
            let text = id.to_string();
            prop_assert!(text.bytes().all(|byte| byte.is_ascii_graphic()));
            prop_assert_eq!(EventId::parse(&text), Some(id));
        }

        #[test]
        fn what_a_client_makes_up_cannot_end_a_line(text in "1:([a%0A\n]{0,5}=[a%0D]{0,4}[.]-?[0-9]{0,21}&?){0,2}") {
            let echoed = EventId::parse(&text).unwrap_or_default().to_string();
            prop_assert!(echoed.bytes().all(|byte| byte.is_ascii_graphic()));
        }
    }
}
